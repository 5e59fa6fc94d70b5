"""Where a stream's frames come from, and the settings of that one stream."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import attrs
import numpy as np

from headrace.checks import check_choice, check_fraction, check_number, refusal
from headrace.errors import UsageError
from headrace.stages.clips.settings import Clips
from headrace.stages.sources import urls
from headrace.stages.sources.views import Motion, Tiles, as_motion, as_tiles
from headrace.stages.zones.places import Line, Zone, as_places

if TYPE_CHECKING:
    from headrace.stages.models.model import Model

Mode = Literal["lossless", "live"]
Origin = str | os.PathLike[str] | int | Iterable[Any] | AsyncIterable[Any]
Kind = Literal["file", "network", "camera", "iterable"]

MAX_IN_FLIGHT = 128
_CAMERA_PATHS = ("/dev/video", "/dev/v4l/")
_CAMERA_SCHEMES = ("rtsp", "rtmp", "rtp", "udp", "srt")
_UNUSABLE = {
    "camera": ("start", "end", "loop", "format"),
    "iterable": ("hwaccel", "options", "format", "clips"),
}


def check_mode(mode: object) -> None:
    if mode is not None:
        check_choice("mode", mode, get_args(Mode))


def _rectangle(roi: Iterable[float] | None) -> tuple[int, int, int, int] | None:
    if roi is None:
        return None
    try:
        x1, y1, x2, y2 = (round(edge) for edge in roi)
        if 0 <= x1 < x2 and 0 <= y1 < y2:
            return x1, y1, x2, y2
    except (TypeError, ValueError, OverflowError):
        pass
    raise refusal("roi", roi, "(x1, y1, x2, y2) in pixels, with 0 <= x1 < x2 and 0 <= y1 < y2")


def class_names(classes: Iterable[str | int] | str | int | None) -> tuple[str | int, ...] | None:
    if classes is None:
        return None
    return tuple(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else (classes,)


def _strings(options: Mapping[str, object] | None) -> dict[str, str]:
    if not isinstance(options, Mapping | None):
        raise UsageError("options must be a dict of FFmpeg's options, such as {'rtsp_transport': 'udp'}.")
    return {str(key): str(value) for key, value in (options or {}).items()}


@attrs.frozen(repr=False, eq=False, kw_only=True)
class Source:
    """A path, a URL, a camera or an iterable of RGB arrays, with settings for its stream."""

    target: Origin = attrs.field(kw_only=False)
    fps: float | None = None  # at most this many frames for each second of presentation time
    roi: tuple[int, int, int, int] | None = attrs.field(default=None, converter=_rectangle)
    start: float = 0.0  # seconds into a recording
    end: float | None = None  # seconds into a recording; frames from then on are not read
    absolute_frames: bool = False  # `frame` counts from the recording's first frame, and not from `start`
    mode: Mode | None = None
    weight: float = 1.0  # its share of an overloaded model
    loop: bool = False
    hwaccel: str | None = None
    format: str | None = None  # FFmpeg's name for it, where FFmpeg cannot tell by itself
    options: Mapping[str, str] = attrs.field(default=None, converter=_strings)
    timeout: float = 10.0  # seconds without video before the connection is given up
    retries: int | None = None  # failed attempts in a row to put up with; None: 3, or for ever for a camera
    max_age: float = 2.0  # live: seconds that a frame may wait for the model
    max_in_flight: int = 2  # live: frames between admission and the consumer
    zones: tuple[Zone | Line, ...] = attrs.field(default=(), converter=as_places)
    clips: Clips | None = None
    model: "Model | None" = None  # in place of the pipeline's
    classes: tuple[str | int, ...] | None = attrs.field(default=None, converter=class_names)
    score: float | None = None  # in place of the model's
    motion: Motion | None = attrs.field(default=None, converter=as_motion)
    tiles: Tiles | None = attrs.field(default=None, converter=as_tiles)

    def __attrs_post_init__(self) -> None:
        self._check_target()
        check_mode(self.mode)
        for name in ("weight", "timeout", "max_age"):
            check_number(name, getattr(self, name))
        check_number("start", self.start, zero=True)
        check_number("max_in_flight", self.max_in_flight, whole=True, most=MAX_IN_FLIGHT)
        if self.fps is not None:
            check_number("fps", self.fps)
        if self.score is not None:
            check_fraction("score", self.score)
        if self.end is not None:
            check_number("end", self.end)
            if self.end <= self.start:
                raise refusal("end", self.end, f"later than start={self.start:g}")
        if not isinstance(self.format, str | None):
            raise refusal("format", self.format, "FFmpeg's name for one, such as 'mjpeg'")
        if self.retries not in (None, False):
            check_number("retries", self.retries, whole=True, zero=True)
        if not isinstance(self.clips, Clips | None):
            raise refusal("clips", self.clips, "a headrace.Clips, such as Clips('clips', before=5, after=5)")
        unusable = [name for name in _UNUSABLE.get(self.kind, ()) if getattr(self, name)]
        if unusable:
            raise UsageError(f"{unusable[0]} has no meaning for the source {self.label}. Leave it out.")
        if self.loop and self.end is not None and self.kind == "iterable":
            raise UsageError("An iterable cannot both loop and have an end. Loop over a part of the list.")
        if self.loop and isinstance(self.target, Iterator | AsyncIterator):
            raise UsageError("An iterator can be read only once, so it cannot loop. Pass a list.")

    def _check_target(self) -> None:
        target = self.target
        if isinstance(target, np.ndarray) and target.ndim != 4:
            raise UsageError(
                "One array is not a source. Use model.predict(array), or pass an iterable of arrays."
            )
        if isinstance(target, bool | bytes) or not isinstance(
            target, os.PathLike | int | Iterable | AsyncIterable
        ):
            raise UsageError(
                "A source is a path, a URL, a camera number or an iterable of arrays, "
                f"not a {type(target).__name__}."
            )
        if isinstance(target, str) and (not target or "\0" in target):
            raise UsageError(
                "A source's path or URL is empty or has a null character. Check where it comes from."
            )

    @property
    def kind(self) -> Kind:
        if isinstance(self.target, int):
            return "camera"
        if not isinstance(self.target, str | os.PathLike):
            return "iterable"
        text = os.fspath(self.target)
        return "network" if urls.is_url(text) else "camera" if text.startswith(_CAMERA_PATHS) else "file"

    @property
    def location(self) -> str:
        """What the decoder opens. It may hold a password."""
        if isinstance(self.target, int):
            return f"/dev/video{self.target}"  # on other systems too, where only its number counts
        assert isinstance(self.target, str | os.PathLike)
        text = os.fspath(self.target)
        return urls.for_ffmpeg(text) if self.kind == "network" else str(urls.local_path(text).absolute())

    @property
    def label(self) -> str:
        """The source as results, logs and errors show it: without a password."""
        if isinstance(self.target, str | os.PathLike):
            return urls.redact(os.fspath(self.target))
        return f"camera {self.target}" if isinstance(self.target, int) else f"<{type(self.target).__name__}>"

    @property
    def stem(self) -> str:
        """The name that its stream gets when the user gives none."""
        if self.kind == "iterable":
            return "stream"
        if self.kind == "network":
            return urls.stem(self.label)
        is_mistyped_url = "***@" in self.label
        return Path(self.label.rpartition("@")[2] if is_mistyped_url else self.location).stem or "stream"

    @property
    def is_live(self) -> bool:
        return self.mode == "live" if self.mode else self.kind in ("network", "camera")

    @property
    def is_endless(self) -> bool:
        """A camera, or a protocol that cameras speak."""
        return self.kind == "camera" or (self.kind == "network" and self.location.startswith(_CAMERA_SCHEMES))

    @property
    def may_be_a_camera(self) -> bool:
        """Unless it proves to be a recording, its end is a lost connection."""
        return self.is_endless or (self.is_live and self.kind == "network")

    @property
    def has_own_view(self) -> bool:
        """Whether its frames get anything but one look from the pipeline's model."""
        own = self.model, self.classes, self.score, self.motion, self.tiles
        return any(setting is not None for setting in own)

    def ignored_settings(self, *, has_state: bool) -> dict[str, str]:
        """Those that were changed to no effect, each with the reason."""
        reasons = {"max_in_flight": "a model with state takes one frame at a time"} if has_state else {}
        if not self.is_live:
            reasons |= dict.fromkeys(("max_age", "max_in_flight"), "it applies only with mode='live'")
        if self.kind == "iterable":
            reasons |= dict.fromkeys(("timeout", "retries"), "an iterable has no connection to give up")
        fields = attrs.fields_dict(Source)
        return {name: why for name, why in reasons.items() if getattr(self, name) != fields[name].default}

    def __repr__(self) -> str:
        # FFmpeg's options may hold secrets too, as HTTP headers do.
        fields = [field for field in attrs.fields(Source) if field.name not in ("target", "options")]
        changed = [
            f"{f.name}={getattr(self, f.name)!r}" for f in fields if getattr(self, f.name) != f.default
        ]
        return f"Source({', '.join([repr(self.label), *changed])})"
