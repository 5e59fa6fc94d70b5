"""The calls that docs/builder.md gives for Arm NN's conventions, against Arm NN's reference backend.

Needs Debian's python3-pyarmnn and libarmnn-cpuref-backend22.
"""

import sys
from unittest import mock

import numpy as np
import pytest

from tests.graph.builder.case import Case, evaluate, seeded
from tests.graph.builder.recurrent_cases import BATCH, CELLS, EVERYTHING, INPUTS, lstm_weights

with mock.patch.object(sys, "path", [*sys.path, "/usr/lib/python3/dist-packages"]):
    arm = pytest.importorskip("pyarmnn", exc_type=ImportError)

MAP = (2, 3, 5, 7)


def info(shape):
    return arm.TensorInfo(arm.TensorShape(tuple(shape)), arm.DataType_Float32)


def const(values):
    return arm.ConstTensor(info(values.shape), np.ascontiguousarray(values))


def described(kind, **fields):
    descriptor = getattr(arm, f"{kind}Descriptor")()
    for name, value in fields.items():
        assert hasattr(descriptor, f"m_{name}")
        setattr(descriptor, f"m_{name}", value)
    return descriptor


def run_layer(kind, arguments, inputs, shapes):
    network = arm.INetwork()
    layer = getattr(network, f"Add{kind}Layer")(*arguments)
    for index, x in enumerate(inputs):
        source = network.AddInputLayer(index).GetOutputSlot(0)
        source.Connect(layer.GetInputSlot(index))
        source.SetTensorInfo(info(x.shape))
    for index, shape in enumerate(shapes):
        layer.GetOutputSlot(index).Connect(network.AddOutputLayer(index).GetInputSlot(0))
        layer.GetOutputSlot(index).SetTensorInfo(info(shape))
    runtime = arm.IRuntime(arm.CreationOptions())
    optimized, _ = arm.Optimize(
        network, [arm.BackendId("CpuRef")], runtime.GetDeviceSpec(), arm.OptimizerOptions()
    )
    identifier, _ = runtime.LoadNetwork(optimized)
    outputs = arm.make_output_tensors([(index, info(shape)) for index, shape in enumerate(shapes)])
    runtime.EnqueueWorkload(identifier, [(index, const(x)) for index, x in enumerate(inputs)], outputs)
    return [
        np.array(y).reshape(shape)
        for y, shape in zip(arm.workload_tensors_to_ndarray(outputs), shapes, strict=True)
    ]


def single(kind, variant, call, shape, *constants, source=MAP, **fields):
    def oracle(x):
        return run_layer(kind, [described(kind, **fields), *map(const, constants)], [x], [shape])

    return Case(kind, variant, [source], call, oracle)


def lstm(variant, code, **options):
    weights, outputs = lstm_weights(**options), options.get("projection", CELLS)

    def oracle(*arrays):
        flags = {
            "Cifg": "cifg",
            "Peephole": "peephole",
            "LayerNorm": "layer_norm",
            "Projection": "projection",
        }
        descriptor = described(
            "Lstm",
            ActivationFunc=code,
            ClippingThresCell=options.get("cell_clip", 0.0),
            ClippingThresProj=options.get("projection_clip", 0.0),
            **{f"{flag}Enabled": bool(options.get(ours)) for flag, ours in flags.items()},
        )
        parameters, tensors = arm.LstmInputParams(), {name: const(each) for name, each in weights.items()}
        for name, tensor in tensors.items():
            field = name.title().replace("_", "").replace("Norm", "LayerNorm")
            if name in ("input_bias", "forget_bias", "output_bias"):
                field = field.replace("Bias", "GateBias")
            setattr(parameters, f"m_{field}{'' if 'bias' in name else 'Weights'}", tensor)
        shapes = [
            (BATCH, size) for size in (CELLS * (3 if options.get("cifg") else 4), outputs, CELLS, outputs)
        ]
        return run_layer("Lstm", [descriptor, parameters], arrays, shapes)[1:3]

    def call(b, x, *state):
        return b.lstm(x, CELLS, state=state, weights=weights, **options)[:2]

    return Case("Lstm", variant, [(BATCH, size) for size in (INPUTS, outputs, CELLS)], call, oracle)


def lrn(region, channels):
    return single(
        "Normalization",
        region,
        lambda b, x: b.local_response_normalization(
            x, 3, region=region, alpha=0.3, beta=0.6, kappa=2, scaled=False
        ),
        MAP,
        NormChannelType=channels,
        NormSize=3,
        Alpha=0.3,
        Beta=0.6,
        K=2.0,
    )


def pooling(function, ceil, counted):
    return single(
        "Pooling2d",
        f"{function}-{ceil}-{counted}",
        lambda b, x: b.pooling(x, function, 3, stride=(3, 4), pad=1, ceil=ceil, count_padding=counted),
        (2, 3, 2, 3 if ceil else 2),
        source=(2, 3, 5, 8),
        PoolType=getattr(arm, f"PoolingAlgorithm_{function.title()}"),
        PaddingMethod=arm.PaddingMethod_IgnoreValue if counted else arm.PaddingMethod_Exclude,
        OutputShapeRounding=arm.OutputShapeRounding_Ceiling if ceil else arm.OutputShapeRounding_Floor,
        **dict.fromkeys(("PadLeft", "PadRight", "PadTop", "PadBottom"), 1),
        PoolWidth=3,
        PoolHeight=3,
        StrideY=3,
        StrideX=4,
    )


def activation(name, ours, a, b):
    function = getattr(arm, f"ActivationFunction_{name}")
    return single(
        "Activation",
        name,
        lambda builder, x: builder.activation(x, ours, a, b),
        MAP,
        Function=function,
        A=a,
        B=b,
    )


PADS = {"PadLeft": 1, "PadRight": 2, "PadTop": 0, "PadBottom": 1, "StrideX": 2, "StrideY": 1}
OURS = {"pad": (0, 1, 1, 2), "stride": (1, 2)}
FILTERS, BY_MULTIPLIER, DENSE = seeded(4, 3, 3, 2), seeded(2, 3, 3, 2), seeded(105, 4)
MEAN, GAMMA, BETA = seeded(3, 3)
VARIANCE = np.float32([0.5, 2, 1e-4])
DESTINATIONS = (0, 3, 1, 2)

CASES = [
    single(
        "Convolution2d",
        "pads",
        lambda b, x: b.convolution(x, 4, (3, 2), weights=FILTERS, **OURS),
        (2, 4, 4, 5),
        FILTERS,
        **PADS,
    ),
    single(
        "DepthwiseConvolution2d",
        "weights",
        lambda b, x: b.depthwise_convolution(
            x, (3, 2), multiplier=2, weights=BY_MULTIPLIER.swapaxes(0, 1).reshape(-1, 1, 3, 2), **OURS
        ),
        (2, 6, 4, 5),
        BY_MULTIPLIER,
        **PADS,
    ),
    single(
        "TransposeConvolution2d",
        "weights",
        lambda b, x: b.deconvolution(x, 4, (3, 2), weights=FILTERS.swapaxes(0, 1), **OURS),
        (1, 4, 6, 11),
        FILTERS,
        source=(1, 3, 5, 7),  # with more images, Arm NN 20.08 infers a wrong depth
        **PADS,
    ),
    single(
        "FullyConnected",
        "weights",
        lambda b, x: b.fully_connected(x, 4, weights=DENSE, transpose_weights=False),
        (2, 4),
        DENSE,
    ),
    activation("TanH", "tanh", 1.5, 0.25),
    activation("BoundedReLu", "bounded_relu", 1.0, -0.5),
    activation("Linear", "linear", 3.0, -2.0),
    single(
        "BatchNormalization",
        "epsilon",
        lambda b, x: b.batch_normalization(
            x, mean=MEAN, variance=VARIANCE, weights=GAMMA, bias=BETA, epsilon=1e-4
        ),
        MAP,
        *(MEAN, VARIANCE, BETA, GAMMA),
    ),
    single(
        "InstanceNormalization",
        "scalars",
        lambda b, x: b.instance_normalization(x, weights=1.5, bias=-2, epsilon=1e-12),
        MAP,
        Gamma=1.5,
        Beta=-2.0,
    ),
    single("L2Normalization", "epsilon", lambda b, x: b.l2_normalize(x, epsilon=9), MAP, Eps=9.0),
    lrn("channels", arm.NormalizationAlgorithmChannel_Across),
    lrn("square", arm.NormalizationAlgorithmChannel_Within),
    *(
        pooling(function, ceil, counted)
        for function in ("average", "l2")
        for ceil in (False, True)
        for counted in (False, True)
    ),
    pooling("max", True, False),
    single("Softmax", "beta", lambda b, x: b.softmax(x, 1, beta=0.5), MAP, Beta=0.5, Axis=1),
    single(
        "Permute",
        "destinations",
        lambda b, x: b.permute(x, np.argsort(DESTINATIONS)),
        (2, 5, 7, 3),
        DimMappings=arm.PermutationVector(DESTINATIONS),
    ),
    *(
        single(
            "Resize",
            mode,
            lambda b, x, mode=mode: b.resize(
                x, (8, 3), mode=mode, coordinates="asymmetric", rounding="floor"
            ),
            (2, 3, 8, 3),
            Method=method,
            TargetHeight=8,
            TargetWidth=3,
        )
        for mode, method in (
            ("linear", arm.ResizeMethod_Bilinear),
            ("nearest", arm.ResizeMethod_NearestNeighbor),
        )
    ),
    lstm("defaults", 1, cifg=True, function="relu"),
    lstm("relu6", 3, function="relu6", peephole=True),
    lstm("everything", 4, **EVERYTHING, cell_clip=0.4, projection_clip=0.6),
    lstm("sigmoid", 6, cifg=True, peephole=True, projection=7, projection_bias=True, function="sigmoid"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_documented_call_gives_arm_nns_result(case):
    arrays = case.feed().values()
    case.check(evaluate(case.graph(), *arrays), case.oracle(*arrays))
