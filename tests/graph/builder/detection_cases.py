"""Detection layers, against OpenCV's Caffe layers, LiteRT and ONNX Runtime."""

import math

import attrs
import numpy as np
from flatbuffers import flexbuffers

from headrace import Quantization
from tests.graph.builder.caffe import caffe_layer
from tests.graph.builder.case import Case, Draw, in_both_layouts, ort, tflite_model, uniform
from tests.graph.builder.quantized_cases import U8, real, rounded

F = np.float32
EIGHTHS = Quantization(1 / 8)


def prior_box(variant, caffe, **keywords):
    return in_both_layouts(
        "PriorBox",
        variant,
        [(1, 3, 3, 5), (1, 3, 60, 110)],
        lambda b, x, image, layout: b.prior_box(x, image, **keywords, layout=layout),
        lambda x, image: caffe_layer("PriorBox", f"prior_box_param {{ {caffe} }}", x, image)[0],
    )


def random_boxes(rng, count, extent=1.0):
    corners = rng.uniform(0, 0.6, (count, 2))
    return extent * np.hstack([corners, corners + rng.uniform(0.2, 0.4, (count, 2))])


BOXES, CLASSES = 45, 4
PRIORS = F(
    [random_boxes(np.random.default_rng(0), BOXES), np.tile([0.1, 0.1, 0.2, 0.2], (BOXES, 1))]
).reshape(1, 2, -1)


def detection_output(
    variant,
    images,
    keep,
    *,
    threshold=0.3,
    top_k=None,
    code="center_size",
    shared=True,
    background=0,
    in_target=False,
):
    def call(b, offsets, scores):
        return b.detection_output(
            offsets,
            scores,
            b.constant(PRIORS),
            classes=CLASSES,
            keep_top_k=keep,
            nms_threshold=0.45,
            score_threshold=threshold,
            top_k=top_k,
            code=code,
            share_location=shared,
            background=background,
            variance_in_target=in_target,
        )

    def oracle(offsets, scores):
        text = f"""detection_output_param {{ num_classes: {CLASSES} keep_top_k: {keep}
            confidence_threshold: {threshold} nms_param {{ nms_threshold: 0.45 top_k: {top_k or -1} }}
            code_type: {"CORNER" if code == "corner_size" else code.upper()}
            share_location: {str(shared).lower()}
            background_label_id: {CLASSES if background is None else background}
            variance_encoded_in_target: {str(in_target).lower()} }}"""
        if code == "corner_size":  # OpenCV lacks it: it is "corner" with offsets in units of the prior's size
            corners = PRIORS[0, 0].reshape(-1, 2, 2)
            offsets = offsets * np.tile(corners[:, 1] - corners[:, 0], 2).ravel()
        found = []
        for image in range(images):
            priors = PRIORS[:, :1] if in_target else PRIORS
            rows = caffe_layer("DetectionOutput", text, offsets[[image]], scores[[image]], priors)[0, 0]
            found += sorted(
                ([image, *row[1:]] for row in rows if row[2] > 0), key=lambda row: (row[1], -row[2])
            )
        return F(found + [[0] * 7] * (images * keep - len(found))), np.int32([len(found)])

    reach = 0.1 if in_target else 0.9
    offsets = uniform((images, BOXES * 4 * (1 if shared else CLASSES)), -reach, reach)
    return Case("DetectionOutput", variant, [offsets, uniform((images, BOXES * CLASSES), 0, 1)], call, oracle)


ANCHORS = F(np.random.default_rng(0).uniform([0, 0, 0.3, 0.3], [1, 1, 0.6, 0.6], (BOXES, 4)))


def post_process(
    variant, *, quantized=False, columns=CLASSES + 1, most=10, threshold=0.5, regular=False, each=1
):
    draws = [Draw((1, BOXES, 4)), uniform((1, BOXES, columns), 0, 1)]
    if quantized:  # few distinct scores: ties, some of them with the threshold
        scores = Draw(
            draws[1].shape, "uint8", Quantization(1 / 8), lambda rng, shape: rng.integers(0, 5, shape)
        )
        draws = [Draw(draws[0].shape, "uint8", Quantization(0.02, 128)), scores]

    def call(b, encodings, scores):
        return b.detection_post_process(
            encodings,
            scores,
            ANCHORS,
            classes=CLASSES,
            max_detections=most,
            score_threshold=threshold,
            iou_threshold=0.3,
            scales=(10, 8, 5, 4),
            regular_nms=regular,
            classes_per_detection=each,
            detections_per_class=4,
        )

    def oracle(*arrays):
        model = tflite_model()
        options = {"num_classes": CLASSES, "max_detections": most, "max_classes_per_detection": each}
        options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "use_regular_nms": regular}
        options |= {
            "y_scale": 10.0,
            "x_scale": 8.0,
            "h_scale": 5.0,
            "w_scale": 4.0,
            "detections_per_class": 4,
        }
        inputs = [
            model.feed(real(x, draw) if quantized else x) for x, draw in zip(arrays, draws, strict=True)
        ]
        inputs.append(model.constant(ANCHORS, "f4"))
        outputs = [model.tensor() for _ in range(4)]
        model.op("TFLite_Detection_PostProcess", inputs, outputs=outputs, custom=flexbuffers.Dumps(options))
        *columns, count = model.litert()(model.feeds).values()
        for column in columns:
            column[:, int(count[0]) * each :] = 0  # LiteRT leaves these undefined
        return [*columns, count]

    return Case("DetectionPostProcess", variant, draws, call, oracle)


def moved_side(low, high, move, growth, limit, correction):
    size = high - low + 1
    centre, reach = low + size / 2 + move * size, size * math.exp(min(growth, math.log(1000 / 16))) / 2
    return [min(max(side, 0), limit) for side in (centre - reach, centre + reach - correction)]


def box_transform(variant, scale=1, weights=(1, 1, 1, 1), apply_scale=False, correct=False):
    """The oracle is Detectron's formula, one box at a time. OpenCV checks it through GenerateProposals."""

    def call(b, boxes, deltas):
        options = {"apply_scale": apply_scale, "correct_transform_coords": correct}
        return b.bounding_box_transform(boxes, deltas, (601, 900), scale=scale, weights=weights, **options)

    def oracle(boxes, deltas):
        result = np.empty((len(boxes), 3, 4), F)
        for row, kind in np.ndindex(result.shape[:2]):
            box, delta = boxes[row] / scale, deltas[row, 4 * kind : 4 * kind + 4] / weights
            for axis, size in enumerate((900, 601)):
                limit = int(size / scale + 0.5) - 1
                result[row, kind, axis::2] = moved_side(*box[axis::2], *delta[axis::2], limit, correct)
        return result.reshape(deltas.shape) * (scale if apply_scale else 1)

    boxes = Draw((9, 4), values=lambda rng, shape: random_boxes(rng, shape[0], 100) + 200)
    return Case("BoundingBoxTransform", variant, [boxes, (9, 12)], call, oracle)


# Faster R-CNN's anchors for a base size of 16, ratio 1, and scales 1, 2 and 3.
CELL_ANCHORS = F([[0, 0, 15, 15], [-8, -8, 23, 23], [-16, -16, 31, 31]])


def proposals(variant, before, after):
    def call(b, scores, deltas, layout):
        options = {
            "pre_nms": before,
            "post_nms": after,
            "nms_threshold": 0.3,
            "min_size": 0,
            "layout": layout,
        }
        return b.generate_proposals(
            scores, deltas, CELL_ANCHORS, image_size=(80, 112), spatial_scale=1 / 16, **options
        )

    def oracle(scores, deltas):
        text = f"""proposal_param {{ feat_stride: 16 base_size: 16 ratio: 1 scale: 1 scale: 2 scale: 3
            pre_nms_topn: {before} post_nms_topn: {after} nms_thresh: 0.3 }}"""
        with_background = np.hstack([1 - scores, scores])
        boxes, kept = caffe_layer("Proposal", text, with_background, deltas, F([[80, 112, 1]]), outputs=2)
        return boxes, kept.ravel(), np.uint32([np.count_nonzero(kept)])

    draws = [uniform((1, 3, 5, 7), 0.01, 1), uniform((1, 12, 5, 7), -0.5, 0.5)]
    return in_both_layouts("GenerateProposals", variant, draws, call, oracle)


def quantized_proposals():
    plain, _ = proposals("uint8", 50, 8)
    scores = Draw(
        (1, 3, 5, 7), "uint8", Quantization(2**-8), lambda rng, shape: rng.permutation(105).reshape(shape) + 1
    )
    deltas = Draw((1, 12, 5, 7), "uint8", Quantization(2**-8, 128))

    def oracle(ranks, moves):
        boxes, kept, count = plain.oracle(real(ranks, scores), real(moves, deltas))
        return rounded(boxes, EIGHTHS, "uint16"), rounded(kept, scores.quantization, "uint8"), count

    return attrs.evolve(plain, inputs=[scores, deltas], oracle=oracle, steps=1)


def quantized_box_transform():
    plain = box_transform("uint16")
    boxes = Draw((9, 4), "uint16", EIGHTHS, lambda *arguments: 8 * plain.inputs[0].values(*arguments))
    deltas = Draw((9, 12), "uint8", Quantization(2**-7, 128))

    def oracle(corners, moves):
        return rounded(plain.oracle(real(corners, boxes), real(moves, deltas)), EIGHTHS, "uint16")

    return attrs.evolve(plain, inputs=[boxes, deltas], oracle=oracle, steps=1)


def onnx_roi_align(x, boxes, half_pixel=False, **attributes):
    attributes["coordinate_transformation_mode"] = "half_pixel" if half_pixel else "output_half_pixel"
    return ort(
        "RoiAlign", x, boxes[:, 1:], boxes[:, 0].astype(int), output_height=2, output_width=3, **attributes
    )


def regions(rng, shape):
    """Inside the map, across its border, far larger than it, and smaller than a pixel."""
    boxes = np.vstack(
        [random_boxes(rng, 3, 12), random_boxes(rng, 3, 30) - 8, [[-70, -90, 111, 99], [3, 3, 3.4, 3.2]]]
    )
    return np.column_stack([rng.integers(0, 2, len(boxes)), boxes])


def roi_align(variant, channels, **keywords):
    return in_both_layouts(
        "ROIAlign",
        variant,
        [(2, channels, 7, 8), Draw((8, 5), values=regions)],
        lambda b, x, boxes, layout: b.roi_align(
            x, boxes, (2, 3), spatial_scale=0.5, **keywords, layout=layout
        ),
        lambda x, boxes: onnx_roi_align(x, boxes, spatial_scale=0.5, **keywords),
    )


DETECTION = [
    *prior_box(
        "ssd",
        "min_size: 20 min_size: 30 max_size: 35 max_size: 50 aspect_ratio: 2 aspect_ratio: 3 "
        "flip: true clip: true variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2",
        min_sizes=(20, 30),
        max_sizes=(35, 50),
        aspect_ratios=(2, 3),
        clip=True,
        variances=(0.1, 0.1, 0.2, 0.2),
    ),
    *prior_box(
        "steps",
        "min_size: 25 aspect_ratio: 1 aspect_ratio: 2 flip: false clip: false variance: 0.1 "
        "step_h: 16 step_w: 24 offset: 0.25",
        min_sizes=(25,),
        aspect_ratios=(1, 2),
        flip=False,
        steps=(16, 24),
        offset=0.25,
    ),
    detection_output("overflowing", 2, 12, top_k=20),
    detection_output("sparse-corner", 2, 50, threshold=0.9, code="corner", in_target=True, background=None),
    detection_output("corner-size", 1, 20, code="corner_size"),
    detection_output("unshared", 1, 30, shared=False, background=2),
    post_process("fast"),
    post_process("fast-two-classes", each=2, threshold=0.93, most=50, columns=CLASSES),
    post_process("fast-ties", quantized=True),
    post_process("regular", regular=True),
    post_process("regular-ties", regular=True, quantized=True, most=20),
    box_transform("defaults"),
    box_transform("detectron", 2, (10, 10, 5, 5), apply_scale=True, correct=True),
    *proposals("overflowing", 6000, 8),
    *proposals("few", 20, 30),
    quantized_box_transform(),
    quantized_proposals(),
    *roi_align("adaptive", 45),
    *roi_align("half-pixel", 3, half_pixel=True, sampling_ratio=2),
    *roi_align("max", 3, mode="max"),
    Case(
        "ROIAlign",
        "uint8",
        [U8, Draw((2, 5), "uint16", EIGHTHS, lambda *_: [[1, 4, 6, 45, 30], [0, 17, 0, 30, 21]])],
        lambda b, x, boxes: b.roi_align(x, boxes, (2, 3)),
        lambda x, boxes: rounded(
            onnx_roi_align(real(x, U8), boxes / F([1, 8, 8, 8, 8])), U8.quantization, "uint8"
        ),
        steps=1,
    ),
]
