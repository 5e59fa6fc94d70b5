"""Quantised layers, against ONNX Runtime's. A result may be off by one step."""

import numpy as np

from headrace import Quantization
from tests.graph.builder.case import Case, Draw, in_both_layouts, ort, seeded
from tests.graph.builder.float_cases import OHWI, stored

F = np.float32
MAP = (2, 3, 5, 7)
U8 = Draw(MAP, "uint8", Quantization(0.05, 120))
S8 = Draw(MAP, "int8", Quantization(0.03, -7))
S16 = Draw(MAP, "int16", Quantization(2**-12))
OUT = Quantization(0.11, 20)


def parameters(quantization, dtype):
    return F(quantization.scale[0]), np.array(quantization.zero_point[0], dtype)


def real(x, draw):
    return ort("DequantizeLinear", x, *parameters(draw.quantization, draw.dtype))


def rounded(y, quantization, dtype):
    return ort("QuantizeLinear", y, *parameters(quantization, dtype))


def around(row, variant, draws, call, oracle, output=None):
    """`oracle` is the float layer. The output is quantised as `output`, or else as the first input."""

    def quantized_oracle(*arrays):
        return rounded(oracle(*map(real, arrays, draws)), output or draws[0].quantization, draws[0].dtype)

    return Case(row, f"{variant}-{draws[0].dtype}", draws, call, quantized_oracle, steps=1)


def convolution(row, draw, dtype, scales, zero_point):
    depthwise = row == "DepthwiseConvolution"
    rng = np.random.default_rng(0)
    w, bias = Draw((6, 1 if depthwise else 3, 3, 2), dtype).sample(rng), rng.integers(-999, 999, 6, np.int32)

    def call(b, x, layout):
        arguments = {"pad": (1, 0, 2, 1), "bias": bias, "quantization": OUT, "layout": layout}
        arguments["weights_quantization"] = Quantization(scales, zero_point)
        if depthwise:
            return b.depthwise_convolution(
                x, (3, 2), multiplier=2, weights=stored(w, layout, (1, 2, 3, 0)), **arguments
            )
        return b.convolution(x, 6, (3, 2), weights=stored(w, layout, OHWI), **arguments)

    def oracle(x):
        weights = w, F(scales), np.full(np.shape(scales), zero_point, dtype)
        operands = x, *parameters(draw.quantization, draw.dtype), *weights, *parameters(OUT, draw.dtype), bias
        return ort("QLinearConv", *operands, pads=[1, 0, 2, 1], group=3 if depthwise else 1)

    return in_both_layouts(row, f"{draw.dtype}-{dtype}", [draw], call, oracle, steps=1)


SCALES = np.linspace(0.001, 0.006, 6)
SPREAD = Draw((3, 6, 2, 3), "int8").sample(np.random.default_rng(0))
DENSE = seeded(6, 105, scale=0.1)
TIES = Draw((41,), values=lambda _, shape: np.arange(-20, 21) * 0.25)

QUANTIZED = [
    *convolution("Convolution", U8, "uint8", 0.004, 131),
    *convolution("Convolution", S8, "int8", SCALES, 0),
    *convolution("DepthwiseConvolution", S8, "int8", SCALES, 0),
    around(
        "Deconvolution",
        "per-channel",
        [U8],
        lambda b, x: b.deconvolution(
            x,
            6,
            (2, 3),
            stride=2,
            weights=SPREAD,
            weights_quantization=Quantization(SCALES, 0, 1),
            quantization=OUT,
        ),
        lambda x: ort("ConvTranspose", x, SPREAD * F(SCALES)[:, None, None], strides=[2, 2]),
        OUT,
    ),
    around(
        "FullyConnected",
        "float-weights",
        [S8],
        lambda b, x: b.fully_connected(x, 6, weights=DENSE, bias=0.5, activation="relu", quantization=OUT),
        lambda x: ort("Relu", ort("Gemm", ort("Flatten", x), DENSE, F([0.5]), transB=1)),
        OUT,
    ),
    around(
        "Eltwise",
        "add",
        [U8, S8],
        lambda b, x, y: b.add(x, y, quantization=OUT),
        lambda *xs: ort("Add", *xs),
        OUT,
    ),
    around("Eltwise", "multiply", [S16, S16], lambda b, x, y: b.multiply(x, y), lambda *xs: ort("Mul", *xs)),
    around("PRelu", "slope", [S8], lambda b, x: b.prelu(x, 0.3), lambda x: ort("PRelu", x, F([0.3]))),
    around(
        "Activation",
        "sigmoid",
        [U8],
        lambda b, x: b.activation(x, "sigmoid"),
        lambda x: ort("Sigmoid", x),
        Quantization(2**-8),
    ),
    around(
        "Activation",
        "tanh",
        [U8],
        lambda b, x: b.activation(x, "tanh"),
        lambda x: ort("Tanh", x),
        Quantization(2**-7, 128),
    ),
    around(
        "Activation",
        "tanh",
        [S16],
        lambda b, x: b.activation(x, "tanh"),
        lambda x: ort("Tanh", x),
        Quantization(2**-15),
    ),
    around(
        "Softmax",
        "fixed-scale",
        [S8],
        lambda b, x: b.softmax(x),
        lambda x: ort("Softmax", x),
        Quantization(2**-8, -128),
    ),
    around(
        "Pooling",
        "max",
        [S8],
        lambda b, x: b.pooling(x, "max", 3, pad=1),
        lambda x: ort("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    ),
    around(
        "Pooling",
        "average",
        [U8],
        lambda b, x: b.pooling(x, "average", 2),
        lambda x: ort("AveragePool", x, kernel_shape=[2, 2]),
    ),
    around(
        "Mean",
        "spatial",
        [U8],
        lambda b, x: b.reduce(x, "mean", (2, 3), keep_dims=True),
        lambda x: ort("GlobalAveragePool", x),
    ),
    around(
        "Concatenate",
        "rescaling",
        [U8, S8],
        lambda b, *xs: b.concatenate(xs, 1),
        lambda *xs: ort("Concat", *xs, axis=1),
    ),
    around(
        "Pad",
        "zero-point",
        [U8],
        lambda b, x: b.pad(x, [(0, 1)] * 4),
        lambda x: ort("Pad", x, [0] * 4 + [1] * 4),
    ),
    around(
        "Resize",
        "linear",
        [U8],
        lambda b, x: b.resize(x, 8, mode="linear"),
        lambda x: ort("Resize", x, None, None, [2, 3, 8, 8], mode="linear"),
    ),
    Case(
        "ArgMinMax",
        "uint8",
        [U8],
        lambda b, x: b.argmax(x, 1, keep_dims=True),
        lambda x: ort("ArgMax", x, axis=1),
    ),
    Case(
        "Comparison",
        "mixed",
        [U8, U8],
        lambda b, x, y: b.compare(x, ">", y),
        lambda x, y: ort("Greater", x, y),
    ),
    Case(
        "Quantization",
        "ties",
        [TIES],
        lambda b, x: [
            b.quantize(x, Quantization(0.5, 3), dtype=dtype) for dtype in ("uint8", "int8", "uint16")
        ],
        lambda x: [rounded(x, Quantization(0.5, 3), dtype) for dtype in ("uint8", "int8", "uint16")],
    ),
    around("Quantization", "again", [S8], lambda b, x: b.quantize(x, OUT), lambda x: x, OUT),
    Case("Dequantization", "uint8", [U8], lambda b, x: b.dequantize(x), lambda x: real(x, U8)),
    Case(
        "Dequantization",
        "per-channel",
        [Draw((2, 6, 3), "int8", Quantization(SCALES, 0, 1))],
        lambda b, x: b.dequantize(x),
        lambda x: ort("DequantizeLinear", x, F(SCALES), axis=1),
    ),
]
