"""Data movement and resizing, against ONNX Runtime, LiteRT and OpenCV."""

import numpy as np
import pytest

from tests.graph.builder.caffe import caffe_layer
from tests.graph.builder.case import Case, Draw, layer, ort, tflite_model

MAP = (2, 3, 5, 7)


def litert(kind, x, *constants, options=None, **fields):
    model = tflite_model()
    model.op(kind, [model.feed(np.ascontiguousarray(x)), *constants], options, **fields)
    (result,) = model.litert()(model.feeds).values()
    return result


def litert_on_map(kind, *constants):
    return lambda x: litert(kind, x.transpose(0, 2, 3, 1), *constants).transpose(0, 3, 1, 2)


def resize(variant, size, keywords, mode, coordinates="half_pixel", **onnx):
    def oracle(x):
        sizes = [*MAP[:2], *size]
        return ort(
            "Resize", x, None, None, sizes, mode=mode, coordinate_transformation_mode=coordinates, **onnx
        )

    return layer("Resize", variant, MAP, "resize", [], keywords, oracle)


def doubled_with_zero_border(x):
    cv2 = pytest.importorskip("cv2")
    matrix = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.array(
        [[cv2.warpAffine(plane, matrix, (14, 10), flags=flags) for plane in image] for image in x]
    )


def strided_slice(variant, begin, end, strides, masks=(0, 0, 0)):
    ours = dict(zip(("begin_mask", "end_mask", "shrink_mask"), masks, strict=True))
    theirs = dict(zip(("beginMask", "endMask", "shrinkAxisMask"), masks, strict=True))
    return Case(
        "StridedSlice",
        variant,
        [MAP],
        lambda b, x: b.strided_slice(x, begin, end, strides, **ours),
        lambda x: litert("STRIDED_SLICE", x, begin, end, strides, options="StridedSlice", **theirs),
    )


MOVEMENT = [
    Case(
        "Concatenate",
        "inner",
        [MAP, (2, 3, 1, 7)],
        lambda b, *xs: b.concatenate(xs, -2),
        lambda *xs: ort("Concat", *xs, axis=2),
    ),
    Case(
        "Concatenate",
        "batch",
        [MAP, MAP],
        lambda b, *xs: b.concatenate(xs, 0),
        lambda *xs: ort("Concat", *xs, axis=0),
    ),
    Case(
        "Split",
        "equal",
        [MAP],
        lambda b, x: b.split(x, 3, 1),
        lambda x: ort("Split", x, axis=1, num_outputs=3, outputs=3),
    ),
    Case(
        "Split",
        "sizes",
        [MAP],
        lambda b, x: b.split(x, (2, 5), -1),
        lambda x: ort("Split", x, [2, 5], axis=3, outputs=2),
    ),
    Case(
        "Stack",
        "middle",
        [Draw((3, 5), "int32")] * 2,
        lambda b, *xs: b.stack(xs, 1),
        lambda *xs: ort("Concat", *(ort("Unsqueeze", x, [1]) for x in xs), axis=1),
    ),
    Case(
        "Slice",
        "block",
        [MAP],
        lambda b, x: b.slice(x, (1, 0, 2, 3), (1, 2, -1, 3)),
        lambda x: litert("SLICE", x, [1, 0, 2, 3], [1, 2, -1, 3]),
    ),
    strided_slice("backwards", [0, -1, 4, 1], [2, -4, 0, 99], [1, -1, -2, 3]),
    strided_slice("masks", [1, -2, 3, 2], [2, -1, 1, 4], [1, 1, -1, 2], (0b0100, 0b1000, 0b0010)),
    Case(
        "Pad",
        "value",
        [MAP],
        lambda b, x: b.pad(x, [(0, 1), (2, 0), (0, 0), (1, 3)], value=-1.5),
        lambda x: ort("Pad", x, [0, 2, 0, 1, 1, 0, 0, 3], np.float32(-1.5)),
    ),
    Case(
        "Permute",
        "cycle",
        [MAP],
        lambda b, x: b.permute(x, (2, 0, -1, 1)),
        lambda x: ort("Transpose", x, perm=[2, 0, 3, 1]),
    ),
    Case(
        "Reshape",
        "inferred",
        [MAP],
        lambda b, x: b.reshape(x, (7, -1, 2)),
        lambda x: ort("Reshape", x, [7, -1, 2]),
    ),
    Case("Flatten", "plain", [MAP], lambda b, x: b.flatten(x), lambda x: ort("Flatten", x)),
    *layer(
        "ChannelShuffle",
        "groups",
        (1, 45, 2, 3),
        "channel_shuffle",
        [5],
        {},
        lambda x: caffe_layer("ShuffleChannel", "shuffle_channel_param { group: 5 }", x),
    ),
    *layer(
        "DepthToSpace",
        "DCR",
        (1, 45, 2, 3),
        "depth_to_space",
        [3],
        {},
        lambda x: ort("DepthToSpace", x, blocksize=3),
    ),
    *layer(
        "DepthToSpace",
        "CRD",
        (2, 12, 1, 3),
        "depth_to_space",
        [2],
        {"mode": "CRD"},
        lambda x: ort("DepthToSpace", x, blocksize=2, mode="CRD"),
    ),
    *layer(
        "SpaceToDepth",
        "plain",
        (2, 3, 4, 6),
        "space_to_depth",
        [2],
        {},
        lambda x: ort("SpaceToDepth", x, blocksize=2),
    ),
    *layer("Reorg", "plain", (1, 3, 3, 6), "reorg", [3], {}, lambda x: ort("SpaceToDepth", x, blocksize=3)),
    *layer(
        "SpaceToBatchNd",
        "padded",
        MAP,
        "space_to_batch",
        [(2, 3)],
        {"pad": (1, 0, 2, 2)},
        litert_on_map("SPACE_TO_BATCH_ND", [2, 3], [[1, 2], [0, 2]]),
    ),
    *layer(
        "BatchToSpaceNd",
        "cropped",
        (12, 3, 3, 2),
        "batch_to_space",
        [(2, 3)],
        {"crop": (0, 2, 1, 1)},
        litert_on_map("BATCH_TO_SPACE_ND", [2, 3], [[0, 1], [2, 1]]),
    ),
    *resize("nearest", (8, 3), {"size": (8, 3)}, "nearest"),
    *resize("scale", (7, 4), {"scale": (1.5, 0.6), "mode": "linear"}, "linear"),
    *resize(
        "corners",
        (8, 8),
        {"size": 8, "mode": "linear", "coordinates": "align_corners"},
        "linear",
        "align_corners",
    ),
    *resize(
        "arm-nn",
        (8, 8),
        {"size": 8, "coordinates": "asymmetric", "rounding": "floor"},
        "nearest",
        "asymmetric",
        nearest_mode="floor",
    ),
    *layer(
        "Resize",
        "zero-border",
        MAP,
        "resize",
        [],
        {"scale": 2, "mode": "linear", "border": "zero"},
        doubled_with_zero_border,
    ),
]

STRUCTURE = [
    Case("Input", "to-output", [Draw(MAP, "uint8")], lambda b, x: x, lambda x: x),
    Case("Output", "twice", [MAP], lambda b, x: [b.unary(x, "neg")] * 2, lambda x: [-x, -x]),
    Case(
        "Const",
        "added",
        [(3,)],
        lambda b, x: b.add(x, b.constant([1.0, 2, 3])),
        lambda x: x + np.float32([1, 2, 3]),
    ),
    Case(
        "Dummy",
        "shape",
        [Draw(MAP, "int8")],
        lambda b, x: b.dummy(x, (4, 2)),
        lambda x: np.zeros((4, 2), np.int8),
    ),
]
