"""Open cameras and URLs. FFmpeg's errors quote the URL, password and all, so only their reasons are kept."""

import errno
import sys
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from headrace.errors import SourceError
from headrace.stages.sources.worker.emitter import BrokenOff
from headrace.stages.sources.worker.files import SIZE_LIMIT
from headrace.stages.sources.worker.messages import Job

# UDP loses packets on a busy network. Probing for a frame rate would hold back the first second of video.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "fpsprobesize": "0"}
_PROBE_BRIEFLY = {"analyzeduration": "1000000"}


def open_url(job: Job, hwaccel: HWAccel | None) -> InputContainer:
    defaults = {**_RTSP_OPTIONS, **_PROBE_BRIEFLY} if job.location.startswith("rtsp") else {}
    options = {**SIZE_LIMIT, **defaults, **job.options}
    try:
        return av.open(job.location, options=options, timeout=job.timeout, hwaccel=hwaccel)
    except av.error.ProtocolNotFoundError:
        raise SourceError("FFmpeg does not know its protocol. Check the start of the URL") from None
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        # Cameras lock out a client that keeps guessing, but may also turn one away while they boot.
        kind = BrokenOff if job.resume else SourceError
        raise kind("the server refused access. Check the user name and password") from None
    except (OSError, av.FFmpegError) as error:
        raise BrokenOff(f"{reason(error, job)}. Check the address, and that the server is up") from None


def open_camera(job: Job, hwaccel: HWAccel | None) -> InputContainer:
    is_mac = sys.platform == "darwin"
    # A camera that has worked may be plugged in again.
    kind = BrokenOff if job.resume else SourceError
    if not is_mac and not Path(job.location).exists():
        raise kind(f"there is no device {job.location}. Check that the camera is plugged in")
    options = {**SIZE_LIMIT, **({"framerate": "30"} if is_mac else {}), **job.options}
    try:
        return av.open(
            job.location, format="avfoundation" if is_mac else "v4l2", options=options, hwaccel=hwaccel
        )
    except (OSError, av.FFmpegError) as error:
        raise (BrokenOff if error.errno == errno.EBUSY else kind)(
            f"{error.strerror}. Check that this user may open the camera, and that no other program has it"
        ) from None


def reason(error: OSError | av.FFmpegError, job: Job) -> str:
    return (
        f"nothing came for {job.timeout:g} s"
        if isinstance(error, av.error.ExitError)
        else str(error.strerror)
    )
