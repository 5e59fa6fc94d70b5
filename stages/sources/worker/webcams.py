"""Open a webcam by its number, through whatever FFmpeg has for that on this system."""

import errno
import sys
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from headrace.errors import SourceError
from headrace.stages.sources.worker.emitter import BrokenOff
from headrace.stages.sources.worker.files import open_container
from headrace.stages.sources.worker.messages import Job

_FORMAT = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
_DEFAULTS = {"avfoundation": {"framerate": "30"}}  # FFmpeg's own 29.97 is refused


def open_webcam(job: Job, hwaccel: HWAccel | None) -> InputContainer:
    # A camera that has worked may be plugged in again.
    kind = BrokenOff if job.resume else SourceError
    if (address := _address(job.location)) is None:
        missing = f"device {job.location}" if _FORMAT == "v4l2" else "such camera"
        raise kind(f"there is no {missing}. Check that the camera is plugged in")
    try:
        return open_container(address, _DEFAULTS.get(_FORMAT, {}) | job.options, _FORMAT, hwaccel=hwaccel)
    except (OSError, av.FFmpegError) as error:
        raise (BrokenOff if error.errno == errno.EBUSY else kind)(
            f"{error.strerror}. Check that this user may open the camera, and that no other program has it"
        ) from None


def _address(location: str) -> str | None:
    if _FORMAT == "v4l2":
        return location if Path(location).exists() else None
    number = Path(location).name.removeprefix("video")
    if not number.isdecimal():
        return None
    if _FORMAT == "avfoundation":
        return number
    try:  # DirectShow knows cameras only by name
        names = [each.name for each in av.enumerate_input_devices(_FORMAT) if "video" in each.media_types]
    except (OSError, av.FFmpegError):  # its way to say that there are none
        return None
    return f"video={names[int(number)]}" if int(number) < len(names) else None
