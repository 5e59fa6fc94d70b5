"""What an op's lowering works with, to turn a node into kernel launches."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace.gpu.compiler import operands
from headrace.gpu.compiler.epilogue import Epilogue, Step
from headrace.gpu.compiler.fusion import Group
from headrace.gpu.compiler.launch import Choice, Code, Launch, touched_bytes
from headrace.gpu.compiler.layout import Layout
from headrace.gpu.compiler.operands import Operand
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import Order, View, ceil_div, picked, replaced, round_up
from headrace.gpu.driver.programs import render
from headrace.graph.graph import Node
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.tensor import Array, Tensor

Variant = TypeVar("Variant")

_ELEMENTS_PER_CPU_ITEM = 8192  # enough to hide the cost of starting a work-group
_SHORT_LINE = 32  # finding where such a line starts would cost more than its work
_WOVEN_LINES = 8  # neighbouring work-items take this many lines, so that a transposed read fills its sectors
_WORTH_REVERSING = 2**24  # bytes
_HELPERS = {
    "literal": operands.literal,
    "coordinates": operands.coordinates,
    "lane": operands.lane,
    "numbered": operands.numbered,
    "picked": picked,
    "replaced": replaced,
    "ceil_div": ceil_div,
    "prod": math.prod,
}


class Lowering:
    """Collects the launches of one subgraph. Axis 0 of a view counts frames."""

    def __init__(self, target: Target, layout: Layout) -> None:
        self.target, self.layout = target, layout
        self.launches: list[Launch] = []
        self.partial_sums: dict[Node, View] = {}  # what a reduction may read in place of its input
        self._group: Group = ()
        self._choices: tuple[Choice, ...] = ()

    def start(self, group: Group) -> None:
        self._group, self._choices = group, ()

    def view(self, tensor: Tensor) -> View:
        return self.layout.view(tensor)

    def table(self, values: Array) -> View:
        """A constant with exactly the axes of `values`."""
        return View.of_constant(values)

    def output(self, tensor: Tensor, order: Order | None = None) -> View:
        """Where to write an output of a node that does not fuse. The view may have any strides."""
        return self.layout.place(tensor, order)

    def result(self, order: Order | None = None) -> Epilogue:
        """How to finish and store the output of a node that fuses."""
        root = self._group[0]
        shape = self.layout.shape(root.outputs[0])
        numbers = {} if isinstance(root.op, Elementwise | Cast) else {root.outputs[0]: 0}
        steps: list[Step] = []
        for node in self._group[len(numbers) :]:
            assert isinstance(node.op, Elementwise | Cast)
            arguments = (numbers[t] if t in numbers else self.view(t).broadcast(shape) for t in node.inputs)
            steps.append(Step(node.op, tuple(arguments), node.inputs[-1].dtype, node.outputs[0].dtype))
            numbers[node.outputs[0]] = len(steps)
        return Epilogue(self.output(self._group[-1].outputs[0], order), root.outputs[0].dtype, tuple(steps))

    def result_readers(self) -> Sequence[Node]:
        return self.layout.readers(self._group[-1].outputs[0])

    def choose(self, layer: str, variants: Sequence[Variant]) -> Variant:
        """The tuned variant for this node, or else the first. A variant's text is its name."""
        by_name = {str(variant): variant for variant in variants}
        tuned = self.target.choices.get(layer)
        chosen = tuned if tuned in by_name else str(variants[0])
        self._choices += (Choice(layer, tuple(by_name), chosen),)
        return by_name[chosen]

    def launch(
        self,
        template: str,
        *,
        inputs: Mapping[str, View],
        outputs: Mapping[str, View] | None = None,
        result: Epilogue | None = None,
        work_groups: Callable[[int], int],
        group_size: int = 1,
        local_bytes: int = 0,
        merges: bool = False,
        **values: Any,
    ) -> None:
        """Add a kernel whose body is `template`, on a grid of one dimension that depends on the frames.

        The template sees each view as an Operand, by name and in `operands`. It also sees
        `result`, `group_size`, `target` and `values`. With `merges`, it may become a step of a merged launch
        if it is brief; it must then take all its local memory from `scratch`, which has `local_bytes`.
        """
        read = [Operand(name, view) for name, view in inputs.items()]
        written = [Operand(name, view) for name, view in (outputs or {}).items()]
        if result is not None:
            read += result.inputs.values()
            written.append(Operand("y", result.output))
        if not any(operand.view.size for operand in written):
            return
        named = {operand.name: operand for operand in read + written}
        common = {"operands": named, "result": result, "group_size": group_size, "target": self.target}
        body = render(template, **_HELPERS, **named, **values, **common)
        nbytes, root = touched_bytes(each.view for each in read + written), self._group[0]
        merges = merges and self.target.is_brief(0, nbytes)
        reverses = self.target.has_ptx and nbytes > _WORTH_REVERSING and not merges
        code = Code(body, tuple(read), tuple(written), group_size, local_bytes, reverses=reverses)
        self.launches.append(
            Launch(root.name, template, code, work_groups, root.flops, self._choices, merges)
        )

    def each_element(
        self,
        template: str,
        result: Epilogue,
        inputs: Mapping[str, View],
        *,
        vector_axes: Collection[int] = (),
        cost: int = 1,
        **values: Any,
    ) -> None:
        """Add a kernel that computes each element of `result` by itself. See each_element.cl.

        Along `vector_axes`, the template can compute several at once. `cost` counts its reads for one.
        """
        if result.output.size == 0:
            return
        if result.output.rank == 1:  # so that frames are never the innermost axis
            result = result.rearranged(lambda view: view.split(0, view.shape[0]))
            inputs = {name: view.split(0, view.shape[0]) for name, view in inputs.items()}
        *outer, axis = result.output.order
        inner = [axis]
        if self.target.is_cpu and len(outer) > 1 and result.shape[axis] < _SHORT_LINE:
            inner.insert(0, outer.pop())
        length, width = result.shape[axis], 1
        if axis in vector_axes and result.is_vectorised:
            width = math.gcd(length, self.target.vector_width(result.output.dtype.itemsize))
        lines = math.prod(picked(result.shape, outer)) // self.target.batch
        read = (*inputs.values(), *result.inputs)
        transposes = any(
            v.shape == result.shape and v.strides[axis] > 1 == v.strides[outer[-1]] for v in read
        )
        weave = _WOVEN_LINES if transposes and not self.target.is_cpu else 1
        if self.target.is_cpu:
            lines_per_item = max(
                1, _ELEMENTS_PER_CPU_ITEM // (math.prod(picked(result.shape, inner)) * max(cost, 1))
            )
            items_per_line, per_group = 1, lines_per_item
        else:
            lines_per_item, items_per_line, per_group = 0, length // width, self.target.largest_group
        self.launch(
            template,
            inputs=inputs,
            result=result,
            work_groups=lambda frames: ceil_div(round_up(frames * lines, weave) * items_per_line, per_group),
            group_size=self.target.largest_group,
            merges=True,
            outer=outer,
            inner=inner,
            axis=axis,
            width=width,
            lines_per_item=lines_per_item,
            weave=weave,
            index=[f"i{each}" for each in range(result.output.rank)],
            **values,
        )

    def copy(self, source: View, destination: View) -> None:
        """Nothing happens if the elements are in place already."""
        if not _coincide(source, destination):
            everywhere = range(source.rank + 1)
            self.each_element(
                "copy.cl", Epilogue(destination, source.dtype), {"x": source}, vector_axes=everywhere
            )


def _coincide(a: View, b: View) -> bool:
    moving = np.array(a.shape) > 1
    same_strides = np.array_equal(np.array(a.strides)[moving], np.array(b.strides)[moving])
    return a.storage is b.storage and a.offset == b.offset and same_strides
