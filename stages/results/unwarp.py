"""Brings what a model found in a crop to its place in the frame, through a warp."""

import math

import attrs
import numpy as np

from headrace.graph.tensor import Array
from headrace.stages.pictures.transform import Size
from headrace.stages.pictures.warp import Warp, box_around
from headrace.stages.results.detection import Detection
from headrace.stages.results.masks import Mask, Segmentation, patch_counts
from headrace.stages.results.values import Box

_DECIMALS = 2


def detection_in_frame(found: Detection, warp: Warp, frame_size: Size) -> Detection | None:
    """From an aligned crop, so its box becomes an oriented one. None if that lies outside the frame."""
    if found.corners is None:
        found = attrs.evolve(found, corners=Warp().corners(found.box))
    return _mapped(found, warp, warp.by_edges(), frame_size)


def carried(found: Detection, old: Box, new: Box, frame_size: Size) -> Detection | None:
    """What was found inside the `old` box, now that this has moved to the `new` one."""
    if old == new or not all(0 < box[2 + i] - box[i] < math.inf for box in (old, new) for i in (0, 1)):
        return found
    x, y = ((new[2 + i] - new[i]) / (old[2 + i] - old[i]) for i in (0, 1))
    warp = Warp((x, 0, new[0] - x * old[0]), (0, y, new[1] - y * old[1]))
    return _mapped(found, warp, warp, frame_size)


def segmentation_in_frame(found: Segmentation, warp: Warp, input_size: Size) -> Segmentation:
    """An upright grid around the crop, with cells of about the same size, and -1 beside the crop."""
    warp = warp.by_edges()
    grid, cell = found.class_ids.astype(np.int32), np.divide(input_size, found.class_ids.shape[::-1])
    x1, y1, x2, y2 = box = _rounded(box_around(warp.corners((0, 0, *input_size))))
    sides = np.hypot(*(np.array(warp)[:, :2] * cell).T)
    columns, rows = np.maximum(np.rint((x2 - x1, y2 - y1) / sides), 1)
    xs = x1 + (np.arange(columns) + 0.5) * (x2 - x1) / columns
    ys = y1 + (np.arange(rows) + 0.5) * (y2 - y1) / rows
    return Segmentation(_cells_at(grid, _in_input(xs, ys, warp) / cell, outside=-1), box)


def _mapped(found: Detection, warp: Warp, mask_warp: Warp, frame_size: Size) -> Detection | None:
    outline = warp.corners(found.box) if found.corners is None else warp.to_frame(found.corners)
    x1, y1, x2, y2 = box = _rounded(box_around(outline).clip(0, frame_size * 2))
    if not (x1 < x2 and y1 < y2):
        return None
    keypoints = np.array(found.keypoints)
    if keypoints.size:
        keypoints[:, :2] = _rounded(warp.to_frame(keypoints[:, :2]))
    return attrs.evolve(
        found,
        box=box,
        corners=None if found.corners is None else _rounded(outline),
        keypoints=keypoints,
        mask=found.mask and _mask_in_frame(found.mask, found.box, mask_warp, frame_size),
    )


def _mask_in_frame(mask: Mask, box: Box, warp: Warp, frame_size: Size) -> Mask:
    around = box_around(warp.corners(np.add(box, (-1, -1, 1, 1))))  # a mask's cells may overhang its box
    left, top, right, bottom = np.rint(around.clip(0, frame_size * 2)).astype(int).tolist()
    places = _in_input(np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5, warp)
    patch = _cells_at(mask.to_array(), places, outside=False)
    return Mask(*frame_size, patch_counts(patch, (left, top), frame_size))


def _in_input(xs: Array, ys: Array, warp: Warp) -> Array:
    return warp.to_input(np.stack(np.meshgrid(xs, ys), -1))


def _cells_at(grid: Array, places: Array, outside: int) -> Array:
    cells = np.floor(places).clip(-1, grid.shape[::-1]).astype(np.intp) + 1
    return np.asarray(np.pad(grid, 1, constant_values=outside)[cells[..., 1], cells[..., 0]])


def _rounded(pixels: Array) -> Array:
    return pixels.round(_DECIMALS) + 0.0  # JSON would show the sign of a zero
