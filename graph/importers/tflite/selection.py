"""Operators that pick elements by index or by score, detection among them."""

import numpy as np

from headrace.graph.importers.tflite.call import Call, Converter
from headrace.graph.importers.tflite.file import FileOperator, read_numbers
from headrace.graph.layers import detection, detection_ssd, indexing, rearrange
from headrace.graph.op import expect
from headrace.graph.ops.detection import NonMaxSuppression
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.tensor import Tensor

POST_PROCESS = "custom op 'TFLite_Detection_PostProcess'"

_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_REQUIRED = ("num_classes", "max_detections", "nms_score_threshold", "nms_iou_threshold", *_SCALES)
_OPTIONAL = ("max_classes_per_detection", "detections_per_class", "use_regular_nms")


def post_process_settings(operator: FileOperator) -> detection_ssd.DetectionPostProcess:
    options = read_numbers(operator.custom_options, _REQUIRED + _OPTIONAL)
    missing = [name for name in _REQUIRED if name not in options]
    expect(not missing, f"the options {', '.join(missing)}", "none")
    return detection_ssd.DetectionPostProcess(
        classes=int(options["num_classes"]),
        max_detections=int(options["max_detections"]),
        score_threshold=options["nms_score_threshold"],
        iou_threshold=options["nms_iou_threshold"],
        scales=[options[name] for name in _SCALES],
        classes_per_detection=int(options.get("max_classes_per_detection", 1)),
        detections_per_class=int(options.get("detections_per_class", 100)),
        regular_nms=bool(options.get("use_regular_nms")),
    )


def _post_process(call: Call) -> tuple[Tensor, ...]:
    encodings, scores, anchors = map(call.real, range(3))
    settings = post_process_settings(call.operator)
    return detection_ssd.detection_post_process(call.writer, encodings, scores, anchors, settings)


def _suppress(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    """Indices and scores, both filled with zeros, and the count."""
    writer, boxes, scores, capacity = call.writer, call.real(0), call.real(1), call.integer(2)
    expect(scores.rank == 1 and boxes.shape == (*scores.shape, 4), "boxes [N, 4] and scores [N]", boxes.type)
    pair = detection.halves(writer, boxes)
    ordered = rearrange.concat(writer, [writer.map(side, *pair) for side in ("min", "max")], 1)
    # TFLite drops a box whose overlap equals the threshold.
    overlap = float(np.nextafter(np.float32(call.number(3)), np.float32(0)))
    op = NonMaxSuppression(min(capacity, scores.shape[0]), overlap, call.number(4))
    batched = (rearrange.unsqueeze(writer, each, [0, 1]) for each in (ordered, scores))
    indices, kept, count = (rearrange.reshape(writer, each, [-1]) for each in writer.apply_many(op, *batched))
    kept = writer.map("where", detection.is_kept(writer, kept), kept, 0)
    indices, kept = (rearrange.pad(writer, each, [0], [capacity - op.capacity]) for each in (indices, kept))
    return indices, kept, writer.reshape(count, ())


def _suppress_v5(call: Call) -> tuple[Tensor, ...]:
    expect(call.number(5) == 0, "hard suppression (soft_nms_sigma 0)", call.number(5))
    return _suppress(call)


def _gather(call: Call) -> Tensor:
    writer, x, indices = call.writer, call.stored(0), call.stored(1)
    axis, shared = rearrange.positive_axis(writer, call.option("Axis"), x.rank), call.option("BatchDims")
    shared += indices.rank * (shared < 0)
    if shared == 0:
        return indexing.gather(writer, x, indices, axis)
    batch, picked = x.shape[:shared], indices.shape[shared:]
    expect(
        0 < shared <= axis and indices.shape[:shared] == batch, f"indices that start {batch}", indices.type
    )
    line = rearrange.reshape(
        writer, indices, (*batch, *[1] * (axis - shared), -1, *[1] * (x.rank - axis - 1))
    )
    taken = writer.apply(GatherElements(axis), x, line)
    return writer.reshape(taken, (*x.shape[:axis], *picked, *x.shape[axis + 1 :]))


def _scatter_nd(call: Call) -> Tensor:
    writer, updates = call.writer, call.real(1)
    zeros = rearrange.broadcast(writer, writer.constant(0, updates.dtype), call.integers(2))
    return indexing.scatter_nd(writer, zeros, call.stored(0), updates, "add")


def _top_k(call: Call) -> tuple[Tensor, Tensor]:
    values, indices = indexing.top_k(call.writer, call.stored(), call.integer(1))
    return values, call.writer.cast(indices, call.output_type(1).dtype)


def _cumsum(call: Call) -> Tensor:
    exclusive, reverse = call.option("Exclusive"), call.option("Reverse")
    return indexing.accumulate(
        call.writer, call.real(), "sum", call.integer(1), exclusive=exclusive, reverse=reverse
    )


CONVERTERS: dict[str, Converter] = {
    "CUMSUM": _cumsum,
    "EMBEDDING_LOOKUP": lambda call: indexing.gather(call.writer, call.real(1), call.stored(0)),
    "GATHER": _gather,
    "GATHER_ND": lambda call: indexing.gather_nd(call.writer, call.stored(0), call.stored(1)),
    "NON_MAX_SUPPRESSION_V4": lambda call: _suppress(call)[::2],
    "NON_MAX_SUPPRESSION_V5": _suppress_v5,
    "SCATTER_ND": _scatter_nd,
    "TOPK_V2": _top_k,
    POST_PROCESS: _post_process,
}
