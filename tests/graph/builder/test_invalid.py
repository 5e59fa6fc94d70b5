"""An invalid graph fails when it is built, with the node, what was expected and what was found."""

import inspect
import math
import re

import numpy as np
import pytest

from headrace import GraphBuilder, ModelError, Quantization
from tests.graph.builder.case import evaluate
from tests.graph.builder.test_layers import CASES

MAP = (1, 3, 5, 7)
Q = Quantization(0.1)
SSD = {"classes": 2, "keep_top_k": 5, "nms_threshold": 0.5}
POST = {"classes": 2, "max_detections": 3, "score_threshold": 0, "iou_threshold": 0.5}

# The method, its inputs' shapes, further arguments and keywords, then what is expected and what is found.
INVALID = [
    ("convolution", [(3, 5, 7)], [4, 3], {}, "four axes NCHW", "float32[3, 5, 7]"),
    ("convolution", [MAP], [4, 6], {}, "a padded input of at least [6, 6]", "[5, 7]"),
    ("convolution", [MAP], [4, 3], {"groups": 2}, "groups that divide 3 channels", "2"),
    ("convolution", [MAP], [4, 3], {"pad": (1, 2, 3)}, "(top, left, bottom, right)", "(1, 2, 3)"),
    ("convolution", [MAP], [4, 3], {"method": "fft"}, "winograd", "'fft'"),
    ("convolution", [MAP], [4, 3], {"padding": 1}, "keywords that this layer has", "padding"),
    ("convolution", [MAP], [4, 3], {"layout": "CHWN"}, "NCHW, NHWC", "'CHWN'"),
    ("convolution", [MAP], [4, 3], {"shape": (1, 4, 5, 7)}, "output shape [1, 4, 5, 7]", "[1, 4, 3, 5]"),
    ("convolution", [MAP], [4, 3], {"quantization": Q}, "a dtype", "none"),
    ("convolution", [MAP], [4, 1], {"weights": np.ones((4, 3, 1, 1), "i1")}, "weights_quantization", "none"),
    ("depthwise_convolution", [MAP], [3], {"multiplier": 0}, "at least one output feature", "0"),
    ("deconvolution", [MAP], [4, 2], {"pad": 3}, "pads that leave some of 6 outputs", "before=(3, 3)"),
    ("fully_connected", [(2, 5)], [4], {"weights": np.ones((5, 4))}, "of shape [4, 5]", "[5, 4]"),
    ("matmul", [(2, 5), (4, 6)], [], {}, "as many columns", "float32[2, 5], float32[4, 6]"),
    ("activation", [MAP], ["selu"], {}, "one of the activations", "'selu'"),
    ("activation", [MAP], ["relu", 1], {}, "at most 0 parameters", "[1]"),
    ("prelu", [MAP], [np.ones(4)], {}, "one value per index of axis 1", "float32[4]"),
    ("prelu", [(3, 1), (3, 4)], [], {}, "slopes that broadcast to [3, 1]", "float32[3, 4]"),
    ("add", [MAP, (5,)], [], {}, "shapes that broadcast", "[1, 3, 5, 7] and [5]"),
    ("unary", [MAP], ["cube"], {}, "rsqrt", "'cube'"),
    ("scale", [MAP], [], {"weights": np.ones(7)}, "'bad.weight' of shape [3]", "[7]"),
    ("yolo", [MAP], [], {}, "objectness", "float32[1, 3, 5, 7]"),
    ("quantize", [MAP], [Quantization(1, 300)], {}, "a zero point that fits uint8", "300"),
    ("dequantize", [MAP], [], {}, "a quantised tensor", "float32[1, 3, 5, 7]"),
    ("cast", [MAP], ["float17"], {}, "a NumPy dtype", "'float17'"),
    ("batch_normalization", [(3,)], [], {}, "batch and channel axes", "float32[3]"),
    ("instance_normalization", [MAP], [], {"epsilon": -1}, "epsilon as a finite number of 0 or more", "-1"),
    ("l2_normalize", [MAP], [4], {}, "an axis from -4 to 3", "4"),
    ("local_response_normalization", [MAP], [4], {}, "an odd window size", "4"),
    ("pooling", [MAP], ["max", 2], {"stride": 0}, "a positive size, stride", "strides=(0, 0)"),
    ("pooling", [MAP], ["max", 2], {"pad": 2}, "pads smaller than the kernel [2, 2]", "2"),
    ("softmax", [MAP], [1.5], {}, "axis as a 32-bit integer", "1.5"),
    ("reduce", [MAP], ["sum", (1, -3)], {}, "distinct axes", "[1, -3]"),
    ("argmax", [MAP], [-5], {}, "an axis from -4 to 3", "-5"),
    ("split", [MAP], [2, 1], {}, "a divisor of 3", "2"),
    ("slice", [(4, 4)], [(2, 0), (3, 4)], {}, "a block inside float32[4, 4]", "begin [2, 0] and size [3, 4]"),
    ("strided_slice", [(4,)], [[0], [4], [0]], {}, "steps other than 0", "0"),
    ("pad", [MAP], [[(1, 1)]], {}, "two pads for each axis", "[[1], [1]]"),
    ("permute", [MAP], [(0, 1, 2)], {}, "an order of the axes", "[0, 1, 2]"),
    ("reshape", [MAP], [(2, -1)], {}, "the 105 elements", "[2, -1]"),
    ("channel_shuffle", [MAP], [2], {}, "groups that divide 3", "2"),
    ("depth_to_space", [MAP], [2], {}, "blocks of 2 by 2", "float32[1, 3, 5, 7]"),
    ("reorg", [MAP], [2], {}, "that 2 divides", "float32[1, 3, 5, 7]"),
    ("space_to_batch", [MAP], [2], {"pad": (1, 0, 0, 0)}, "a padded size that [2, 2] divides", "[6, 7]"),
    ("batch_to_space", [(6, 1, 2, 2)], [2], {}, "a batch that 4 divides", "float32[6, 1, 2, 2]"),
    ("batch_to_space", [(4, 1, 2, 2)], [2], {"crop": 3}, "crops inside float32[1, 1, 4, 4]", "-3"),
    ("resize", [MAP], [4], {"scale": 2}, "either a size or a scale", "4 and 2"),
    ("roi_align", [MAP, (2, 4)], [2], {}, "boxes [R, 5]", "float32[2, 4]"),
    ("prior_box", [MAP], [300, [30]], {"max_sizes": [20]}, "a larger one", "[20]"),
    ("detection_output", [(1, 8), (1, 6), (2, 8)], [], SSD, "scores [N, 4]", "float32[1, 6]"),
    ("detection_post_process", [(1, 9, 4), (1, 9, 5)], [], POST, "scores [1, 9, 2 or 3]", "float32[1, 9, 5]"),
    ("bounding_box_transform", [(9, 4), (9, 6)], [100], {}, "deltas [9, 4 * classes]", "float32[9, 6]"),
    (
        "generate_proposals",
        [MAP, MAP],
        [],
        {"image_size": 80, "spatial_scale": 1},
        "four deltas",
        "[1, 3, 5, 7]",
    ),
    ("lstm", [MAP], [4], {}, "an input [batch, inputs]", "float32[1, 3, 5, 7]"),
    (
        "lstm",
        [(1, 3)],
        [4],
        {"weights": {"cell_to_input": 1}},
        "weights that these options use",
        "cell_to_input",
    ),
    ("quantized_lstm", [(1, 3)], [4, Q], {}, "input_to_input as uint8", "[4, 3]"),
    ("print", [MAP], [], {"format": "{value}"}, "{name} and {values}", "'{value}'"),
    ("dummy", [MAP], [(2**20, 2**20)], {}, "at most 2147483647 elements", "[1048576, 1048576]"),
]


def ones(_, shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(("method", "shapes", "arguments", "keywords", "expected", "found"), INVALID)
def test_the_error_names_the_node_the_expected_and_the_found(
    method, shapes, arguments, keywords, expected, found
):
    builder = GraphBuilder(ones)
    inputs = [builder.input(str(index), shape) for index, shape in enumerate(shapes)]
    pattern = f"^Node 'bad'.*: expected .*{re.escape(expected)}.*, found .*{re.escape(found)}"
    with pytest.raises(ModelError, match=pattern):
        getattr(builder, method)(*inputs, *arguments, **keywords, name="bad")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.build(), "no outputs"),
        (lambda b, x: b.input("x", (1,)), "Two inputs are named 'x'"),
        (lambda b, x: b.input("y", (None, 3)), r"Input 'y': expected .* found \(None, 3\)"),
        (lambda b, x: b.input("y", (3,), "float17"), "Input 'y': expected dtype as a NumPy dtype"),
        (lambda b, x: b.input("y", (3,), quantization=Q), "Input 'y': expected integers"),
        (lambda b, x: b.output("y", x, shape=(3,)), r"Output 'y': .*declared shape \[3\], found \[2\]"),
        (lambda b, x: [b.output("y", x), b.output("y", x)], "Output 'y': .*no other output"),
        (lambda b, x: b.output("y", b.split(x, 2, 0)), "Output 'y': expected .*found"),
        (lambda b, x: b.softmax(np.ones(3)), r"Node 'softmax_1' \(softmax\): expected x as a tensor.*array"),
        (lambda b, x: b.softmax(GraphBuilder().input("z", (2,))), "Node 'softmax_1'.*this builder.*'z'"),
        (lambda b, x: b.concatenate([x, b.input("y", (2, 2))], 0), r"float32\[2\], float32\[2, 2\]"),
        (lambda b, x: b.add(b.cast(x, "uint8"), 0.5), "values that uint8 can hold, found 0.5"),
        (lambda b, x: b.carry(x, b.cast(x, "int32")), "State 'x': expected a value of the same type"),
        (lambda b, x: b.carry(b.softmax(x), x), "expected an input of this graph"),
    ],
)
def test_mistakes_in_wiring_are_named(mistake, message):
    builder = GraphBuilder()
    with pytest.raises(ModelError, match=message):
        mistake(builder, builder.input("x", (2,)))


ODD_VALUES = [
    0,
    -1,
    1,
    2,
    3,
    -7,
    2**31 - 1,
    2**40,
    0.5,
    math.nan,
    math.inf,
    None,
    "same",
    (),
    (0, 0),
    (2, -1),
    [[1]],
    True,
]
ODD_SHAPES = [(), (1,), (4, 5), (1, 2, 4), (1, 1, 1, 1), (2, 4, 3, 3), (1, 2, 1, 2, 3)]


class Saboteur:
    """Stands in for a builder, and replaces one argument of each layer with an odd one."""

    def __init__(self, builder, rng):
        self.builder, self.rng = builder, rng

    def __getattr__(self, name):
        method = getattr(self.builder, name)

        def call(*arguments, **keywords):
            bound = inspect.signature(method).bind(*arguments, **keywords)
            bound.apply_defaults()
            key = self.pick([key for key in bound.arguments if key not in ("options", "parameters")])
            odd = self.pick(ODD_VALUES)
            if self.rng.random() < (0.9 if hasattr(bound.arguments[key], "rank") else 0.1):
                dtype = self.pick(["float32", "float32", "float16", "int32", "bool", "uint8"])
                steps = Q if dtype == "uint8" else None
                odd = self.builder.input(
                    str(self.rng.random()), self.pick(ODD_SHAPES), dtype, quantization=steps
                )
            bound.arguments[key] = odd
            return method(*bound.args, **bound.kwargs)

        return method if name in ("input", "output", "constant") else call

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]


@pytest.mark.parametrize("rounds", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_odd_arguments_give_a_model_error_or_a_graph_that_runs(rounds):
    outcomes = {"refused": 0, "ran": 0}
    for number, case in enumerate(CASES):
        for seed in range(rounds):
            builder = GraphBuilder(ones)
            try:
                case.add_to(Saboteur(builder, np.random.default_rng([number, seed])))
                graph = builder.build()
            except ModelError as error:
                assert re.match(r"(Node|Input|Output) '.*: expected .*, found", str(error), re.DOTALL)
                outcomes["refused"] += 1
                continue
            results = evaluate(graph, *(np.ones(x.shape, x.dtype) for x in graph.inputs))
            assert [y.shape for y in results] == [y.shape for y in graph.outputs.values()]
            outcomes["ran"] += 1
    assert min(outcomes.values()) > len(CASES)
