"""The single-shot detector's layers, in Caffe's convention and in TFLite's."""

import math
import typing
from collections.abc import Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np

from headrace.graph.layers import activations, rearrange
from headrace.graph.layers.detection import (
    Listing,
    best,
    count_of,
    filled,
    halves,
    is_kept,
    shifted_box,
    take_rows,
)
from headrace.graph.layers.rearrange import require
from headrace.graph.ops.detection import NonMaxSuppression
from headrace.graph.ops.indexing import GatherElements, TopK
from headrace.graph.ops.reduction import Reduce
from headrace.graph.tensor import Tensor
from headrace.graph.writer import MAX_FOLDED_BYTES, GraphWriter

BoxCode = Literal["corner", "corner_size", "center_size"]


@attrs.frozen(kw_only=True)
class PriorBox:
    min_sizes: Sequence[float]
    max_sizes: Sequence[float]
    aspect_ratios: Sequence[float]
    flip: bool
    clip: bool
    variances: Sequence[float]
    offset: float
    steps: Sequence[float]  # vertical and horizontal; 0 is the image's size over the map's

    def sizes(self) -> list[tuple[float, float]]:
        """The width and height of each box of one cell."""
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sizes = []
        for index, side in enumerate(self.min_sizes):
            squares = [side, math.sqrt(side * self.max_sizes[index])] if len(self.max_sizes) else [side]
            sizes += [(each, each) for each in squares]
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes


def prior_box(writer: GraphWriter, cells: Sequence[int], image: Sequence[int], priors: PriorBox) -> Tensor:
    """A constant [2, boxes * 4]: corners as fractions of the image, then variances. Heights come first."""
    small, large = list(priors.min_sizes), list(priors.max_sizes)
    positive = [*small, *priors.aspect_ratios, *priors.variances, *image]
    require(writer, bool(small) and min(positive) > 0, "positive sizes, ratios and variances", priors)
    paired = len(large) == len(small) and all(a < b for a, b in zip(small, large, strict=True))
    require(writer, not large or paired, f"no max sizes, or a larger one for each of {small}", large)
    require(writer, len(priors.variances) in (1, 4), "1 or 4 variances", list(priors.variances))
    require(writer, len(priors.steps) == 2 and min(priors.steps) >= 0, "two steps of 0 or more", priors.steps)
    reach = np.array(priors.sizes()) / 2
    count = math.prod(cells) * len(reach)
    require(writer, 32 * count <= MAX_FOLDED_BYTES, f"at most {MAX_FOLDED_BYTES // 32} boxes", count)
    steps = [step or whole / parts for step, whole, parts in zip(priors.steps, image, cells, strict=True)]
    centres = ((np.indices(cells).reshape(2, -1).T + priors.offset) * steps)[:, None, ::-1]
    boxes = np.concatenate([centres - reach, centres + reach], -1) / np.tile(image[::-1], 2)
    rows = [boxes.clip(0, 1) if priors.clip else boxes, np.broadcast_to(priors.variances, boxes.shape)]
    return writer.constant(np.reshape(rows, (2, -1)), np.float32)


@attrs.frozen(kw_only=True)
class DetectionOutput:
    classes: int
    keep_top_k: int
    nms_threshold: float
    score_threshold: float
    top_k: int | None
    background: int | None
    code: BoxCode
    share_location: bool
    variance_in_target: bool
    eta: float


def detection_output(
    writer: GraphWriter, offsets: Tensor, scores: Tensor, priors: Tensor, settings: DetectionOutput
) -> Listing:
    """Rows [N * keep_top_k, 7] of (image, label, score, x1, y1, x2, y2), by image, label, then rank."""
    _check_detection_output(writer, offsets, scores, priors, settings)
    images, classes, count = scores.shape[0], settings.classes, priors.type.size // 8
    boxes = _decode_priors(
        writer, writer.reshape(offsets, (images, count, offsets.shape[1] // count // 4, 4)), priors, settings
    )
    boxes = writer.transpose(boxes, (0, 2, 1, 3))
    scores = writer.transpose(writer.reshape(scores, (images, count, classes)), (0, 2, 1))
    if settings.background is not None:
        is_background = writer.constant(np.arange(classes)[:, None] == settings.background)
        scores = writer.map("where", is_background, -math.inf, scores)
    if settings.top_k is not None and settings.top_k < count:
        scores, indices = best(writer, scores, settings.top_k)
        boxes = take_rows(writer, boxes, indices)
    capacity = min(settings.keep_top_k, scores.shape[2])
    op = NonMaxSuppression(capacity, settings.nms_threshold, settings.score_threshold, settings.eta)
    indices, scores, _ = writer.apply_many(op, boxes, scores)
    image_and_label = np.moveaxis(np.indices(scores.shape)[:2], 0, -1)
    columns = [writer.constant(image_and_label, scores.dtype), rearrange.unsqueeze(writer, scores, [-1])]
    table = rearrange.concat(writer, [*columns, take_rows(writer, boxes, indices)], -1)
    places, kept = _places_of_best(writer, rearrange.flatten(writer, scores), settings.keep_top_k)
    rows = take_rows(writer, rearrange.reshape(writer, table, (-1, 7)), places)
    return Listing(filled(writer, rows, kept, images * settings.keep_top_k), count_of(writer, kept))


def _check_detection_output(
    writer: GraphWriter, offsets: Tensor, scores: Tensor, priors: Tensor, settings: DetectionOutput
) -> None:
    classes, codes = settings.classes, typing.get_args(BoxCode)
    limits = [classes, settings.keep_top_k, 1 if settings.top_k is None else settings.top_k]
    require(writer, min(limits) > 0, "positive classes, keep_top_k and top_k", limits)
    known = settings.background is None or 0 <= settings.background < classes
    require(writer, known, f"a background class below {classes}, or None", settings.background)
    require(writer, settings.code in codes, f"a code among {', '.join(codes)}", repr(settings.code))
    count = priors.type.size // 8
    fits = count > 0 and priors.shape in ((2, 4 * count), (1, 2, 4 * count))
    require(writer, fits, "priors [2, boxes * 4]", priors)
    require(writer, scores.shape[1:] == (count * classes,), f"scores [N, {count * classes}]", scores)
    shape = (scores.shape[0], 4 * count * (1 if settings.share_location else classes))
    require(writer, offsets.shape == shape, f"offsets {list(shape)}", offsets)


def _decode_priors(writer: GraphWriter, offsets: Tensor, priors: Tensor, settings: DetectionOutput) -> Tensor:
    """Corners from offsets [N, boxes, classes or 1, 4]."""
    boxes, variances = rearrange.unstack(writer, rearrange.reshape(writer, priors, (2, -1, 1, 4)), 0)
    if not settings.variance_in_target:
        offsets = writer.map("mul", offsets, variances)
    low, high = halves(writer, boxes)
    sizes = writer.map("sub", high, low)
    if settings.code == "center_size":
        centres = activations.linear(writer, writer.map("add", low, high), 0.5)
        return shifted_box(writer, centres, sizes, *halves(writer, offsets))
    if settings.code == "corner_size":
        offsets = writer.map("mul", offsets, rearrange.concat(writer, [sizes, sizes], -1))
    return writer.map("add", offsets, boxes)


def _places_of_best(writer: GraphWriter, scores: Tensor, per_image: int) -> tuple[Tensor, Tensor]:
    """The flat places of each image's best scores [N, M] in rising order, and which places are real."""
    total = scores.type.size
    chosen, indices = best(writer, scores, per_image)
    places = writer.map("add", indices, writer.constant(np.arange(0, total, scores.shape[1])[:, None], "i8"))
    places = rearrange.reshape(writer, writer.map("where", is_kept(writer, chosen), places, total), [-1])
    places, _ = writer.apply_many(TopK(0, places.shape[0], largest=False), places)
    return places, writer.map("less", places, total)


@attrs.frozen(kw_only=True)
class DetectionPostProcess:
    classes: int
    max_detections: int
    score_threshold: float
    iou_threshold: float
    scales: Sequence[float]  # y, x, h, w
    classes_per_detection: int = 1  # in fast mode
    detections_per_class: int = 100  # in regular mode
    regular_nms: bool = False


class Detections(NamedTuple):
    """Best first, and filled with zeros. All are floats."""

    boxes: Tensor  # [1, M, 4] as (y1, x1, y2, x2)
    labels: Tensor  # [1, M]
    scores: Tensor  # [1, M]
    found: Tensor  # [1]: how many are real


def detection_post_process(
    writer: GraphWriter, encodings: Tensor, scores: Tensor, anchors: Tensor, settings: DetectionPostProcess
) -> Detections:
    """TFLite_Detection_PostProcess of float encodings [1, A, 4], scores [1, A, classes] and anchors [A, 4].

    A further first column of scores is the background. Further columns of the encodings are ignored.
    """
    _check_post_process(writer, encodings, scores, anchors, settings)
    offsets = rearrange.sliced(writer, rearrange.squeeze(writer, encodings, [0]), {1: slice(4)})
    offsets = writer.map("div", offsets, writer.constant(settings.scales, offsets.dtype))
    boxes = shifted_box(writer, *halves(writer, anchors), *halves(writer, offsets))
    scores = rearrange.sliced(
        writer, rearrange.squeeze(writer, scores, [0]), {1: slice(-settings.classes, None)}
    )
    suppress = _suppress_each_class if settings.regular_nms else _suppress_across_classes
    table, kept, count = suppress(writer, boxes, scores, settings)
    capacity = settings.max_detections * settings.classes_per_detection
    boxes, labels, scores = rearrange.split(writer, filled(writer, table, kept, capacity), (4, 1, 1), 1)
    return Detections(
        writer.reshape(boxes, (1, capacity, 4)),
        writer.reshape(labels, (1, capacity)),
        writer.reshape(scores, (1, capacity)),
        writer.reshape(writer.cast(count, scores.dtype), (1,)),
    )


def _check_post_process(
    writer: GraphWriter, encodings: Tensor, scores: Tensor, anchors: Tensor, settings: DetectionPostProcess
) -> None:
    classes, scales = settings.classes, list(settings.scales)
    limits = [classes, settings.max_detections, settings.classes_per_detection]
    limits += [settings.detections_per_class] * settings.regular_nms
    require(writer, min(limits) > 0, "positive numbers of classes and detections", limits)
    require(writer, len(scales) == 4 and min(scales) > 0, "four positive scales", scales)
    require(writer, anchors.shape[1:] == (4,) and anchors.shape[0] > 0, "anchors [A, 4]", anchors)
    count = anchors.shape[0]
    fits = encodings.rank == 3 and encodings.shape[:2] == (1, count) and encodings.shape[2] >= 4
    require(writer, fits, f"encodings [1, {count}, 4]", encodings)
    fits = scores.shape in ((1, count, classes), (1, count, classes + 1))
    require(writer, fits, f"scores [1, {count}, {classes} or {classes + 1}]", scores)


def _suppress(
    writer: GraphWriter, boxes: Tensor, scores: Tensor, capacity: int, settings: DetectionPostProcess
) -> tuple[Tensor, ...]:
    """Suppress boxes [A, 4] by each column of scores [A, C]."""
    with np.errstate(over="ignore"):  # TFLite keeps a score that equals the threshold
        threshold = float(np.nextafter(np.float32(settings.score_threshold), np.float32(-np.inf)))
    op = NonMaxSuppression(min(capacity, boxes.shape[0]), settings.iou_threshold, threshold)
    by_class = rearrange.unsqueeze(writer, writer.transpose(scores, (1, 0)), [0])
    return writer.apply_many(op, rearrange.unsqueeze(writer, boxes, [0, 1]), by_class)


def _suppress_each_class(
    writer: GraphWriter, boxes: Tensor, scores: Tensor, settings: DetectionPostProcess
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of (box, label, score), which of them are real, and the count."""
    per_class = min(settings.detections_per_class, settings.max_detections)
    indices, scores, _ = _suppress(writer, boxes, scores, per_class, settings)
    scores, places = best(writer, rearrange.reshape(writer, scores, [-1]), settings.max_detections)
    anchors = writer.apply(GatherElements(0), rearrange.reshape(writer, indices, [-1]), places)
    labels = writer.cast(writer.map("div", places, indices.shape[2]), scores.dtype)
    columns = [take_rows(writer, boxes, anchors), rearrange.stack(writer, [labels, scores], 1)]
    kept = is_kept(writer, scores)
    return rearrange.concat(writer, columns, 1), kept, count_of(writer, kept)


def _suppress_across_classes(
    writer: GraphWriter, boxes: Tensor, scores: Tensor, settings: DetectionPostProcess
) -> tuple[Tensor, Tensor, Tensor]:
    """The same, with `classes_per_detection` rows for each box. As in TFLite, the count is of boxes."""
    top_scores = writer.apply(Reduce("max", [1]), scores)
    anchors, top_scores, count = _suppress(writer, boxes, top_scores, settings.max_detections, settings)
    anchors, each = rearrange.reshape(writer, anchors, [-1]), settings.classes_per_detection
    scores, labels = best(writer, take_rows(writer, scores, anchors), each)
    boxes = rearrange.unsqueeze(writer, take_rows(writer, boxes, anchors), [1])
    label_and_score = rearrange.stack(writer, [writer.cast(labels, scores.dtype), scores], 2)
    table = rearrange.concat(
        writer, [rearrange.broadcast(writer, boxes, (*scores.shape, 4)), label_and_score], 2
    )
    table = rearrange.pad(writer, table, (0, 0, 0), (0, each - scores.shape[1], 0))
    kept = is_kept(writer, rearrange.reshape(writer, top_scores, (-1, 1)))
    kept = rearrange.reshape(writer, rearrange.broadcast(writer, kept, table.shape[:2]), [-1])
    return rearrange.reshape(writer, table, (-1, 6)), kept, count
