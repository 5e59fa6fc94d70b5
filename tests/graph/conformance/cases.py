"""ONNX's own node cases, with their shape-like inputs bound as constants."""

import warnings

import attrs
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from packaging.version import Version

from headrace.graph.importers.onnx import structure

# The inputs that decide a shape, an axis, a count or a branch. Exported models hold them as constants.
SHAPE_LIKE = {
    **dict.fromkeys(["ConstantOfShape", "If", "HannWindow", "HammingWindow", "BlackmanWindow"], (0,)),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "TopK", "OneHot"], (1,)),
    **dict.fromkeys(["CumSum", "CumProd", "LogCumSumExp", "Upsample", "AffineGrid", "CenterCropPad"], (1,)),
    **dict.fromkeys(["Compress", "SplitToSequence", "SequenceAt", "SequenceErase"], (1,)),
    **{each.name: (1,) for each in onnx.defs.get_all_schemas() if each.name.startswith("Reduce")},
    **dict.fromkeys(["MaxUnpool", "SequenceInsert"], (2,)),
    **dict.fromkeys(["Col2Im", "Dropout"], (1, 2)),
    "Loop": (0, 1),
    "NonMaxSuppression": (2, 3, 4),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}

# Before onnx 1.24 these expected values that ONNX Runtime does not give either.
_CORRECTED = (
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)
_IS_OLD = Version(onnx.__version__) < Version("1.24")
LEFT_OUT = _CORRECTED if _IS_OLD else ()
REQUIRED = 800 if _IS_OLD else 1620  # to pass on a device; older versions have fewer cases


@attrs.frozen(eq=False)
class Case:
    name: str
    op: str | None  # None if the case has several nodes, as the expansion of a function does
    model: onnx.ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return [_bound(each) for each in load_model_tests(kind="node") if each.name not in LEFT_OUT]


def _bound(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    ((inputs, outputs),) = case.data_sets
    feeds = {each.name: _as_array(value) for each, value in zip(model.graph.input, inputs, strict=True)}
    for name in sorted(_shape_like(model.graph.node) & feeds.keys()):
        if isinstance(feeds[name], np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    op = structure.full_name(model.graph.node[0]) if len(model.graph.node) == 1 else None
    op = None if "_expanded" in case.name else op
    return Case(case.name, op, model, feeds, list(map(_as_array, outputs)), case.rtol, case.atol)


def _as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | float | int) else value


def _shape_like(nodes):
    """The tensors whose values flow into a shape-like input."""
    names = set()
    for node in reversed(nodes):
        names.update(
            node.input[index] for index in SHAPE_LIKE.get(node.op_type, ()) if index < len(node.input)
        )
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return names
