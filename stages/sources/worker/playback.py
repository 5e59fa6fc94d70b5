"""Read a job's source from start to end, in the way that suits it."""

import contextlib
from pathlib import Path

from av.codec.hwaccel import HWAccel, hwdevices_available

from headrace.errors import DeviceError, SourceError
from headrace.gpu.driver import cuda
from headrace.stages.sources.worker import network
from headrace.stages.sources.worker.emitter import Emitter, ReachedEnd
from headrace.stages.sources.worker.files import VIDEO_SUFFIXES
from headrace.stages.sources.worker.video import Video


def play(emitter: Emitter) -> None:
    with contextlib.suppress(ReachedEnd):
        if emitter.job.kind == "file":
            _play_path(Path(emitter.job.location), emitter)
        else:
            _play_remote(emitter)
    emitter.end()


def _play_path(path: Path, emitter: Emitter) -> None:
    if path.is_dir() or (path.suffix.lower() not in VIDEO_SUFFIXES and emitter.job.format is None):
        from headrace.stages.sources.worker.pictures import play_pictures  # Pillow is slow to load

        if play_pictures(path, emitter):
            return
    _play_video(emitter, emitter.job.format)


def _play_remote(emitter: Emitter) -> None:
    """Cheap cameras bend MJPEG. FFmpeg's reader of bare JPEGs does not mind, but lags by one picture."""
    job = emitter.job
    if not (job.has_failed_to_open and network.sends_jpegs(job)):
        try:
            return _play_video(emitter, job.format)
        except network.Garbled:
            if not network.sends_jpegs(job):
                raise
    return _play_video(emitter, "mjpeg")


def _play_video(emitter: Emitter, format_name: str | None) -> None:
    if (device_type := emitter.job.hwaccel) is None:
        return Video(emitter, format_name).play()
    try:
        return Video(emitter, format_name, _accelerator(device_type, emitter.job.gpu)).play()
    except (SourceError, DeviceError, ValueError, RuntimeError):
        if emitter.has_frames:
            raise
    if device_type == "auto":
        return Video(emitter, format_name).play()
    offered = ", ".join(hwdevices_available()) or "none"
    reason = f"hwaccel={device_type!r} cannot decode it here (FFmpeg has: {offered})"
    return Video(emitter, format_name, warning=("decoding in software", reason)).play()


def _accelerator(device_type: str, gpu: int | None) -> HWAccel:
    # PyAV's own fallback would be silent, so we make it fail and start again.
    if gpu is None:
        return HWAccel(device_type, allow_software_fallback=False)
    cuda.enter(gpu)
    return HWAccel("cuda", str(gpu), allow_software_fallback=False, is_hw_owned=True)
