"""Products, elementwise layers and statistics, against ONNX Runtime and OpenCV."""

import numpy as np

from tests.graph.builder.caffe import caffe_layer
from tests.graph.builder.case import Case, Draw, in_both_layouts, layer, ort, seeded, uniform

F = np.float32
MAP = (2, 3, 5, 7)
WIDE = (1, 45, 3, 2)
OHWI = (0, 2, 3, 1)


def stored(weights, layout, order):
    return weights.transpose(order) if layout == "NHWC" else weights


def convolution(variant, shape, features, kernel, onnx, groups=1, **arguments):
    w, bias = seeded(features, shape[1] // groups, *kernel, scale=0.2), seeded(features)

    def call(b, x, layout):
        weights = stored(w, layout, OHWI)
        return b.convolution(
            x, features, kernel, groups=groups, weights=weights, bias=bias, layout=layout, **arguments
        )

    return in_both_layouts(
        "Convolution", variant, [shape], call, lambda x: ort("Conv", x, w, bias, group=groups, **onnx)
    )


def depthwise(variant, shape, multiplier, onnx, **arguments):
    w, bias = seeded(shape[1] * multiplier, 1, 3, 2), seeded(shape[1] * multiplier)

    def call(b, x, layout):
        weights = stored(w, layout, (1, 2, 3, 0))
        return b.depthwise_convolution(
            x, (3, 2), multiplier=multiplier, weights=weights, bias=bias, layout=layout, **arguments
        )

    return in_both_layouts(
        "DepthwiseConvolution",
        variant,
        [shape],
        call,
        lambda x: ort("Conv", x, w, bias, group=shape[1], **onnx),
    )


def deconvolution():
    w, bias, pads = seeded(3, 5, 3, 4), seeded(5), (1, 0, 0, 2)

    def call(b, x, layout):
        weights = stored(w, layout, (1, 2, 3, 0))
        return b.deconvolution(
            x, 5, (3, 4), stride=(2, 3), pad=pads, weights=weights, bias=bias, layout=layout
        )

    def oracle(x):
        return ort("ConvTranspose", x, w, bias, strides=[2, 3], pads=pads)

    return in_both_layouts("Deconvolution", "strided", [MAP], call, oracle)


MEAN, GAMMA, BETA = seeded(3, 3)
VARIANCE = F([0.5, 2, 0.01])
STATISTICS = {"mean": MEAN, "variance": VARIANCE, "weights": GAMMA, "bias": BETA}


def normalized(x):
    return ort("BatchNormalization", x, GAMMA, BETA, MEAN, VARIANCE)


def fused(row, groups):
    w = seeded(3, 3 // groups, 3, 3)

    def call(b, x):
        y = b.convolution(x, 3, 3, groups=groups, weights=w)
        return b.batch_normalization(y, **STATISTICS, activation="relu6")

    return Case(
        row,
        "relu6",
        [MAP],
        call,
        lambda x: ort("Clip", normalized(ort("Conv", x, w, group=groups)), F(0), F(6)),
    )


DENSE, DENSE_BIAS = seeded(11, 105, scale=0.1), seeded(11)

PRODUCTS = [
    *convolution(
        "awkward",
        (2, 3, 8, 7),
        45,
        (3, 2),
        {"strides": [2, 1], "dilations": [1, 2], "pads": [2, 0, 1, 3]},
        stride=(2, 1),
        dilation=(1, 2),
        pad=(2, 0, 1, 3),
    ),
    *convolution("groups", WIDE, 6, (2, 2), {"auto_pad": "SAME_UPPER"}, groups=3, pad="same"),
    *convolution("point", (1, 45, 1, 1), 3, (1, 1), {}, method="gemm"),
    *convolution("hinted", MAP, 5, (3, 3), {"pads": [1] * 4}, pad=1, method="winograd", fast_math=True),
    *depthwise("multiplier", MAP, 2, {"dilations": [2, 2], "pads": [1, 2, 1, 2]}, dilation=2, pad=(1, 2)),
    *depthwise("strided", WIDE, 1, {"strides": [2, 2], "pads": [1] * 4}, stride=2, pad=1),
    *deconvolution(),
    fused("FusedConvolutionBatchNormalization", 1),
    fused("FusedDepthwiseConvolutionBatchNormalization", 3),
    Case(
        "FullyConnected",
        "flattening",
        [MAP],
        lambda b, x: b.fully_connected(x, 11, weights=DENSE, bias=DENSE_BIAS),
        lambda x: ort("Gemm", ort("Flatten", x), DENSE, DENSE_BIAS, transB=1),
    ),
    Case(
        "FullyConnected",
        "weights-from-a-node",
        [(2, 3, 5), (5, 7)],
        lambda b, x, w: b.fully_connected(x, 7, weights=w, transpose_weights=False, flatten=False),
        lambda x, w: ort("MatMul", x, w),
    ),
    Case(
        "MatMul",
        "broadcast",
        [(2, 3, 5), (5, 7)],
        lambda b, x, y: b.matmul(x, y),
        lambda x, y: ort("MatMul", x, y),
    ),
]

ACTIVATIONS = {
    ("sigmoid",): lambda x: ort("Sigmoid", x),
    ("tanh",): lambda x: ort("Tanh", x),
    ("tanh", 1.5, 0.25): lambda x: 1.5 * ort("Tanh", x / 4),
    ("relu",): lambda x: ort("Relu", x),
    ("relu6",): lambda x: ort("Clip", x, F(0), F(6)),
    ("bounded_relu", 2): lambda x: ort("Clip", x, F(0), F(2)),
    ("bounded_relu", 1, -0.5): lambda x: ort("Clip", x, F(-0.5), F(1)),
    ("leaky_relu", 0.2): lambda x: ort("LeakyRelu", x, alpha=0.2),
    ("softplus",): lambda x: ort("Softplus", x),
    ("elu", 0.7): lambda x: ort("Elu", x, alpha=0.7),
    ("abs",): lambda x: ort("Abs", x),
    ("square",): lambda x: ort("Mul", x, x),
    ("sqrt",): lambda x: ort("Sqrt", x),
    ("linear", 3, -2): lambda x: 3 * x - 2,
    ("identity",): lambda x: ort("Identity", x),
    ("hard_swish",): lambda x: ort("HardSwish", x),
    ("swish", 1.7): lambda x: x * ort("Sigmoid", 1.7 * x),
    ("gelu",): lambda x: ort("Gelu", x),
}
BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
UNARY = {"exp": "Exp", "log": "Log", "abs": "Abs", "neg": "Neg", "sqrt": "Sqrt"}
COMPARISONS = {"==": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
SMALL_INTEGERS = [Draw(shape, values=lambda rng, shape: rng.integers(0, 3, shape)) for shape in (MAP, (5, 1))]


def joined(b, tensors):
    """Results as one output, which a device can compute with few kernels."""
    return b.stack(list(tensors), 0)


def per_channel(values):
    return values.reshape(3, 1, 1)


def saturated(x, y):
    wide = [each.astype(np.int64) for each in (x, y)]
    limits = np.iinfo(x.dtype)
    return [ort(op, *wide).clip(limits.min, limits.max).astype(x.dtype) for op in ("Add", "Sub", "Mul")]


def yolo(x):
    before, size, after = ort("Split", x, [3, 2, 40], axis=1, outputs=3)
    return ort("Concat", ort("Sigmoid", before), size, ort("Sigmoid", after), axis=1)


ELEMENTWISE = [
    Case(
        "Activation",
        "all",
        [uniform(MAP, -8, 8)],
        lambda b, x: joined(b, (b.activation(x, *function) for function in ACTIVATIONS)),
        lambda x: np.stack([oracle(x) for oracle in ACTIVATIONS.values()]),
    ),
    *in_both_layouts(
        "PRelu",
        "channels",
        [MAP],
        lambda b, x, layout: b.prelu(x, GAMMA, layout=layout),
        lambda x: ort("PRelu", x, per_channel(GAMMA)),
    ),
    Case(
        "PRelu",
        "tensor",
        [MAP, (5, 1)],
        lambda b, x, slope: b.prelu(x, slope),
        lambda x, slope: ort("PRelu", x, slope),
    ),
    Case(
        "Eltwise",
        "broadcast",
        [(2, 3, 1, 7), (5, 1)],
        lambda b, x, y: joined(b, (getattr(b, name)(x, y) for name in BINARY)),
        lambda x, y: np.stack([ort(op, x, y) for op in BINARY.values()]),
    ),
    Case(
        "Eltwise",
        "number-first",
        [MAP],
        lambda b, x: b.subtract(1, x, activation="relu"),
        lambda x: ort("Relu", 1 - x),
    ),
    Case(
        "Eltwise",
        "wrap",
        [Draw(MAP, "int16")] * 2,
        lambda b, x, y: [b.add(x, y), b.multiply(x, y)],
        lambda x, y: [ort(op, x.astype("i4"), y.astype("i4")).astype("i2") for op in ("Add", "Mul")],
    ),
    *(
        Case(
            "Eltwise",
            f"saturate-{dtype}",
            [Draw(MAP, dtype)] * 2,
            lambda b, x, y: [call(x, y, overflow="saturate") for call in (b.add, b.subtract, b.multiply)],
            saturated,
        )
        for dtype in ("uint8", "int32")
    ),
    Case(
        "UnaryEltwise",
        "all",
        [uniform(MAP, 0.1, 4)],
        lambda b, x: joined(b, (b.unary(x, name) for name in (*UNARY, "rsqrt"))),
        lambda x: np.stack([*(ort(op, x) for op in UNARY.values()), ort("Reciprocal", ort("Sqrt", x))]),
    ),
    Case("Floor", "plain", [MAP], lambda b, x: b.unary(x, "floor"), lambda x: ort("Floor", x)),
    Case(
        "Comparison",
        "all",
        SMALL_INTEGERS,
        lambda b, x, y: joined(b, (b.compare(x, sign, y) for sign in (*COMPARISONS, "!="))),
        lambda x, y: np.stack(
            [*(ort(op, x, y) for op in COMPARISONS.values()), ort("Not", ort("Equal", x, y))]
        ),
    ),
    *in_both_layouts(
        "Scale",
        "channels",
        [MAP],
        lambda b, x, layout: b.scale(x, weights=GAMMA, bias=BETA, layout=layout),
        lambda x: ort("Add", ort("Mul", x, per_channel(GAMMA)), per_channel(BETA)),
    ),
    *in_both_layouts(
        "NormalizePlanarYUV",
        "channels",
        [MAP],
        lambda b, x, layout: b.normalize_planar_yuv(x, mean=MEAN, std=GAMMA, layout=layout),
        lambda x: ort("Div", ort("Sub", x, per_channel(MEAN)), per_channel(GAMMA)),
    ),
    *in_both_layouts("YOLO", "logistic", [WIDE], lambda b, x, layout: b.yolo(x, layout=layout), yolo),
    Case(
        "ConvertFp32ToFp16",
        "plain",
        [MAP],
        lambda b, x: b.cast(x, "float16"),
        lambda x: ort("Cast", x, to=10),
    ),
    Case(
        "ConvertFp16ToFp32",
        "plain",
        [Draw(MAP, "float16")],
        lambda b, x: b.cast(x, "float32"),
        lambda x: ort("Cast", x, to=1),
    ),
]


def lrn(variant, shape, oracle, **keywords):
    keywords = {"alpha": 0.3, "beta": 0.6, **keywords}
    return layer("Normalization", variant, shape, "local_response_normalization", [3], keywords, oracle)


def onnx_lrn(x, alpha=0.3, bias=1.0):
    return ort("LRN", x, size=3, alpha=alpha, beta=0.6, bias=bias)


def pool(function, op, variant, keywords, **onnx):
    def oracle(x):
        return ort(op, x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 0, 1], **onnx)

    keywords = {"stride": (2, 3), "pad": (1, 1, 0, 1), **keywords}
    return layer("Pooling", f"{function}-{variant}", MAP, "pooling", [function, (3, 2)], keywords, oracle)


WITHIN_CHANNEL = "lrn_param { local_size: 3 alpha: 0.3 beta: 0.6 norm_region: WITHIN_CHANNEL }"
REDUCTIONS = {
    "sum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "sum_square": "SumSquare",
    "min": "Min",
    "max": "Max",
}

STATISTICS_CASES = [
    *layer("BatchNormalization", "full", MAP, "batch_normalization", [], STATISTICS, normalized),
    Case(
        "BatchNormalization",
        "bare",
        [(4, 3)],
        lambda b, x: b.batch_normalization(
            x, mean=MEAN, variance=VARIANCE, weights=False, bias=False, epsilon=0.1
        ),
        lambda x: ort("BatchNormalization", x, np.ones(3, F), np.zeros(3, F), MEAN, VARIANCE, epsilon=0.1),
    ),
    *layer(
        "InstanceNormalization",
        "scalar-and-vector",
        MAP,
        "instance_normalization",
        [],
        {"weights": 1.5, "bias": BETA},
        lambda x: ort("InstanceNormalization", x, np.full(3, 1.5, F), BETA),
    ),
    Case(
        "LayerNormalization",
        "last-axis",
        [(2, 5, 3)],
        lambda b, x: b.layer_normalization(x, weights=GAMMA, bias=BETA),
        lambda x: ort("LayerNormalization", x, GAMMA, BETA),
    ),
    *layer(
        "L2Normalize", "channels", WIDE, "l2_normalize", [], {}, lambda x: ort("LpNormalization", x, axis=1)
    ),
    Case(
        "L2Normalize",
        "epsilon",
        [Draw((1, 2), values=lambda _, shape: np.full(shape, 1e-8))],
        lambda b, x: b.l2_normalize(x, -1),
        lambda x: np.full((1, 2), 0.01, F),  # Arm NN's answer
    ),
    *lrn("scaled", WIDE, lambda x: onnx_lrn(x, bias=2.0), kappa=2),
    *lrn("unscaled", MAP, lambda x: onnx_lrn(x, alpha=0.9), scaled=False),
    *lrn("row", MAP, lambda x: onnx_lrn(x.swapaxes(1, 3)).swapaxes(1, 3), region="row"),
    *lrn("square", MAP, lambda x: caffe_layer("LRN", WITHIN_CHANNEL, x), region="square"),
    *pool("max", "MaxPool", "ceil", {"ceil": True}, ceil_mode=1),
    *pool("average", "AveragePool", "ceil", {"ceil": True}, ceil_mode=1),
    *pool("average", "AveragePool", "padding", {"count_padding": True}, count_include_pad=1),
    *layer(
        "Pooling", "l2", MAP, "pooling", ["l2", 2], {}, lambda x: ort("LpPool", x, kernel_shape=[2, 2]) / 2
    ),
    *layer("Pooling", "global", WIDE, "pooling", ["average"], {}, lambda x: ort("GlobalAveragePool", x)),
    Case(
        "Softmax",
        "beta",
        [WIDE],
        lambda b, x: b.softmax(x, 1, beta=0.5),
        lambda x: ort("Softmax", x / 2, axis=1),
    ),
    Case("Softmax", "innermost", [MAP], lambda b, x: b.softmax(x), lambda x: ort("Softmax", x)),
    Case(
        "Reduction",
        "all",
        [MAP],
        lambda b, x: [b.reduce(x, name, -2, keep_dims=True) for name in REDUCTIONS],
        lambda x: [ort(f"Reduce{op}", x, [2]) for op in REDUCTIONS.values()],
    ),
    Case(
        "Reduction",
        "int32",
        [Draw(MAP, "int32", values=lambda rng, shape: rng.integers(-99, 99, shape))],
        lambda b, x: [b.reduce(x, name, 1) for name in ("sum", "mean")],
        lambda x: [ort(op, x, [1], keepdims=0) for op in ("ReduceSum", "ReduceMean")],
    ),
    Case(
        "Mean",
        "axes",
        [MAP],
        lambda b, x: [b.reduce(x, "mean", (0, 2)), b.reduce(x, "mean", ())],
        lambda x: [ort("ReduceMean", x, [0, 2], keepdims=0), ort("ReduceMean", x, keepdims=0)],
    ),
    Case(
        "ArgMinMax",
        "ties",
        SMALL_INTEGERS[:1],
        lambda b, x: [b.argmax(x, -1), b.argmin(x, 1, keep_dims=True)],
        lambda x: [ort("ArgMax", x, axis=3, keepdims=0), ort("ArgMin", x, axis=1)],
    ),
]
