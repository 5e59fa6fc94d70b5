"""Each function adds quantised ONNX nodes to a model. Weights keep to 7 bits and a sign where the
activations are unsigned, since ONNX Runtime saturates such products on processors without VNNI."""

import numpy as np

from tests.graph.quantization.models import Model


def grid(dtype, scale, offset=0):
    """A scale, and a zero point that is `offset` from the middle of the dtype's range."""
    limits = np.iinfo(dtype)
    return np.float32(scale), np.array((limits.min + limits.max + 1) // 2 + offset, dtype)


def weights(m, shape, axis=None):
    """Steps, scales and zero points: per channel along `axis`, or for the tensor."""
    count = () if axis is None else shape[axis]
    scale = np.float32(m.random.uniform(0.004, 0.012, count))
    return m.sample(shape, "i1") // 2, scale, np.zeros(count, "i1")


def bias(m, count):
    return m.random.integers(-3000, 3000, count, "i4")


def real(m, shape, dtype, scale=0.02, offset=9):
    return m.node("DequantizeLinear", m.input(shape, dtype), *grid(dtype, scale, offset))


def real_constants(m, shape, axis):
    """Dequantised weights and bias, for an input with the scale that `real` gives by default."""
    steps, scale, zero_point = weights(m, shape, axis)
    offsets = m.node("DequantizeLinear", bias(m, shape[axis]), scale * np.float32(0.02), axis=0)
    return m.node("DequantizeLinear", steps, scale, zero_point, axis=axis), offsets


def qdq_products(m, dtype):
    def finish(y):
        m.output("QuantizeLinear", y, *grid(dtype, 0.07, -20))

    x = real(m, (1, 6, 7, 5), dtype)
    y = m.node("Conv", x, *real_constants(m, (45, 6, 3, 2), 0), pads=[2, 0, 1, 1], dilations=[2, 1])
    finish(m.node("Clip", y, np.float32(-0.5), np.float32(6)))
    finish(m.node("HardSwish", y))
    m.keep(y)
    finish(m.node("Conv", x, *real_constants(m, (12, 1, 3, 3), 0), group=6, strides=[2, 2], pads=[1] * 4))
    finish(m.node("Conv", x, real_constants(m, (4, 3, 1, 1), 0)[0], m.sample(4), group=2))
    finish(m.node("ConvTranspose", x, *real_constants(m, (6, 3, 3, 4), 1), strides=[2, 2], pads=[1, 0, 0, 1]))
    rows = real(m, (3, 37), dtype)
    finish(m.node("Relu", m.node("Gemm", rows, *real_constants(m, (5, 37), 0), transB=1)))
    finish(m.node("MatMul", x, real(m, (6, 5, 4), dtype, 0.01, -7)))


def qdq_movement(m, dtype):
    x, own = real(m, (1, 3, 6, 5), dtype), grid(dtype, 0.02, 9)
    for y in (
        m.node("MaxPool", x, kernel_shape=[3, 2], pads=[1, 1, 1, 0]),
        m.node("Pad", x, np.array([0, 0, 1, 2, 0, 1, 0, 1])),
        m.node("Transpose", m.node("Concat", x, real(m, (1, 2, 6, 5), dtype), axis=1)),
        m.node("Resize", x, "", np.float32([1, 1, 2, 2]), mode="nearest"),
    ):
        m.output("QuantizeLinear", y, *own)


def qdq_arithmetic(m, dtype):
    x, other = real(m, (1, 3, 6, 5), dtype), real(m, (1, 3, 6, 5), dtype, 0.013, -30)
    token = m.node("DequantizeLinear", *weights(m, (1, 1, 6, 5)))
    for y in (
        m.node("Add", x, other),
        m.node("Mul", x, m.node("Sigmoid", other)),
        m.node("Concat", token, x, other, axis=1),
        m.node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
        m.node("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 1]), np.float32(0.333)),
    ):
        m.output("QuantizeLinear", y, *grid(dtype, 0.031, -20))


def linear_ops(m, dtype):
    x, to = (m.input((1, 6, 7, 5), dtype), *grid(dtype, 0.02, 9)), grid(dtype, 0.07, -20)
    m.output("QLinearConv", *x, *weights(m, (19, 6, 3, 2), 0), *to, bias(m, 19), pads=[2, 0, 1, 1])
    m.output("QLinearConv", *x, *weights(m, (6, 1, 3, 3)), *to, group=6, auto_pad="SAME_UPPER")
    m.output("QLinearMatMul", *x, *weights(m, (5, 9), 1), *to)
    rows = m.input((3, 37), dtype), *x[1:]
    m.output(".QGemm", *rows, *weights(m, (5, 37), 0), bias(m, 5), *to, transB=1)
    m.output(".QGemm", *rows, *weights(m, (37, 5)), bias(m, 5), alpha=0.5)


def linear_arithmetic(m, dtype):
    x, to = (m.input((1, 6, 7, 5), dtype), *grid(dtype, 0.02, 9)), grid(dtype, 0.047, -20)
    other = m.input((1, 6, 7, 5), dtype), *grid(dtype, 0.013, -30)
    m.output(".QLinearAdd", *x, *other, *to)
    m.output(".QLinearMul", *x, *other, *to)
    m.output(".QLinearLeakyRelu", *x, *to, alpha=0.2)
    m.output(".QLinearSigmoid", *x, *grid(dtype, 1 / 256, -128))
    for opset in (12, 13):
        m.output(".QLinearSoftmax", *x, *grid(dtype, 1 / 256, -128), axis=2, opset=opset)
    for last in (0, 1):
        m.output(".QLinearGlobalAveragePool", *x, *grid(dtype, 0.01), channels_last=last)
    m.output(".QLinearAveragePool", *x, *to, kernel_shape=[3, 2], strides=[2, 1])
    m.output(".QLinearConcat", *to, *x, *other, axis=1)
    m.output(".QLinearWhere", m.feed(m.random.random((1, 6, 7, 5)) < 0.5), *x, *other, *to)


def borders(m, dtype):
    ties = m.feed(np.arange(-300, 300, dtype="f4") / 4)
    stored = m.node("QuantizeLinear", ties, *grid(dtype, 0.5, 3))
    m.output("Cast", stored, to=6)  # as int32, so that it must be equal
    m.output("Pad", stored, np.array([1, 1]))  # plain ONNX ops know nothing of zero points
    x, scale = m.input((2, 3, 8)), np.float32([0.01, 0.02, 0.04])
    m.output("QuantizeLinear", x, scale, m.sample(3, dtype))
    m.output("DequantizeLinear", m.input((2, 3, 8), dtype), scale, m.sample(3, dtype), axis=-2)
    blocks = np.float32(m.random.uniform(0.01, 0.1, (2, 3, 2))), m.sample((2, 3, 2), dtype)
    m.output("DequantizeLinear", m.input((2, 3, 8), dtype), *blocks, axis=2, block_size=4)
    m.output("QuantizeLinear", x, *blocks, axis=2, block_size=4)
    m.output("QuantizeLinear", x, m.feed(np.float32(0.03)), m.input((), dtype))


def dynamic(m, dtype):
    x, scale, zero_point = m.node("DynamicQuantizeLinear", m.input((1, 3, 5, 6)), outputs=3)
    m.keep(x, scale, zero_point)
    m.output("MatMulInteger", m.input((4, 6), dtype), weights(m, (6, 3))[0], m.input((), dtype), np.int8(-2))
    image, kernel = m.input((1, 3, 5, 6), "u1"), m.sample((4, 3, 2, 2), "u1")
    m.output("ConvInteger", image, kernel, m.input((), "u1"), np.uint8(120), pads=[1, 0, 0, 1])


def sixteen_bits(m, dtype):
    wide = dtype.replace("1", "2")
    y = m.node("Conv", real(m, (1, 3, 4, 4), wide, 1e-4), real_constants(m, (4, 3, 2, 2), 0)[0])
    m.output("QuantizeLinear", y, *grid(wide, 1e-3))


CASES = [
    qdq_products,
    qdq_movement,
    qdq_arithmetic,
    linear_ops,
    linear_arithmetic,
    borders,
    dynamic,
    sixteen_bits,
]


def model_of(cases, dtype, seed=0):
    model = Model(seed)
    for case in cases:
        case(model, dtype)
    return model
