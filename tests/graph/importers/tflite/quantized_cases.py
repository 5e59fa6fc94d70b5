"""Quantised operators. Their output ranges are wide enough that few values are clamped."""

import numpy as np
from tflite import TensorType

from tests.graph.importers.tflite.float_cases import RELU, RELU6, SAME, TANH, VALID


def _eight_bits(dtype, scale, offset=0):
    """A type whose zero point is `offset` from the middle of its range."""
    return dtype, (scale, offset + (128 if dtype == "u1" else 0))


def _constants(m, dtype, shape, axis, input_scale):
    """Weights and a bias: per channel for int8, and with a zero point for uint8."""
    scale = m.random.uniform(0.002, 0.006, shape[axis] if dtype == "i1" else 1).astype("f4")
    weights = m.weights(shape, dtype, (scale, 0, axis) if dtype == "i1" else (scale, 119))
    return weights, m.constant(m.random.integers(-5000, 5000, shape[axis]), "i4", (scale * input_scale, 0))


def products(m, dtype):
    x, to = m.input((1, 7, 6, 5), *_eight_bits(dtype, 0.02, 9)), _eight_bits(dtype, 0.06, -20)
    for padding, stride, activation in ((SAME, 2, RELU6), (VALID, 1, 0)):
        options = {"padding": padding, "strideH": stride, "strideW": 1, "fusedActivationFunction": activation}
        m.op("CONV_2D", [x, *_constants(m, dtype, (19, 3, 2, 5), 0, 0.02)], "Conv2D", to=to, **options)
        inputs = [x, *_constants(m, dtype, (1, 3, 3, 5 * stride), 3, 0.02)]
        m.op("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", to=to, depthMultiplier=stride, **options)
    weights, bias = _constants(m, dtype, (4, 3, 3, 5), 0, 0.02)
    m.op("TRANSPOSE_CONV", [[1, 14, 12, 4], weights, x, bias], "TransposeConv", to=to, strideH=2, strideW=2)
    inputs = [x, *_constants(m, dtype, (9, 30), 0, 0.02)]
    m.op("FULLY_CONNECTED", inputs, "FullyConnected", to=to, fusedActivationFunction=RELU)
    if dtype == "i1":
        m.op("BATCH_MATMUL", [x, m.input((1, 7, 5, 3), dtype, (0.01, -7))], "BatchMatMul", to=to)


def arithmetic(m, dtype):
    own, to = _eight_bits(dtype, 0.02, 9), _eight_bits(dtype, 0.05, -20)
    x, y = m.input((1, 7, 6, 5), *own), m.input((6, 5), *_eight_bits(dtype, 0.013, -30))
    for kind in ("ADD", "SUB", "MUL"):
        m.op(kind, [x, y], kind.title(), to=to)
    for kind in ("RELU6", "HARD_SWISH", "QUANTIZE"):
        m.op(kind, [x], to=to)
    m.op("LOGISTIC", [x], to=_eight_bits(dtype, 1 / 256, -128))
    m.op("TANH", [x], to=_eight_bits(dtype, 1 / 128))
    m.op("SOFTMAX", [x], "Softmax", to=_eight_bits(dtype, 1 / 256, -128), beta=1.0)
    m.op("MEAN", [x, [1, 2]], "Reducer", to=_eight_bits(dtype, 0.01), keepDims=True)
    m.op("QUANTIZE", [m.input((40,))], to=own)
    m.op("DEQUANTIZE", [x])
    m.op("ARG_MAX", [x, [3]], "ArgMax", to="i4", outputType=2)
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        m.op(kind, [x], "Pool2D", to=own, filterHeight=3, filterWidth=2, strideH=2, strideW=2)
    m.op("RESIZE_BILINEAR", [x, [10, 9]], "ResizeBilinear", to=own, halfPixelCenters=True)
    m.op("RESIZE_NEAREST_NEIGHBOR", [x, [10, 9]], "ResizeNearestNeighbor", to=own)
    m.op("PAD", [x, [[0, 0], [1, 2], [0, 1], [0, 0]]], to=own)
    m.op("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 0], [1, 1]]], to=own)
    other = m.input((1, 7, 6, 2), *(to if dtype == "u1" else own))  # only uint8 may differ in scale
    m.op("CONCATENATION", [x, other], "Concatenation", to=own, axis=3)


def sixteen_bit_activations(m):
    scale = m.random.uniform(0.002, 0.006, 4).astype("f4")
    bias = m.constant(m.random.integers(-(10**6), 10**6, 4), "i8", (scale * 1e-4, 0))
    inputs = [m.input((1, 4, 4, 3), "i2", (1e-4, 0)), m.weights((4, 2, 2, 3), "i1", (scale, 0)), bias]
    m.op("CONV_2D", inputs, "Conv2D", to=("i2", (2e-3, 0)), strideH=1, strideW=1)


def four_bit_weights(m):
    steps = m.random.integers(-7, 8, (4, 1, 3, 3)).astype("i1")
    packed = steps.ravel()[::2] & 15 | steps.ravel()[1::2] << 4
    weights = m.constant(packed, "i1", ([0.1, 0.05, 0.07, 0.02], 0), shape=steps.shape, type=TensorType.INT4)
    bias = m.constant([90, -40, 0, 7], "i4", ([0.002, 0.001, 0.0014, 0.0004], 0))
    inputs = [m.input((1, 4, 4, 3), "i1", (0.02, 3)), weights, bias]
    m.op("CONV_2D", inputs, "Conv2D", to=("i1", (0.06, -5)), strideH=1, strideW=1)


def lstm(m):
    hidden, cell = ("u1", (2**-7, 128)), ("i2", (2**-11, 0))
    constants = [m.weights((16, 7), "u1", (0.004, 120)), m.weights((16,), "i4", (0.004 / 128, 0))]
    inputs = [m.input((2, 3), *hidden), m.input((2, 4), *hidden), *constants]
    inputs.append(m.feed(m.sample((2, 4), np.int16) // 16, cell[1]))
    outputs = [m.tensor((), *each) for each in (hidden, cell, hidden, ("i2", (2**-12, 0)))]
    m.op("LSTM", inputs, "LSTM", outputs=outputs, keep=False, fusedActivationFunction=TANH, kernelType=1)
    m.graph.outputs += outputs[:2]


def uint8(m):
    products(m, "u1")
    arithmetic(m, "u1")


def int8(m):
    products(m, "i1")
    arithmetic(m, "i1")


GROUPS = {"uint8": [uint8, lstm], "int8": [int8, sixteen_bit_activations, four_bit_weights]}
