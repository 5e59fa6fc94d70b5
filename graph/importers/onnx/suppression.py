"""Cuts a detector before its exporter's own suppression, after which sizes depend on data.

What is left gives every candidate, and its metadata says how the exporter would have chosen among them.
"""

from collections.abc import Iterable, Sequence

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from headrace.graph.importers.onnx import structure
from headrace.graph.importers.onnx.file import declared_shape

_SELECTIONS = ("Gather", "GatherND")
# Between the chosen rows and the output, these pad the table to a fixed length. The number is its input.
_PADDING = {"ScatterND": 2} | dict.fromkeys(
    ("Reshape", "Pad", "Unsqueeze", "Slice", "Expand", "Cast", "Identity", "Concat"), 0
)


def before_suppression(model: ModelProto) -> ModelProto:
    """The model itself, unless it ends as Ultralytics' `nms=True` or PaddleDetection's exports do."""
    if not model.graph.output or not {"NonMaxSuppression", "NonZero"} & {n.op_type for n in model.graph.node}:
        return model
    cut = ModelProto()
    cut.CopyFrom(model)
    if any(entry.key == "names" for entry in model.metadata_props):
        settings = _cut_ultralytics(_Wiring(cut))
    elif any(each.name == "scale_factor" for each in model.graph.input):
        settings = _cut_paddle(_Wiring(cut))
    else:
        return model
    if settings is None:
        return model
    del cut.graph.value_info[:]
    for name, value in settings.items():
        if value is not None:
            cut.metadata_props.add(key=f"suppression/{name}", value=str(value))
    return cut


class _Wiring:
    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph
        self.nodes = self.before(each.name for each in self.graph.output)
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.sized_by_data: set[str] = set()
        for node in self.nodes:
            if node.op_type in ("NonMaxSuppression", "NonZero") or self.sized_by_data & set(node.input):
                self.sized_by_data.update(filter(None, node.output))

    def before(self, names: Iterable[str]) -> list[NodeProto]:
        return [each.node for each in structure.needed_nodes(self.graph.node, list(names))]

    def number(self, node: NodeProto, index: int) -> float | None:
        """An input that is a constant of one element."""
        name = node.input[index] if index < len(node.input) else ""
        while (source := self.producers.get(name)) and source.op_type in ("Unsqueeze", "Cast", "Identity"):
            name = source.input[0]
        stored = [each for each in self.graph.initializer if each.name == name]
        if source and source.op_type == "Constant":
            stored = [each.t for each in source.attribute if each.name == "value"]
        if not stored or stored[0].external_data or set(stored[0].dims) - {1}:
            return None
        return float(numpy_helper.to_array(stored[0]).item())

    def selects_rows(self, node: NodeProto) -> bool:
        return node.op_type in _SELECTIONS and bool(self.sized_by_data.intersection(node.input[1:]))


def _cut_ultralytics(wiring: _Wiring) -> dict[str, object] | None:
    """Choosing rows commutes with what is done to each row. So where all are chosen, the table is whole."""
    output = wiring.graph.output[0]
    # Oriented boxes are suppressed by comparing all pairs, which ends in a NonZero.
    suppressors = _of_type(wiring.nodes, "NonMaxSuppression") or _of_type(wiring.nodes, "NonZero")
    table = _unpadded(wiring, output.name)
    if len(suppressors) != 1 or table is None:
        return None
    (suppressor,) = suppressors
    earlier = wiring.before(suppressor.input)
    limits = [wiring.number(node, 1) for node in _of_type(earlier, "Greater")]
    iou = (
        wiring.number(suppressor, 3) if suppressor.op_type != "NonZero" else limits.pop() if limits else None
    )
    if iou is None or len(limits) != 1:
        return None
    _, rows, _ = (*(declared_shape(output.type) or ()), None, None, None)[:3]
    # To suppress within each class, the exporter shifts each box by its class.
    mixes_classes = not _of_type(earlier, "ArgMax")
    for node in filter(wiring.selects_rows, wiring.nodes):
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
    wiring.graph.node.extend(
        [
            helper.make_node("Flatten", [table], ["suppression/rows"], axis=1),
            helper.make_node("Constant", [], ["suppression/shape"], value=_integers([1, 1, 1])),
            helper.make_node("Expand", ["suppression/rows", "suppression/shape"], ["suppression/table"]),
        ]
    )
    output.CopyFrom(ValueInfoProto(name="suppression/table"))
    return {"score": limits[0], "iou": iou, "max_detections": rows, "across_classes": int(mixes_classes)}


def _unpadded(wiring: _Wiring, name: str) -> str | None:
    """The chosen rows that the output is padded from."""
    while node := wiring.producers.get(name):
        axes = [each.i for each in node.attribute if each.name == "axis"]
        if wiring.selects_rows(node) or (node.op_type == "Concat" and axes != [0]):
            return name
        if _PADDING.get(node.op_type, len(node.input)) >= len(node.input):
            break
        name = node.input[_PADDING[node.op_type]]
    return None


def _cut_paddle(wiring: _Wiring) -> dict[str, object] | None:
    """Leaves boxes [1, N, 4] and scores [1, classes, N], as its export without suppression has them."""
    suppressors = _of_type(wiring.nodes, "NonMaxSuppression")
    if len(suppressors) != 1 or len(wiring.graph.output) != 2 or len(suppressors[0].input) != 5:
        return None
    (suppressor,) = suppressors
    # The boxes that it compares may be a pixel larger than those that are reported.
    sources = {name for node in wiring.before(suppressor.input[:1]) for name in node.output}
    boxes = sources.intersection(node.input[0] for node in filter(wiring.selects_rows, wiring.nodes))
    # A background class is dropped where class - background is zero.
    filters = [wiring.producers.get(node.input[0]) for node in _of_type(wiring.nodes, "NonZero")]
    background = [wiring.number(node, 1) if node and node.op_type == "Sub" else 0 for node in filters]
    iou = wiring.number(suppressor, 3)
    if len(boxes) != 1 or iou is None or len(background) > 1 or None in background:
        return None
    del wiring.graph.output[:]
    wiring.graph.output.extend(ValueInfoProto(name=name) for name in (*boxes, suppressor.input[1]))
    return {"score": wiring.number(suppressor, 4), "iou": iou, "background": next(iter(background), None)}


def _of_type(nodes: Iterable[NodeProto], op_type: str) -> list[NodeProto]:
    return [node for node in nodes if node.op_type == op_type]


def _integers(values: Sequence[int]) -> TensorProto:
    return helper.make_tensor("", TensorProto.INT64, [len(values)], values)
