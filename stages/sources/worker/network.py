"""Open cameras and URLs. FFmpeg's errors quote the URL, password and all, so only their reasons are kept."""

import contextlib
import errno
import itertools
import re

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from headrace.errors import SourceError
from headrace.stages.sources.worker import tls
from headrace.stages.sources.worker.emitter import BrokenOff
from headrace.stages.sources.worker.files import PLAYLISTS, open_container
from headrace.stages.sources.worker.messages import Job

# UDP loses packets on a busy network. Probing for a frame rate would hold back the first second of video.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"}
_PROBE_BRIEFLY = {"analyzeduration": "1000000"}
_PLAYLIST = re.compile(r"\.(m3u8?|mpd)\b", re.IGNORECASE)
_JPEG_AFTER_TEXT = re.compile(rb"[\t\r\n -~]*\xff\xd8\xff")
_PEEK_BYTES = 512


class Garbled(BrokenOff):
    """The server answers, in a way that FFmpeg cannot follow."""


def open_url(job: Job, format_name: str | None, hwaccel: HWAccel | None = None) -> InputContainer:
    url, options = job.location, job.options
    is_playlist = format_name in PLAYLISTS or (format_name is None and _PLAYLIST.search(url))
    settings = tls.playlist_settings(url, options, job.timeout) if is_playlist else {}
    # Any address may redirect to one with TLS.
    options = {**tls.trusted_authorities(options), **options}
    if url.startswith("rtsp"):
        options = {**_RTSP_OPTIONS, **_PROBE_BRIEFLY, **options}
    elif format_name == "mjpeg":
        options = {"probesize": "32", **options}  # its first picture tells all
    try:
        return open_container(url, options, format_name, timeout=job.timeout, hwaccel=hwaccel, **settings)
    except av.error.ProtocolNotFoundError:
        raise SourceError("FFmpeg does not know its protocol. Check the start of the URL") from None
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        # Cameras lock out a client that keeps guessing, but may also turn one away while they boot.
        kind = BrokenOff if job.resume else SourceError
        raise kind("the server refused access. Check the user name and password") from None
    except av.error.InvalidDataError as error:
        raise Garbled(f"{error.strerror}. Check the address, or name its format with format=") from None
    except (OSError, av.FFmpegError) as error:
        # This is all that FFmpeg says of a certificate that it does not trust.
        remedy = f". {tls.REMEDY}" if url.startswith(tls.SCHEMES) and error.errno == errno.EIO else ""
        raise BrokenOff(
            f"{reason(error, job)}. Check the address, and that the server is up{remedy}"
        ) from None


def sends_jpegs(job: Job) -> bool:
    """Whether it is MJPEG, however it bends the boundaries and headers between its pictures."""
    if job.kind != "network" or job.format is not None or not job.location.startswith("http"):
        return False
    peek = job._replace(options={**job.options, "raw_packet_size": str(_PEEK_BYTES // 2)})
    with contextlib.suppress(SourceError, OSError, av.FFmpegError), open_url(peek, "data") as container:
        start = b"".join(map(bytes, itertools.islice(container.demux(), 2)))
        return bool(_JPEG_AFTER_TEXT.match(start))
    return False


def reason(error: OSError | av.FFmpegError, job: Job) -> str:
    return (
        f"nothing came for {job.timeout:g} s"
        if isinstance(error, av.error.ExitError)
        else str(error.strerror)
    )
