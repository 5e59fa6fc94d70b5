"""Region proposals in Detectron's convention: pixel coordinates, and a width of x2 - x1 + 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from headrace.graph.layers import activations, pooling, rearrange
from headrace.graph.layers.detection import best, filled, halves, is_kept, shifted_box, take_rows
from headrace.graph.layers.rearrange import require
from headrace.graph.ops.detection import NonMaxSuppression
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

DEFAULT_GROWTH_CLIP = math.log(1000 / 16)


@attrs.frozen(kw_only=True)
class BoxTransform:
    image_size: Sequence[int]  # height, width
    scale: float = 1
    apply_scale: bool = False
    weights: Sequence[float] = (1, 1, 1, 1)
    correct_transform_coords: bool = False
    clip: float = DEFAULT_GROWTH_CLIP


def bounding_box_transform(
    writer: GraphWriter, boxes: Tensor, deltas: Tensor, settings: BoxTransform
) -> Tensor:
    """Boxes [R, 4] moved by each of their K deltas [R, 4 * K], and kept inside the image."""
    require(writer, boxes.shape[1:] == (4,), "boxes [R, 4]", boxes)
    count, scale, weights = boxes.shape[0], settings.scale, list(settings.weights)
    fits = deltas.rank == 2 and deltas.shape[0] == count and deltas.shape[1] % 4 == 0
    require(writer, fits, f"deltas [{count}, 4 * classes]", deltas)
    positive = len(weights) == 4 and min(scale, *weights, *settings.image_size) > 0
    require(writer, positive, "a positive image size and scale, and four positive weights", settings)
    low, high = halves(writer, activations.linear(writer, writer.reshape(boxes, (count, 1, 4)), 1 / scale))
    sizes = writer.map("add", writer.map("sub", high, low), 1)
    centres = writer.map("add", low, activations.linear(writer, sizes, 0.5))
    by_class = rearrange.reshape(writer, deltas, (count, -1, 4))
    moves, growth = halves(writer, writer.map("div", by_class, writer.constant(weights, deltas.dtype)))
    moved = shifted_box(writer, centres, sizes, moves, writer.map("min", growth, settings.clip))
    if settings.correct_transform_coords:
        moved = writer.map("sub", moved, writer.constant([0, 0, 1, 1], moved.dtype))
    last = [math.floor(size / scale + 0.5) - 1 for size in settings.image_size[::-1]]
    inside = activations.clip(writer, moved, 0, writer.constant(last * 2, moved.dtype))
    return writer.reshape(
        activations.linear(writer, inside, scale if settings.apply_scale else 1), deltas.shape
    )


@attrs.frozen(kw_only=True)
class ProposalSettings:
    transform: BoxTransform
    spatial_scale: float
    pre_nms: int
    post_nms: int
    nms_threshold: float
    min_size: float  # in the image's pixels


class Proposals(NamedTuple):
    """Best first, and filled with zeros."""

    boxes: Tensor  # [post_nms, 5] as (0, x1, y1, x2, y2)
    scores: Tensor  # [post_nms]
    found: Tensor  # uint32 [1]: how many are real


def generate_proposals(
    writer: GraphWriter, scores: Tensor, deltas: Tensor, anchors: Tensor, settings: ProposalSettings
) -> Proposals:
    """Proposals from scores [1, A, H, W], deltas [1, 4 * A, H, W] and one cell's anchors [A, 4]."""
    require(writer, scores.rank == 4 and scores.shape[0] == 1, "the scores of one image", scores)
    _, count, *cells = scores.shape
    require(writer, deltas.shape == (1, 4 * count, *cells), f"four deltas for each of {scores.type}", deltas)
    require(writer, anchors.shape == (count, 4), f"anchors [{count}, 4]", anchors)
    limits = [settings.spatial_scale, settings.pre_nms, settings.post_nms]
    require(writer, min(limits) > 0, "a positive spatial scale and counts", limits)
    shifts = np.tile(np.indices(cells)[::-1].reshape(2, -1).T, 2)[:, None] / settings.spatial_scale
    anchors = writer.map("add", anchors, writer.constant(shifts, anchors.dtype))
    scores, deltas = (rearrange.channels_last(writer, each) for each in (scores, deltas))
    scores, order = best(writer, rearrange.reshape(writer, scores, [-1]), settings.pre_nms)
    chosen = (
        take_rows(writer, rearrange.reshape(writer, each, (-1, 4)), order) for each in (anchors, deltas)
    )
    boxes = bounding_box_transform(writer, next(chosen), next(chosen), settings.transform)
    indices, scores, found = _suppress(writer, boxes, scores, settings)
    rows = [take_rows(writer, boxes, indices), rearrange.unsqueeze(writer, scores, [1])]
    table = filled(writer, rearrange.concat(writer, rows, 1), is_kept(writer, scores), settings.post_nms)
    boxes, scores = rearrange.split(writer, table, (4, 1), 1)
    return Proposals(
        rearrange.pad(writer, boxes, (0, 1), (0, 0)),
        rearrange.squeeze(writer, scores, [1]),
        writer.cast(found, np.uint32),
    )


def _suppress(writer: GraphWriter, boxes: Tensor, scores: Tensor, settings: ProposalSettings) -> list[Tensor]:
    whole_pixels = writer.map("add", boxes, writer.constant([0, 0, 1, 1], boxes.dtype))
    sizes = writer.map("sub", *halves(writer, whole_pixels)[::-1])
    too_small = writer.map("less", pooling.reduce(writer, sizes, "min", [1]), settings.min_size)
    scores = writer.map("where", too_small, 0, scores)
    op = NonMaxSuppression(min(settings.post_nms, scores.shape[0]), settings.nms_threshold, score_threshold=0)
    results = writer.apply_many(op, *(rearrange.unsqueeze(writer, x, [0, 1]) for x in (whole_pixels, scores)))
    return [rearrange.reshape(writer, each, [-1]) for each in results]
