"""A frame's pixels as a result holds them: as decoded, until somebody looks."""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from headrace.gpu.pictures.pixels import on_host
from headrace.stages.pictures.picture import Picture, PictureLayout
from headrace.stages.pictures.preprocess import colour_matrix

Rgb = NDArray[np.uint8]

_MATRIX_TAGS = {"bt601": 5, "bt709": 1, "bt2020": 9}
_FORMATS = {(0, 0): "yuv444p", (1, 0): "yuv422p", (1, 1): "yuv420p", (0, 1): "yuv440p"}


def to_rgb(picture: Picture) -> Rgb:
    """A new array of shape (height, width, 3), upright."""
    layout, data = picture.layout, on_host(picture.data)
    planes = [_plane(data, layout, component) for component in range(3)]
    shifts = layout.components[1].shift_x, layout.components[1].shift_y
    if layout.bits == 8 and layout.colour_space in _MATRIX_TAGS and shifts in _FORMATS:
        frame = av.VideoFrame(layout.width, layout.height, _FORMATS[shifts])
        frame.colorspace, frame.color_range = _MATRIX_TAGS[layout.colour_space], 1 + layout.full_range
        for samples, plane in zip(planes, frame.planes, strict=True):
            rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
            rows[:, : plane.width] = samples
        rgb = frame.reformat(format="rgb24", threads=1).to_ndarray()
    else:
        whole = [
            samples.repeat(1 << each.shift_y, 0).repeat(1 << each.shift_x, 1)[: layout.height, : layout.width]
            for samples, each in zip(planes, layout.components, strict=True)
        ]
        rgb = np.stack(whole, -1)
        if layout.bits > 8 or layout.colour_space in _MATRIX_TAGS:
            mix = np.array(colour_matrix(layout.colour_space, layout.full_range, layout.bits, "rgb"), "f4")
            rgb = (rgb @ mix[:, :3].T + mix[:, 3]).clip(0, 255).round()
    upright = np.rot90(rgb, layout.quarter_turns)[:, :: -1 if layout.mirrored else 1]
    return np.ascontiguousarray(upright, np.uint8)


def _plane(data: NDArray[np.uint8], layout: PictureLayout, index: int) -> NDArray[Any]:
    component = layout.components[index]
    return np.ndarray(
        ((layout.height - 1 >> component.shift_y) + 1, (layout.width - 1 >> component.shift_x) + 1),
        "u1" if layout.bits <= 8 else "<u2",
        data.data,
        component.offset,
        (component.row_stride, component.sample_stride),
    )
