"""Seeded examples by family. They cover what ONNX's own cases do not: old opsets, and attributes combined."""

import itertools

import numpy as np

from tests.graph.importers.onnx.models import Fixed, fixed, floats, one_node, parsed, weights, with_feeds

COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _some(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def resize(rng):
    modes = [{"mode": "nearest", "nearest_mode": each} for each in ROUNDINGS] + [
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ]
    for mode, coordinates in itertools.product(modes, COORDINATES):
        how = {**mode, "coordinate_transformation_mode": coordinates}
        for scales in ([2, 2], [0.6, 1.75], [3, 0.5]):
            yield one_node("Resize", floats(rng, 1, 3, 5, 8), None, fixed([1, 1, *scales], "f4"), **how)
        for _ in range(3):
            x = floats(rng, 2, 3, *_some(rng, 1, 9, 2))
            yield one_node("Resize", x, None, None, fixed([2, 3, *_some(rng, 2, 13, 2)]), **how)


def resize_ties(rng):
    """Sizes at which an output lies halfway between two pixels, or on one, but for rounding."""
    for rounding, coordinates in itertools.product(ROUNDINGS, COORDINATES):
        how = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
        for old, new in (([7, 3], [8, 11]), ([14, 2], [9, 41]), ([26, 14], [22, 46])):
            yield one_node("Resize", floats(rng, *old), None, None, fixed(new), **how)


def resize_options(rng):
    x = floats(rng, 1, 3, 9, 12)
    for mode in ("nearest", "linear", "cubic"):
        crop = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize"}
        for region in ([0.1, 0.2, 0.8, 0.7], [-0.2, 0.3, 1.3, 0.9]):
            roi = fixed([0, 0, *region[:2], 1, 1, *region[2:]], "f4")
            yield one_node("Resize", x, roi, None, fixed([1, 3, 6, 5]), extrapolation_value=7.0, **crop)
        for policy in ("not_larger", "not_smaller"):
            how = {"mode": mode, "axes": [2, 3], "keep_aspect_ratio_policy": policy}
            yield one_node("Resize", x, None, None, fixed([6, 17]), **how)
    for mode, size in itertools.product(("linear", "cubic"), ([4, 5], [3, 20])):
        how = {"mode": mode, "antialias": 1, "exclude_outside": 1}
        yield one_node("Resize", x, None, None, fixed([1, 3, *size]), **how)
    yield one_node("Resize", floats(rng, 1, 5, 4, 3), None, fixed([1, 2, 2.5, 1], "f4"), mode="linear")
    yield one_node("Resize", floats(rng, 1, 2, 3, 4, 5), None, fixed([1, 1, 2, 2, 2], "f4"), mode="linear")
    yield one_node("Resize", rng.integers(0, 255, (1, 3, 4, 4), np.uint8), None, fixed([1, 1, 2, 3], "f4"))
    for mode in ("nearest", "linear"):
        yield one_node("Upsample", x, fixed([1, 1, 2, 1.5], "f4"), mode=mode, opset=9)
        for scales in ([2, 1.5], [0.6, 0.7]):
            yield one_node("Resize", x, fixed([1, 1, *scales], "f4"), mode=mode, opset=10)
    for coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
        how = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor", "opset": 11}
        yield one_node("Resize", x, fixed([], "f4"), fixed([], "f4"), fixed([1, 3, 14, 7]), **how)


def _window(rng, rank, dilated):
    size = _some(rng, 1, 3, rank)
    window = {"kernel_shape": size, "strides": _some(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        return window | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    pads = [int(rng.integers(each)) for each in size * 2]
    return window | {"pads": pads} | ({"dilations": _some(rng, 1, 2, rank)} if dilated else {})


def convolutions(rng):
    for _ in range(40):
        rank, (groups, depth, features) = int(rng.choice([1, 2, 2, 3])), _some(rng, 1, 3, 3)
        x = floats(rng, int(rng.integers(1, 3)), groups * depth, *_some(rng, 5, 8, rank))
        window = _window(rng, rank, dilated=True) | {"group": groups}
        size, bias = window["kernel_shape"], [weights(rng, groups * features)] * int(rng.integers(2))
        yield one_node("Conv", x, weights(rng, groups * features, depth, *size), *bias, **window)
        if "pads" in window:
            window["output_padding"] = [int(rng.integers(each)) for each in window["strides"]]
        else:  # ONNX Runtime does not extend a result to reach size * stride
            window["strides"] = np.minimum(window["strides"], size).tolist()
        yield one_node("ConvTranspose", x, weights(rng, groups * depth, features, *size), *bias, **window)
    yield one_node("Conv", floats(rng, 1, 3, 6, 6), floats(rng, 5, 3, 3, 3), floats(rng, 5))


def pools(rng):
    for _ in range(40):
        rank = int(rng.choice([1, 2, 2, 3]))
        x, window = floats(rng, 1, 3, *_some(rng, 5, 9, rank)), _window(rng, rank, dilated=False)
        if "pads" in window:
            window["ceil_mode"] = int(rng.integers(2))
        else:  # ONNX Runtime takes a negative total padding as a crop
            window["strides"] = np.minimum(window["strides"], window["kernel_shape"]).tolist()
        yield one_node("MaxPool", x, outputs=int(rng.integers(1, 3)), **window)
        yield one_node("AveragePool", x, count_include_pad=int(rng.integers(2)), **window)
        yield one_node("LpPool", x, p=int(rng.integers(1, 4)), **window)
    yield one_node("MaxPool", floats(rng, 1, 2, 9, 9), kernel_shape=[3, 2], dilations=[2, 3], ceil_mode=1)


def recurrent(rng):
    options = {
        "LSTM": [{}, {"input_forget": 1}, {"clip": 0.5}],
        "GRU": [{}, {"linear_before_reset": 1}],
        "RNN": [{}],
    }
    for op, direction in itertools.product(options, ("forward", "reverse", "bidirectional")):
        count, rows = 1 + (direction == "bidirectional"), 5 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
        required = [floats(rng, 4, 3, 2), weights(rng, count, rows, 2), weights(rng, count, rows, 5)]
        optional = [weights(rng, count, 2 * rows), np.int32([4, 1, 3]), floats(rng, count, 3, 5)]
        optional += [floats(rng, count, 3, 5), weights(rng, count, 15)] if op == "LSTM" else []
        shared = {"direction": direction, "hidden_size": 5, "outputs": 2 + (op == "LSTM")}
        yield one_node(op, *required, **shared, opset=9)
        for each in options[op]:
            yield one_node(op, *required, *optional, **shared, **each)
    functions = {"activations": ["HardSigmoid", "Relu", "Softsign"], "hidden_size": 5}
    functions |= {"activation_alpha": [0.3], "activation_beta": [0.4]}
    yield one_node("LSTM", floats(rng, 3, 1, 2), weights(rng, 1, 20, 2), weights(rng, 1, 20, 5), **functions)


def grid_sample(rng):
    paddings = ("zeros", "border", "reflection")
    for mode, padding, corners in itertools.product(("nearest", "linear", "cubic"), paddings, (0, 1)):
        how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield one_node("GridSample", floats(rng, 2, 3, 5, 7), floats(rng, 2, 4, 6, 2), **how)
        if mode != "cubic":
            yield one_node("GridSample", floats(rng, 1, 2, 3, 4, 5), floats(rng, 1, 2, 3, 4, 3), **how)
    yield one_node("GridSample", floats(rng, 1, 3, 1, 6), floats(rng, 1, 3, 3, 2), mode="bilinear", opset=16)


def selection(rng):
    for axis in (0, 1, -1):
        x = floats(rng, 4, 5, 6)
        size = x.shape[axis]
        yield one_node("TopK", x, k=3, axis=axis, outputs=2, opset=9)
        for largest, values in itertools.product((0, 1), (x, x.round().astype(np.int32))):
            yield one_node("TopK", values, fixed([3]), axis=axis, largest=largest, outputs=2)
        places = rng.integers(-size, size, (3, 2, 4))
        for indices in (places, Fixed(places), places.astype(np.int32)):
            yield one_node("Gather", x, indices, axis=axis)
            yield one_node("GatherElements", x, indices, axis=axis)
        for indices in (-1, [1, 3], [2, 1, 0], []):
            yield one_node("Gather", x, fixed(indices), axis=axis)
        for reduction in ("none", "add", "mul", "max", "min"):
            yield one_node("ScatterElements", x, places, floats(rng, 3, 2, 4), axis=axis, reduction=reduction)
        for exclusive, reverse in itertools.product((0, 1), repeat=2):
            yield one_node("CumSum", x, fixed(axis), exclusive=exclusive, reverse=reverse)
        for last in (0, 1):
            yield one_node("ArgMax", x.round(), axis=axis, select_last_index=last, keepdims=last)
    rows = np.array([[0, -1], [3, 2], [-2, 0]])
    for indices in (rows, Fixed(rows)):
        yield one_node("GatherND", x, indices)
        yield one_node("ScatterND", x, indices, floats(rng, 3, 6))
    yield one_node("GatherND", x, rng.integers(-5, 5, (4, 2, 1)), batch_dims=1)


def movement(rng):
    x = floats(rng, 2, 8, 4, 6)
    for _ in range(25):
        starts, ends = _some(rng, -9, 9, 2), [*_some(rng, -9, 9, 1), int(rng.choice([-(2**62), 2**62]))]
        yield one_node("Slice", x, *map(fixed, (starts, ends, [1, -1], rng.choice([-2, -1, 1, 3], 2))))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield one_node("Pad", x, fixed([0, 0, 1, 2, 0, 1, 3, 0]), mode=mode)
    yield one_node("Pad", x, fixed([0, -2, 1, 2, 0, 1, -1, 0]), floats(rng, 1).reshape(()))
    for mode in ("DCR", "CRD"):
        yield one_node("DepthToSpace", x, blocksize=2, mode=mode)
    yield one_node("SpaceToDepth", x, blocksize=2)
    yield one_node("Split", x, axis=1, num_outputs=3, outputs=3)
    yield one_node("Tile", x, fixed([2, 1, 1, 3]))
    yield one_node("Expand", floats(rng, 3, 1), fixed([2, 1, 4]))
    yield one_node("Reshape", x, fixed([0, -1, 3]))


def old_opsets(rng):
    """Ops whose attributes later became inputs, or whose meaning changed."""
    x = floats(rng, 2, 4, 1, 6)
    for opset in (9, 10, 11, 12, 13):
        for op in ("Softmax", "LogSoftmax", "Hardmax"):
            yield one_node(op, x, opset=opset)
            yield one_node(op, x, axis=1, opset=opset)
    for opset in (9, 11):
        yield one_node("Squeeze", x, axes=[2], opset=opset)
        yield one_node("Unsqueeze", x, axes=[0, 5], opset=opset)
        yield one_node("Split", x, axis=3, split=[1, 5], outputs=2, opset=opset)
        yield one_node("Split", x, axis=1, outputs=2, opset=opset)
        yield one_node("Dropout", x, ratio=0.3, opset=opset)
        yield one_node("Gemm", floats(rng, 3, 2), weights(rng, 4, 3), weights(rng, 4), opset=opset, **_GEMM)
        for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
            yield one_node(f"Reduce{op}", x, axes=[1, 3], keepdims=opset % 3 // 2, opset=opset)
    statistics = [weights(rng, 4), weights(rng, 4), weights(rng, 4), fixed([0.5, 1, 2, 3], "f4")]
    yield one_node("BatchNormalization", x, *statistics, epsilon=0.1, momentum=0.5, opset=9)
    yield one_node("InstanceNormalization", x, *statistics[:2], opset=9)
    yield one_node("Clip", x, min=-0.5, max=0.25, opset=9)
    yield one_node("Clip", x, None, fixed(0.25, "f4"), opset=11)
    yield one_node("Pad", x, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5, opset=9)
    yield one_node("Slice", x, starts=[1, -4], ends=[3, 100], axes=[1, 3], opset=9)
    yield one_node("Scatter", floats(rng, 3, 3), np.array([[1, 0, 2]]), floats(rng, 1, 3), opset=9)
    yield one_node("PRelu", x, weights(rng, 4, 1, 1), opset=9)
    yield one_node("LRN", x, size=3, alpha=0.1, opset=9)
    yield one_node("MeanVarianceNormalization", x, opset=9)
    boxes = np.float32([[0.5, 1, 4, 5], [2, 2, 6.5, 3]])
    roi = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "opset": 10}
    yield one_node("RoiAlign", floats(rng, 2, 3, 8, 8), boxes, np.array([1, 0]), **roi)


_GEMM = {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1}


def products(rng):
    for left, right in [([3], [3]), ([2, 4, 3], [3]), ([3], [2, 3, 4]), ([2, 1, 4, 3], [5, 3, 2])]:
        yield one_node("MatMul", floats(rng, *left), floats(rng, *right))
    yield one_node("MatMul", rng.integers(-9, 9, (2, 3), np.int32), rng.integers(-9, 9, (3, 4), np.int32))
    sizes = dict(zip("bchwkn.", (2, 3, 4, 5, 6, 1, 2), strict=True))
    for equation in ("bchw,bkc->bkhw", "hw,wk,kc", "bnhh->bh", "...h,...h->...", "h,w->wh", "bnc,bkc->nk"):
        terms = equation.split("->")[0].replace("...", ".").split(",")
        yield one_node("Einsum", *(floats(rng, *map(sizes.get, term)) for term in terms), equation=equation)


def programs(rng):
    """Shape arithmetic, branches, loops, sequences and functions, as the PyTorch exporters write them."""
    texts = [
        """(float[2,6,4] x) => (float[2,2,12] y) {
            shape = Shape(x) zero = Constant<value_int=0>() axes = Constant<value_ints=[0]>()
            batch = Gather(shape, zero) first = Unsqueeze(batch, axes) rest = Constant<value_ints=[2,-1]>()
            target = Concat<axis=0>(first, rest) y = Reshape(x, target) }""",
        """(float[1,4] x) => (float[4] y) {
            size = Size(x) four = Constant<value_int=4>() flat = Equal(size, four)
            y = If(flat) <then_branch = a () => (float[4] z) { z = Squeeze(x) },
                          else_branch = b () => (float[4] z) {
                              z = Constant<value_floats=[1.,2.,3.,4.]>() }> }""",
        """(float[3] x) => (float[3] y, float[4,3] all) {
            trips = Constant<value_int=4>() go = Constant<value=bool {1}>()
            y, all = Loop(trips, go, x) <body = b
                (int64 i, bool c, float[3] v) => (bool d, float[3] w, float[3] s) {
                d = Identity(c) f = Cast<to=1>(i) m = Mul(v, x) w = Add(m, f) s = Tanh(w) }> }""",
        """(float[2,6] x) => (float[2,2] y) {
            size = Constant<value_int=2>() parts = SplitToSequence<axis=1>(x, size)
            last = Constant<value_int=-1>() y = SequenceAt(parts, last) }""",
        """(float[5] x) => (float[5] y) { a = local.Leak<slope=0.25>(x) y = local.Leak<slope=2.0>(a) }
            <domain: "local", opset_import: ["": 21]>
            Leak <slope> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }""",
    ]
    return [with_feeds(parsed(text), rng) for text in texts]


FAMILIES = (
    resize,
    resize_ties,
    resize_options,
    convolutions,
    pools,
    recurrent,
    grid_sample,
    selection,
    movement,
    old_opsets,
    products,
    programs,
)
