"""Handlers of resizing, sampling and box suppression."""

import math
import typing

import numpy as np

from headrace.graph.importers.onnx.registry import Call, Padded, handles
from headrace.graph.layers import detection, rearrange, sampling
from headrace.graph.layers.resize import Coordinates, Interpolation, Rounding, resize
from headrace.graph.ops.detection import RoiAlign
from headrace.graph.tensor import Tensor

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


def _reals(call: Call, index: int, count: int) -> list[float]:
    """A constant input of `count` numbers. Exporters write an empty tensor for one that is absent."""
    tensor = call.optional(index)
    if tensor is None or tensor.type.size == 0:
        return []
    call.require(tensor.shape == (count,), f"{count} numbers as input {index}", tensor)
    return list(call.constant(index).tolist())


def _scaled_sizes(call: Call, scales: dict[int, float]) -> dict[int, int]:
    call.require(
        all(0 < scale < math.inf for scale in scales.values()), "positive scales", list(scales.values())
    )
    # In single precision, as the scale was stored: 10 * 0.7 must give 7.
    return {axis: int(np.float32(scale) * call.input().shape[axis]) for axis, scale in scales.items()}


@handles("Upsample")
def upsample(call: Call) -> Tensor:
    x, mode = call.input(), call.choice("mode", "nearest", _MODES)
    scales = dict(enumerate(call.reals("scales", []) or _reals(call, 1, x.rank)))
    call.require(len(scales) == x.rank, f"a scale for each axis of {x.type}", list(scales.values()))
    sizes = _scaled_sizes(call, scales)
    growing = {axis: size for axis, size in sizes.items() if scales[axis] >= 1}
    shrinking = {axis: size for axis, size in sizes.items() if scales[axis] < 1}
    x = resize(call.writer, x, shrinking, Interpolation(mode, "asymmetric", "ceil"), scales=scales)
    return resize(call.writer, x, growing, Interpolation(mode, "asymmetric", "floor"), scales=scales)


@handles("Resize")
def resize_image(call: Call) -> Tensor:
    if call.opset < 11:
        return upsample(call)
    x = call.input()
    how = Interpolation(
        call.choice("mode", "nearest", _MODES),
        call.choice("coordinate_transformation_mode", "half_pixel", typing.get_args(Coordinates)),
        call.choice("nearest_mode", "round_prefer_floor", typing.get_args(Rounding)),
        "exclude" if call.flag("exclude_outside") else "edge",
        call.real("cubic_coeff_a", -0.75),
        call.flag("antialias"),
    )
    axes = rearrange.positive_axes(call.writer, call.integers("axes", range(x.rank)), x.rank)
    call.ignore(1)
    region = _reals(call, 1, 2 * len(axes)) if how.coordinates == "tf_crop_and_resize" else []
    regions = dict(zip(axes, zip(region, region[len(axes) :], strict=False), strict=False))
    sizes, scales = _target(call, axes)
    outside = call.real("extrapolation_value", 0)
    return resize(call.writer, x, sizes, how, scales=scales, regions=regions, outside=outside)


def _target(call: Call, axes: list[int]) -> tuple[dict[int, int], dict[int, float]]:
    """The new sizes, and the scales where they are not simply new size / old size."""
    scales, sizes = (dict(zip(axes, _reals(call, index, len(axes)), strict=False)) for index in (2, 3))
    call.require(bool(scales) != bool(sizes), "either scales or sizes", "both" if scales else "neither")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    choose, shape = call.choice("keep_aspect_ratio_policy", "stretch", policies), call.input().shape
    if scales:
        return _scaled_sizes(call, scales), scales
    if choose is None:
        return {axis: int(size) for axis, size in sizes.items()}, {}
    scale = choose(size / shape[axis] for axis, size in sizes.items())
    return {axis: int(scale * shape[axis] + 0.5) for axis in axes}, dict.fromkeys(axes, scale)


@handles("GridSample")
def grid_sample(call: Call) -> Tensor:
    mode, corners = call.choice("mode", "linear", _MODES), call.flag("align_corners")
    padding = call.choice("padding_mode", "zeros", typing.get_args(sampling.Padding))
    return sampling.grid_sample(
        call.writer, call.input(0), call.input(1), mode, padding, align_corners=corners
    )


@handles("RoiAlign")
def roi_align(call: Call) -> Tensor:
    default = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    op = RoiAlign(
        (call.integer("output_height", 1), call.integer("output_width", 1)),
        call.real("spatial_scale", 1),
        call.integer("sampling_ratio", 0),
        call.choice(
            "coordinate_transformation_mode", default, {"half_pixel": True, "output_half_pixel": False}
        ),
        call.choice("mode", "avg", ("avg", "max")),
    )
    return call.writer.apply(op, *map(call.input, range(3)))


@handles("NonMaxSuppression")
def non_max_suppression(call: Call) -> Padded:
    """The selected (image, class, box) rows in ONNX's order, and then rows of -1 up to the capacity."""
    per_class, iou, score = call.scalar(2, 0), call.scalar(3, 0), call.scalar(4, -math.inf)
    boxes, scores, centred = call.input(0), call.input(1), call.flag("center_point_box")
    if per_class <= 0 or scores.type.size == 0:
        return Padded(call.writer.constant(np.zeros((0, 3), np.int64)))
    rows, _ = detection.non_max_suppression(
        call.writer, boxes, scores, per_class, iou, score, centred=centred
    )
    return Padded(rows)
