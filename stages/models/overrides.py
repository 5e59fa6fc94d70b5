"""Checks the settings that a user gives to `load`, and lays them over a preset."""

import math
import typing
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from headrace.checks import check_choice, check_fraction, check_number, is_number, refusal
from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor
from headrace.log import get_logger
from headrace.stages.models.presets import Preset
from headrace.stages.pictures.feed import Channels, Feed, Levels, picture_input
from headrace.stages.pictures.transform import Align, Fit, Size

MAX_INPUT_SIDE = 8192
MAX_DETECTIONS = 10_000

_SPELLINGS = {"centre": "center", "gray": "grey", "top_left": "top-left", "topleft": "top-left"}


@attrs.frozen(kw_only=True)
class Overrides:
    size: Size | None
    channels: Channels | None
    mean: Levels | None
    std: Levels | None
    fit: Fit | None
    align: Align | None
    pad: Levels | None
    score: float | None
    iou: float | None
    max_detections: int | None

    @classmethod
    def checked(cls, **given: Any) -> Self:
        return cls(
            **{name: None if value is None else _CHECKS[name](name, value) for name, value in given.items()}
        )

    def feed(self, preset: Preset, network: Graph) -> Feed:
        tensor, target = picture_input(network)
        if self.size not in (None, (target.width, target.height)):
            raise UsageError(
                f"size asks for {self.size} as (width, height), and the model's input is fixed at "
                f"{(target.width, target.height)}. Leave size out, or export the model at that size."
            )
        channels = self.channels or ("grey" if target.channels == 1 else preset.channels)
        if target.channels == 1:
            if channels != "grey":
                raise UsageError(f"channels is {channels!r}, and the model takes one channel. Use 'grey'.")
            if any(len(set(levels or ())) > 1 for levels in (self.mean, self.std, self.pad)):
                raise UsageError("The model takes one channel. Give one number each for mean, std and pad.")
        gain, bias = self._normalisation(preset, tensor, channels)
        fit, align, pad = self.fit or preset.fit, self.align or preset.align, self.pad or preset.pad
        return Feed(tensor.name, tensor.shape, target, channels, fit, align, pad, gain, bias)

    def _normalisation(self, preset: Preset, tensor: Tensor, channels: Channels) -> tuple[Levels, Levels]:
        is_integer = tensor.dtype.kind != "f"
        if is_integer and self.mean is None and self.std is None:
            # A quantised input spans the pixels' range, whatever real values it stands for.
            return (1.0,) * 3, (float(np.iinfo(tensor.dtype).min),) * 3
        if preset.doubt and self.mean is None and self.std is None:
            get_logger(__name__).warning(preset.doubt)
        mean = np.array(self.mean or _reordered(preset.mean, preset.channels, channels))
        std = np.array(self.std or _reordered(preset.std, preset.channels, channels))
        gain, bias = 1 / std, -mean / std
        if is_integer and (quantization := tensor.type.quantization):
            gain, bias = gain / quantization.scale, bias / quantization.scale + quantization.zero_point
        return tuple(gain.tolist()), tuple(bias.tolist())


def _reordered(levels: Levels, old: Channels, new: Channels) -> Levels:
    if new == "grey":
        return (sum(levels) / 3,) * 3
    return levels if old == new else levels[::-1]


def _as_list(value: Any) -> list[Any]:
    return (
        list(np.ravel(value) if isinstance(value, np.ndarray) else value)
        if isinstance(value, list | tuple | np.ndarray)
        else [value]
    )


def _size(name: str, value: Any) -> Size:
    sides = _as_list(value)
    if len(sides) not in (1, 2) or not all(is_number(side, 1, MAX_INPUT_SIDE, whole=True) for side in sides):
        raise refusal(name, value, f"a side or (width, height), in whole pixels from 1 to {MAX_INPUT_SIDE}")
    return int(sides[0]), int(sides[-1])


def _levels(name: str, value: Any) -> Levels:
    levels = _as_list(value)
    low, high = (math.ulp(0), 2**16) if name == "std" else (0, 255)
    if len(levels) not in (1, 3) or not all(is_number(level, low, high) for level in levels):
        wanted = "above 0" if name == "std" else "from 0 to 255"
        raise refusal(name, value, f"one number or three, {wanted}, on the pixels' scale")
    if name != "pad" and 0 < max(levels) < 1:
        scaled = ", ".join(f"{level * 255:g}" for level in levels)
        raise UsageError(
            f"{name} {value!r} looks like a fraction, and the input is (pixel - mean) / std for pixels "
            f"from 0 to 255. Multiply it by 255: {scaled}."
        )
    return tuple(map(float, levels * (3 // len(levels))))


def _word(choices: Sequence[str]) -> Any:
    def check(name: str, value: Any) -> str:
        word = _SPELLINGS.get(str(value).lower(), str(value).lower())
        check_choice(name, word, choices)
        return word

    return check


def _fraction(name: str, value: Any) -> float:
    check_fraction(name, value)
    return float(value)


def _count(name: str, value: Any) -> int:
    check_number(name, value, whole=True, most=MAX_DETECTIONS)
    return int(value)


_CHECKS = {
    "size": _size,
    "channels": _word(typing.get_args(Channels)),
    "mean": _levels,
    "std": _levels,
    "fit": _word(typing.get_args(Fit)),
    "align": _word(typing.get_args(Align)),
    "pad": _levels,
    "score": _fraction,
    "iou": _fraction,
    "max_detections": _count,
}
