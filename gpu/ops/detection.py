"""Suppression of overlapping boxes, and sampling inside boxes."""

import math

import numpy as np

from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.graph.graph import Node
from headrace.graph.ops.detection import NonMaxSuppression, RoiAlign

_FLOAT = np.dtype(np.float32)
_LARGEST_GRID = 32  # cells a side


@lowers(NonMaxSuppression)
def _suppress(lowering: Lowering, node: Node, op: NonMaxSuppression) -> None:
    inputs = dict(zip(("boxes", "scores", "labels"), map(lowering.view, node.inputs), strict=False))
    scores = inputs["scores"]
    _, images, classes, count = scores.shape
    outputs = dict(zip(("indices", "kept", "counts"), map(lowering.output, node.outputs), strict=True))
    outputs["entries"] = allocate((*scores.shape[:3], 2, count), np.dtype(np.int64))
    outputs["links"] = allocate(outputs["indices"].shape, np.dtype(np.int32))
    # A falling limit makes each box depend on all before it.
    group_size = 1 if op.eta < 1 else min(lowering.target.largest_group, 1 << (count - 1).bit_length())
    lowering.launch(
        "suppress.cl",
        inputs=inputs | {"boxes": inputs["boxes"].broadcast((*scores.shape, 4))},
        outputs=outputs,
        work_groups=lambda frames: frames * images * classes,
        group_size=group_size,
        side=min(_LARGEST_GRID, math.isqrt(op.capacity)),
        threshold_rank=_rank(op.score_threshold),
        op=op,
        float32=_FLOAT,
    )


def _rank(score: float) -> int:
    """An integer that sorts as the float does. A NaN is above every number."""
    with np.errstate(over="ignore"):
        magnitude = int(np.float32(abs(score)).view(np.int32))
    return -magnitude if score < 0 else magnitude


@lowers(RoiAlign, fuses=True)
def _roi_align(lowering: Lowering, node: Node, op: RoiAlign) -> None:
    x, boxes, images = map(lowering.view, node.inputs)
    lowering.each_element(
        "roi_align.cl",
        lowering.result((0, 1, 3, 4, 2)),  # the channels of a bin share its samples' places
        {"x": x, "boxes": boxes, "images": images},
        vector_axes=(2,),
        cost=4 * (op.sampling_ratio or 2) ** 2,
        op=op,
        float32=_FLOAT,
    )
