"""Reads a model's network so that the picture is its only input, and every size is fixed."""

import functools
from collections.abc import Mapping, Sequence

import attrs

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.importers import ModelSource, read_model
from headrace.graph.tensor import Array, TensorType
from headrace.stages.models.inputs import SideInputs
from headrace.stages.pictures.feed import picture_axes
from headrace.stages.pictures.transform import Size


class NetworkReader:
    """With `for_preset`, a built-in head will read the outputs, and can take over the model's suppression."""

    def __init__(
        self,
        source: ModelSource,
        outputs: Sequence[str] | None,
        inputs: SideInputs | None = None,
        *,
        for_preset: bool = True,
    ) -> None:
        self.open_input: str | None = None  # describes the input, once a size had to be filled in
        self._source = source
        self._outputs = outputs
        self._inputs = inputs or SideInputs()
        self._for_preset = for_preset and outputs is None

    def read(self, size: Size) -> Graph:
        """`size` fills in the sides that the picture leaves open."""
        bound: dict[str, Array] = {}

        def constants(types: Mapping[str, TensorType]) -> Mapping[str, Array]:
            bound.update(self._inputs.constants(types, may_change_sizes=not self._for_preset))
            return bound

        network = read_model(
            self._source,
            input_shapes=functools.partial(self._shape, size=size),
            outputs=self._outputs,
            bind=constants,
            suppressed=not self._for_preset,
        )
        return attrs.evolve(network, metadata={**network.metadata, **{f"input/{name}": "" for name in bound}})

    def _shape(self, name: str, declared: tuple[int | None, ...], size: Size) -> Sequence[int]:
        if (known := self._inputs.shape(name, declared, size)) is not None:
            return known
        shape = list(declared)
        if len(shape) == 4 and shape[1] is None and shape[3] not in (1, 3):
            shape[1] = 3  # some exporters leave even the channels open
        sides = ", ".join("?" if side is None else str(side) for side in declared)
        described = f"The input {name!r} [{sides}]"
        axes = picture_axes(tuple(shape))
        if axes is None and None in shape[1:]:
            raise ModelError(
                f"{described} is not a picture and leaves its size open. Give it a constant with inputs=, or "
                "run the model through headrace.Engine, with input_shapes."
            )
        for axis, side in zip(axes[1:] if axes else (), reversed(size), strict=False):
            if shape[axis] is None:
                shape[axis], self.open_input = side, described
        return [1 if side is None else side for side in shape]
