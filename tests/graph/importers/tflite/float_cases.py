"""Each function adds some operators to a model. LiteRT says what they must give."""

import itertools

import numpy as np
from flatbuffers import flexbuffers

from tests.graph.importers.tflite.files import Table

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


def unary(m):
    x, positive = m.feed(3 * m.sample((2, 5, 3))), m.feed(np.abs(m.sample((2, 7))) + np.float32(0.1))
    for kind in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "RELU"):
        m.op(kind, [x])
    for kind in ("RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"):
        m.op(kind, [x])
    for kind in ("LOG", "SQRT", "RSQRT"):
        m.op(kind, [positive])
    m.op("ROUND", [m.feed(np.arange(-3, 3, 0.25, dtype="f4"))])
    m.op("LEAKY_RELU", [x], "LeakyRelu", alpha=0.3)
    for approximate in (False, True):
        m.op("GELU", [x], "Gelu", approximate=approximate)
    m.op("CAST", [x], to="i4")
    m.op("CAST", [m.input((9,), "u1")])


def binary(m):
    a, b = m.input((2, 1, 4, 3)), m.input((5, 1, 3))
    for kind, activation in (("ADD", RELU), ("SUB", RELU6), ("MUL", RELU_N1_TO_1), ("DIV", 0)):
        m.op(kind, [a, b], kind.title(), fusedActivationFunction=activation)
    for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
        m.op(kind, [a, b])
    m.op("POW", [m.feed(np.abs(m.sample((4, 3)))), m.input((3,))])
    m.op("PRELU", [a, m.weights((1, 1, 3))])
    m.op("ADD_N", [a, m.input((2, 1, 4, 3)), a])


def integers_and_booleans(m):
    a, b = m.feed(np.arange(-6, 6, dtype="i4").reshape(3, 4)), m.feed(np.array([-5, 2, 4, -3], "i4"))
    for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"):
        m.op(kind, [a, b], to="i4")
    m.op("DIV", [a, b], "Div", to="i4")
    m.op("RIGHT_SHIFT", [a, [0, 1, 2, 3]], to="i4")
    for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        m.op(kind, [a, b], to="?")
    p, q = m.input((4, 4), "?"), m.feed(np.array([True, False, False, True]))
    m.op("LOGICAL_AND", [p, q], to="?")
    m.op("LOGICAL_OR", [p, q], to="?")
    m.op("LOGICAL_NOT", [p], to="?")
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        m.op(kind, [m.input((9, 2), "?"), [1]], "Reducer", to="?")
    for kind, condition in itertools.product(("SELECT", "SELECT_V2"), (p, q)):
        m.op(kind, [condition, m.input((4, 4)), m.input((4, 4))])


def reductions(m):
    x = m.input((2, 4, 5, 3))
    for kind in ("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "MEAN"):
        m.op(kind, [x, [1, -2, 1]], "Reducer", keepDims=len(kind) > 4)
    m.op("ARG_MAX", [x, [-1]], "ArgMax", to="i8", outputType=4)
    m.op("ARG_MIN", [x, [1]], "ArgMin", to="i4", outputType=2)
    m.op("SOFTMAX", [x], "Softmax", beta=0.7)
    m.op("LOG_SOFTMAX", [x])
    m.op("L2_NORMALIZATION", [x], "L2Norm")
    for radius in (1, 40):
        norm = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
        m.op("LOCAL_RESPONSE_NORMALIZATION", [x], "LocalResponseNormalization", **norm)


def convolutions(m):
    x = m.input((2, 8, 7, 6))
    for padding, stride, dilation, groups in ((SAME, 2, 1, 1), (VALID, 1, 2, 1), (SAME, 1, 3, 2)):
        window = {"padding": padding, "strideH": stride, "strideW": 1, "dilationHFactor": dilation}
        weights = [m.weights((4, 3, 2, 6 // groups)), m.weights((4,))]
        m.op("CONV_2D", [x, *weights], "Conv2D", fusedActivationFunction=RELU6, **window)
        weights = [m.weights((1, 3, 2, 6 * groups)), m.weights((6 * groups,))]
        m.op("DEPTHWISE_CONV_2D", [x, *weights], "DepthwiseConv2D", depthMultiplier=groups, **window)
    volume = [m.input((1, 4, 5, 6, 2)), m.weights((2, 3, 2, 2, 3)), m.weights((3,))]
    m.op("CONV_3D", volume, "Conv3D", strideD=2, strideH=1, strideW=3, dilationHFactor=2)


def transposed_convolutions(m):
    x = m.input((1, 3, 4, 2))
    for padding, size, kernel in ((SAME, [6, 12], (3, 4)), (SAME, [5, 10], (4, 2)), (VALID, [8, 12], (3, 3))):
        inputs = [[1, *size, 5], m.weights((5, *kernel, 2)), x, m.weights((5,))]
        options = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU}
        m.op("TRANSPOSE_CONV", inputs, "TransposeConv", **options)


def products(m):
    x = m.input((2, 3, 4))
    m.op(
        "FULLY_CONNECTED",
        [x, m.weights((5, 12)), m.weights((5,))],
        "FullyConnected",
        fusedActivationFunction=RELU,
    )
    m.op("FULLY_CONNECTED", [x, m.weights((5, 4)), -1], "FullyConnected", keepNumDims=True)
    m.op("BATCH_MATMUL", [x, m.input((1, 5, 4))], "BatchMatMul", adjY=True)
    m.op("BATCH_MATMUL", [x, m.weights((3, 2))], "BatchMatMul", adjX=True)


def half_weights(m):
    weights, bias = (
        m.op("DEQUANTIZE", [m.weights(shape, "f2")], keep=False) for shape in ((4, 1, 1, 3), (4,))
    )
    m.op("CONV_2D", [m.input((1, 2, 2, 3)), weights, bias], "Conv2D", strideH=1, strideW=1)


def sparse_weights(m):
    """A matrix [4, 6] in compressed rows, and one in blocks of 2 by 3."""

    def compressed(segments, indices):
        return Table(
            "DimensionMetadata",
            format=1,
            arraySegmentsType=1,
            arraySegments=Table("Int32Vector", values=segments),
            arrayIndicesType=3,
            arrayIndices=Table("Uint8Vector", values=np.uint8(indices)),
        )

    def dense(size):
        return Table("DimensionMetadata", denseSize=size)

    rows = [dense(4), compressed([0, 2, 2, 3, 5], [0, 5, 3, 1, 2])]
    blocks = [dense(2), compressed([0, 1, 3], [1, 0, 1]), dense(2), dense(3)]
    for count, levels, block_map in ((5, rows, []), (18, blocks, [0, 1])):
        order = list(range(len(levels)))
        sparsity = Table("SparsityParameters", traversalOrder=order, blockMap=block_map, dimMetadata=levels)
        weights = m.constant(m.sample(count), "f4", shape=(4, 6), sparsity=sparsity)
        inputs = [m.input((3, 6)), m.op("DENSIFY", [weights], keep=False), -1]
        m.op("FULLY_CONNECTED", inputs, "FullyConnected")


def pools(m):
    x = m.input((2, 7, 8, 3))
    for kind, padding in itertools.product(("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"), (SAME, VALID)):
        window = {"filterHeight": 3, "filterWidth": 4, "strideH": 2, "strideW": 3}
        m.op(kind, [x], "Pool2D", padding=padding, fusedActivationFunction=RELU_N1_TO_1, **window)


def resizes(m):
    x = m.input((1, 6, 14, 2))
    for size, (corners, centres) in itertools.product(([9, 46], [1, 3]), ((0, 0), (1, 0), (0, 1))):
        m.op("RESIZE_BILINEAR", [x, size], "ResizeBilinear", alignCorners=corners, halfPixelCenters=centres)
        options = {"alignCorners": corners, "halfPixelCenters": centres}
        m.op("RESIZE_NEAREST_NEIGHBOR", [x, size], "ResizeNearestNeighbor", **options)


def shapes(m):
    x = m.input((2, 1, 6, 4))
    m.op("RESHAPE", [x, [3, -1]])
    m.op("RESHAPE", [x], "Reshape", newShape=[4, 12])
    m.op("RESHAPE", [m.input((48,)), m.op("SHAPE", [x], "Shape", to="i4", outType=2)])
    m.op("SQUEEZE", [x], "Squeeze")
    m.op("SQUEEZE", [m.input((1, 3, 1))], "Squeeze", squeezeDims=[-1])
    m.op("EXPAND_DIMS", [x, [-2]])
    m.op("TRANSPOSE", [x, [2, 0, 3, 1]])
    m.op("TILE", [x, [1, 3, 1, 2]])
    m.op("BROADCAST_TO", [x, [2, 5, 6, 4]])
    m.op("RANK", [x], to="i4")
    m.op("FILL", [[2, 3], m.constant(1.5, "f4")])
    m.op("RANGE", [m.constant(each) for each in (10, 1, -4)], to="i4")
    ends = [m.constant(each, "f4") for each in (2, -1)]
    m.op("ONE_HOT", [m.feed(np.array([[0, 3, -1], [2, 9, 1]], "i4")), m.constant(4), *ends], "OneHot", axis=1)


def joins_and_splits(m):
    x, y = m.input((2, 6, 4)), m.input((2, 6, 4))
    m.op("CONCATENATION", [x, m.weights((2, 1, 4)), y], "Concatenation", axis=-2)
    m.op("PACK", [x, y], "Pack", valuesCount=2, axis=-1)
    m.op("UNPACK", [x], "Unpack", outputs=[m.tensor(), m.tensor()], num=2, axis=0)
    m.op("SPLIT", [m.constant(1), x], "Split", outputs=[m.tensor() for _ in range(3)], numSplits=3)
    m.op("SPLIT_V", [x, [1, -1], m.constant(-1)], "SplitV", outputs=[m.tensor(), m.tensor()], numSplits=2)


def slices(m):
    x = m.input((4, 5, 6))
    m.op("SLICE", [x, [1, 0, 2], [2, -1, 3]])
    m.op("REVERSE_V2", [x, [1]])
    for bounds, masks in (
        (([1, -1, 0], [9, 0, 5], [1, -2, 3]), {}),
        (([1, 2, 3], [2, 3, 4], [1, -1, 1]), {"beginMask": 1, "endMask": 6}),
        (([-1, 2], [0, 4], [1, 1]), {"shrinkAxisMask": 1}),
        (([0, 1], [0, 5], [1, 2]), {"ellipsisMask": 1}),
        (([1, 0, 2], [3, 0, 3], [1, 1, 1]), {"newAxisMask": 2}),
        (([1, 1, 2], [2, 3, 3], [1, 1, 1]), {"offset": True}),
    ):
        m.op("STRIDED_SLICE", [x, *bounds], "StridedSlice", **masks)


def pads_and_blocks(m):
    x, pads = m.input((4, 4, 6, 8)), [[0, 0], [1, 2], [3, 0], [0, 1]]
    m.op("PAD", [x, pads])
    m.op("PADV2", [x, pads, m.constant(-2.5, "f4")])
    for mode in (0, 1):
        m.op("MIRROR_PAD", [x, pads], "MirrorPad", mode=mode)
    m.op("DEPTH_TO_SPACE", [x], "DepthToSpace", blockSize=2)
    m.op("SPACE_TO_DEPTH", [x], "SpaceToDepth", blockSize=2)
    m.op("SPACE_TO_BATCH_ND", [x, [3, 2], [[2, 0], [1, 1]]])
    m.op("BATCH_TO_SPACE_ND", [x, [2, 2], [[0, 1], [2, 1]]])


def indexing(m):
    x, indices = m.input((3, 5, 4)), m.feed(m.random.integers(0, 3, (3, 2), "i4"))
    m.op("GATHER", [x, indices], "Gather", axis=-2)
    m.op("GATHER", [x, indices], "Gather", axis=2, batchDims=1)
    m.op("GATHER_ND", [x, indices])
    m.op("EMBEDDING_LOOKUP", [m.feed(np.array([2, 0], "i4")), m.weights((3, 4))])
    m.op("SCATTER_ND", [m.feed(np.array([[1], [3], [1]], "i4")), m.input((3, 2)), [5, 2]])
    m.op("TOPK_V2", [x, m.constant(2)], outputs=[m.tensor(), m.tensor((), "i4")])
    m.op("CUMSUM", [x, m.constant(1)], "Cumsum", exclusive=True, reverse=True)


def suppression(m):
    boxes, scores = (m.feed(m.random.random(shape, "f4")) for shape in ((30, 4), (30,)))
    limits = [m.constant(40), m.constant(0.3, "f4"), m.constant(0.2, "f4")]
    m.op("NON_MAX_SUPPRESSION_V4", [boxes, scores, *limits], outputs=[m.tensor((), "i4"), m.tensor((), "i4")])
    outputs = [m.tensor((), "i4"), m.tensor(), m.tensor((), "i4")]
    m.op("NON_MAX_SUPPRESSION_V5", [boxes, scores, *limits, m.constant(0, "f4")], outputs=outputs)


def post_process(m, regular=False, **changes):
    options = {
        "num_classes": 3,
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4,
        "use_regular_nms": regular,
        "_output_quantized": True,
        "y_scale": 10.0,
        "x_scale": 8.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
        **changes,
    }
    anchors = m.constant(m.random.uniform(0.2, 0.6, (40, 4)), "f4")
    inputs = [m.input((1, 40, 4)), m.feed(m.random.random((1, 40, 4), "f4")), anchors]
    outputs = [m.tensor() for _ in range(4)]
    m.op("TFLite_Detection_PostProcess", inputs, outputs=outputs, custom=flexbuffers.Dumps(options))


def regular_post_process(m):
    post_process(m, regular=True)


def lstm_inputs(m, x, *, cifg=False, extras=False):
    """For a batch of 2 with 3 inputs and 4 cells. The extras are peephole, projection and layer norm."""
    outputs = 5 if extras else 4

    def per_gate(shape, count=4, present=True):
        return [m.weights(shape) if present and (gate or not cifg) else -1 for gate in range(count)]

    weights = [*per_gate((4, 3)), *per_gate((4, outputs)), *per_gate((4,), 3, extras), *per_gate((4,))]
    projection = [m.weights((5, 4)), m.weights((5,))] if extras else [-1, -1]
    states = [m.tensor((2, size), isVariable=True) for size in (outputs, 4)]
    return [x, *weights, *projection, *states, *per_gate((4,), present=extras)]


def lstm_sequences(m):
    options = {"fusedActivationFunction": TANH, "cellClip": 0.8, "projClip": 1.5}
    for shape, variant in (((2, 3, 3), {"cifg": True}), ((3, 2, 3), {"extras": True})):
        inputs = lstm_inputs(m, m.input(shape), **variant)
        major = shape[1] == 2
        m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, "UnidirectionalSequenceLSTM", timeMajor=major, **options)


def basic_lstm(m):
    inputs = [m.input((2, 3)), m.input((2, 4)), m.weights((16, 7)), m.weights((16,)), m.input((2, 4))]
    outputs = [m.tensor() for _ in range(4)]
    m.op("LSTM", inputs, "LSTM", outputs=outputs, keep=False, fusedActivationFunction=TANH, kernelType=1)
    m.graph.outputs += outputs[:2]


GROUPS = {
    "elementwise": [unary, binary, integers_and_booleans, reductions],
    "spatial": [
        convolutions,
        transposed_convolutions,
        products,
        half_weights,
        sparse_weights,
        pools,
        resizes,
    ],
    "movement": [shapes, joins_and_splits, slices, pads_and_blocks],
    "selection": [indexing, suppression, post_process, regular_post_process],
    "recurrent": [lstm_sequences, basic_lstm],
}
