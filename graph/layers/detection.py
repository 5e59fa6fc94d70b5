"""What detection layers share: decoding boxes, suppressing them, and listing those that are left.

A list has a fixed capacity. Its real rows come first, and a count says how many they are.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.graph.layers import activations, pooling, rearrange
from headrace.graph.layers.rearrange import require
from headrace.graph.ops.detection import NonMaxSuppression
from headrace.graph.ops.indexing import GatherElements, TopK
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter


class Listing(NamedTuple):
    rows: Tensor
    found: Tensor  # int32 [1]: how many rows are real


def halves(writer: GraphWriter, boxes: Tensor) -> list[Tensor]:
    """The first two and the last two numbers of each box."""
    return rearrange.split(writer, boxes, 2, -1)


def shifted_box(writer: GraphWriter, centres: Tensor, sizes: Tensor, moves: Tensor, growth: Tensor) -> Tensor:
    """The corners of boxes whose centres move by moves * sizes, and whose sizes grow by exp(growth)."""
    centres = writer.map("add", writer.map("mul", moves, sizes), centres)
    return corners(writer, centres, writer.map("mul", writer.map("exp", growth), sizes))


def corners(writer: GraphWriter, centres: Tensor, sizes: Tensor) -> Tensor:
    reach = activations.linear(writer, sizes, 0.5)
    return rearrange.concat(writer, [writer.map(side, centres, reach) for side in ("sub", "add")], -1)


def take_rows(writer: GraphWriter, table: Tensor, indices: Tensor) -> Tensor:
    """Rows of a table [..., N, D] by indices [..., K]."""
    return writer.apply(GatherElements(table.rank - 2), table, rearrange.unsqueeze(writer, indices, [-1]))


def best(writer: GraphWriter, scores: Tensor, count: int) -> tuple[Tensor, ...]:
    """Up to `count` of the highest scores along the last axis, and their indices."""
    return writer.apply_many(TopK(scores.rank - 1, min(count, scores.shape[-1])), scores)


def is_kept(writer: GraphWriter, scores: Tensor) -> Tensor:
    """Which of a suppression's scores belong to a box."""
    return writer.map("less", -math.inf, scores)


def count_of(writer: GraphWriter, kept: Tensor) -> Tensor:
    return writer.reshape(pooling.reduce(writer, writer.cast(kept, np.int32), "sum"), (1,))


def filled(writer: GraphWriter, rows: Tensor, kept: Tensor, capacity: int, fill: float = 0) -> Tensor:
    """Rows [K, D] with `fill` in those that are not `kept` [K], and more such rows up to the capacity."""
    rows = writer.map("where", rearrange.unsqueeze(writer, kept, [-1]), rows, fill)
    return rearrange.pad(writer, rows, (0, 0), (capacity - rows.shape[0], 0), value=fill)


def non_max_suppression(
    writer: GraphWriter,
    boxes: Tensor,
    scores: Tensor,
    per_class: int,
    iou_threshold: float,
    score_threshold: float = -math.inf,
    *,
    centred: bool = False,
) -> Listing:
    """ONNX's suppression of boxes [B, N, 4] by scores [B, C, N].

    Boxes are two opposite corners, or if `centred` a centre and a size. The rows are int64 (image, class,
    box), with room for `per_class` in every class; the unused ones hold -1.
    """
    require(writer, boxes.rank == 3 and boxes.shape[2] == 4, "boxes [batch, boxes, 4]", boxes)
    require(writer, scores.rank == 3, "scores [batch, classes, boxes]", scores)
    capacity = min(per_class, boxes.shape[1])
    if capacity <= 0 or scores.type.size == 0:
        return Listing(writer.constant(np.zeros((0, 3), np.int64)), writer.constant([0], np.int32))
    pair = halves(writer, boxes)
    ordered = [writer.map(side, *pair) for side in ("min", "max")]
    boxes = corners(writer, *pair) if centred else rearrange.concat(writer, ordered, -1)
    op = NonMaxSuppression(capacity, iou_threshold, score_threshold)
    indices, kept_scores, _ = writer.apply_many(op, rearrange.unsqueeze(writer, boxes, [1]), scores)
    total = indices.type.size
    # Equal values keep their order, so this lists the places of the kept boxes first.
    flags, places = best(
        writer, writer.cast(is_kept(writer, writer.reshape(kept_scores, (total,))), "i4"), total
    )
    groups = writer.map("div", places, capacity)
    box = writer.apply(GatherElements(0), writer.reshape(indices, (total,)), places)
    columns = [writer.map(part, groups, scores.shape[1]) for part in ("div", "mod")] + [
        writer.cast(box, "i8")
    ]
    kept = writer.map("equal", flags, 1)
    return Listing(
        filled(writer, rearrange.stack(writer, columns, 1), kept, total, -1), count_of(writer, kept)
    )
