"""The layers of detectors. Image sizes are (height, width)."""

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from headrace.graph.builder.accessors import Accessor
from headrace.graph.builder.arguments import Bound
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Layer, Options, is_quantized, pair
from headrace.graph.builder.products import Size
from headrace.graph.layers import detection_proposals as proposals
from headrace.graph.layers import detection_ssd as ssd
from headrace.graph.layers import rearrange
from headrace.graph.layers.detection import Listing
from headrace.graph.layers.quantization import dequantize, quantize
from headrace.graph.op import expect
from headrace.graph.ops.detection import RoiAlign
from headrace.graph.tensor import Quantization, Shape, Tensor


class Detection(Structure):
    def prior_box(
        self,
        x: Tensor,
        image: Tensor | Size,
        min_sizes: Sequence[float],
        *,
        max_sizes: Sequence[float] = (),
        aspect_ratios: Sequence[float] = (),
        flip: bool = True,
        clip: bool = False,
        variances: Sequence[float] = (0.1,),
        offset: float = 0.5,
        steps: Sequence[float] = (0, 0),
        **options: Unpack[Options],
    ) -> Tensor:
        """Caffe's default boxes for the cells of map x: a constant [2, boxes * 4] of corners, variances."""
        with self._layer("prior_box", options) as layer:
            size = _map_size(layer, image) if isinstance(image, Tensor) else pair(image, "an image size")
            settings = ssd.PriorBox(
                min_sizes=min_sizes,
                max_sizes=max_sizes,
                aspect_ratios=aspect_ratios,
                flip=flip,
                clip=clip,
                variances=variances,
                offset=offset,
                steps=steps,
            )
            return layer.output(ssd.prior_box(layer.writer, _map_size(layer, x), size, settings))

    def detection_output(
        self,
        offsets: Tensor,
        scores: Tensor,
        priors: Tensor,
        *,
        classes: int,
        keep_top_k: int,
        nms_threshold: float,
        score_threshold: Bound = 0,
        top_k: int | None = None,
        background: int | None = 0,
        code: ssd.BoxCode = "center_size",
        share_location: bool = True,
        variance_in_target: bool = False,
        eta: float = 1,
        **options: Unpack[Options],
    ) -> Listing:
        """Caffe's SSD: rows [N * keep_top_k, 7] of (image, label, score, x1, y1, x2, y2), and a count."""
        with self._layer("detection_output", options) as layer:
            settings = ssd.DetectionOutput(
                classes=classes,
                keep_top_k=keep_top_k,
                nms_threshold=nms_threshold,
                score_threshold=score_threshold,
                top_k=top_k,
                background=background,
                code=code,
                share_location=share_location,
                variance_in_target=variance_in_target,
                eta=eta,
            )
            offsets, scores, priors = (_single(layer, each) for each in (offsets, scores, priors))
            rows, found = ssd.detection_output(layer.writer, offsets, scores, priors, settings)
            return Listing(layer.output(rows, quantized=False), layer.extra_output(found))

    def detection_post_process(
        self,
        encodings: Tensor,
        scores: Tensor,
        anchors: Accessor = None,
        *,
        classes: int,
        max_detections: int,
        score_threshold: Bound,
        iou_threshold: float,
        scales: Sequence[float] = (10, 10, 5, 5),
        classes_per_detection: int = 1,
        detections_per_class: int = 100,
        regular_nms: bool = False,
        **options: Unpack[Options],
    ) -> ssd.Detections:
        """TFLite's SSD output: boxes as (y1, x1, y2, x2), labels, scores and a count."""
        with self._layer("detection_post_process", options) as layer:
            settings = ssd.DetectionPostProcess(
                classes=classes,
                max_detections=max_detections,
                score_threshold=score_threshold,
                iou_threshold=iou_threshold,
                scales=scales,
                classes_per_detection=classes_per_detection,
                detections_per_class=detections_per_class,
                regular_nms=regular_nms,
            )
            encodings, scores = _single(layer, encodings), _single(layer, scores)
            expect(encodings.rank == 3, "encodings [1, anchors, 4]", encodings.type)
            table = layer.parameter("anchors", anchors, (encodings.shape[1], 4), encodings)
            boxes, *rest = ssd.detection_post_process(layer.writer, encodings, scores, table, settings)
            return ssd.Detections(layer.output(boxes, quantized=False), *map(layer.extra_output, rest))

    def bounding_box_transform(
        self,
        boxes: Tensor,
        deltas: Tensor,
        image_size: Size,
        *,
        scale: float = 1,
        apply_scale: bool = False,
        weights: Sequence[float] = (1, 1, 1, 1),
        correct_transform_coords: bool = False,
        clip: Bound = proposals.DEFAULT_GROWTH_CLIP,
        **options: Unpack[Options],
    ) -> Tensor:
        """Detectron's box regression: boxes [R, 4] and deltas [R, 4 * K] give boxes [R, 4 * K]."""
        with self._layer("bounding_box_transform", options) as layer:
            settings = proposals.BoxTransform(
                image_size=pair(image_size, "an image size"),
                scale=scale,
                apply_scale=apply_scale,
                weights=weights,
                correct_transform_coords=correct_transform_coords,
                clip=clip,
            )
            y = proposals.bounding_box_transform(
                layer.writer, _single(layer, boxes), _single(layer, deltas), settings
            )
            if boxes.dtype.kind == "f":
                return layer.output(layer.writer.cast(y, boxes.dtype), quantized=False)
            return layer.output(y)

    def generate_proposals(
        self,
        scores: Tensor,
        deltas: Tensor,
        anchors: Accessor = None,
        *,
        image_size: Size,
        spatial_scale: float,
        image_scale: float = 1,
        pre_nms: int = 6000,
        post_nms: int = 300,
        nms_threshold: float = 0.7,
        min_size: float = 16,
        correct_transform_coords: bool = False,
        **options: Unpack[Options],
    ) -> proposals.Proposals:
        """Detectron's proposals: boxes [post_nms, 5] as (0, x1, y1, x2, y2), their scores and a count."""
        with self._layer("generate_proposals", options) as layer:
            transform = proposals.BoxTransform(
                image_size=pair(image_size, "an image size"),
                correct_transform_coords=correct_transform_coords,
            )
            settings = proposals.ProposalSettings(
                transform=transform,
                spatial_scale=spatial_scale,
                pre_nms=pre_nms,
                post_nms=post_nms,
                nms_threshold=nms_threshold,
                min_size=min_size * image_scale,
            )
            writer = layer.writer
            ranks, moves = (layer.channels_first(_single(layer, each)) for each in (scores, deltas))
            table = layer.parameter("anchors", anchors, (ranks.shape[1], 4), ranks)
            boxes, ranks, found = proposals.generate_proposals(writer, ranks, moves, table, settings)
            if is_quantized(scores) and scores.type.quantization is not None:
                boxes = quantize(writer, boxes, Quantization(1 / 8), np.uint16)
                ranks = quantize(writer, ranks, scores.type.quantization, scores.dtype)
            return proposals.Proposals(
                layer.output(boxes, quantized=False), *map(layer.extra_output, (ranks, found))
            )

    def roi_align(
        self,
        x: Tensor,
        boxes: Tensor,
        size: Size,
        *,
        spatial_scale: float = 1,
        sampling_ratio: int = 0,
        half_pixel: bool = False,
        mode: Literal["avg", "max"] = "avg",
        **options: Unpack[Options],
    ) -> Tensor:
        """A map of that size from each of boxes [R, 5] as (image, x1, y1, x2, y2)."""
        with self._layer("roi_align", options) as layer:
            writer, x = layer.writer, layer.planar(x)
            expect(boxes.shape[1:] == (5,), "boxes [R, 5]", boxes.type)
            # Even in quantised boxes, the image's index is stored as it is.
            images = rearrange.squeeze(writer, rearrange.sliced(writer, boxes, {1: slice(1)}), [1])
            corners = rearrange.sliced(writer, writer.cast(dequantize(writer, boxes), "f4"), {1: slice(1, 5)})
            op = RoiAlign(pair(size, "an output size"), spatial_scale, sampling_ratio, half_pixel, mode)
            return layer.output(writer.apply(op, x, corners, writer.cast(images, np.int32)))


def _single(layer: Layer, x: Tensor) -> Tensor:
    """Real values in float32: half precision cannot hold pixel coordinates."""
    return layer.writer.cast(layer.real(x), np.float32)


def _map_size(layer: Layer, x: Tensor) -> Shape:
    expect(x.rank == 4, "a map with four axes", x.type)
    return x.shape[1:3] if layer.channels_last else x.shape[2:]
