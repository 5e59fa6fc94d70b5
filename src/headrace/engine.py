"""Runs a model on tensors, without video."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import UsageError
from headrace.forking import PerProcess
from headrace.graph.importers import read_model
from headrace.graph.tensor import Array, Tensor
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.work import Work

if TYPE_CHECKING:
    from headrace.graph.importers import ModelSource


class Engine:
    """A compiled model: the path of an ONNX or TFLite file, an onnx.ModelProto, or a Graph.

    Each node runs on the first of `backends` that supports it. `input_shapes` fixes dynamic sizes, and
    `batch` is the most feeds that run at once. Making an engine blocks while it compiles.
    """

    def __init__(
        self,
        model: "ModelSource",
        *,
        backends: Sequence[str] = ("opencl", "reference"),
        device: str | int | None = None,
        precision: str = "fp32",
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        batch: int = 1,
        stages: int = 1,
    ) -> None:
        settings = ExecutionSettings(
            backends=backends, device=device, precision=precision, batch=batch, stages=stages, slots=1
        )
        self._execution = Execution(read_model(model, input_shapes=input_shapes), settings)
        self._lock = PerProcess(threading.Lock)

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each node, by the node's name."""
        return dict(self._execution.placement)

    def run(self, feed: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs for one array per input, in the model's order. A recurrent state defaults to zero."""
        return self.run_batch([feed])[0]

    def run_batch(self, feeds: Sequence[Mapping[str, ArrayLike]]) -> list[dict[str, Array]]:
        """What `run` gives for each of any number of feeds."""
        if self._execution.device is not None:
            self._execution.device.check_process()
        checked = [self._checked(feed) for feed in feeds]
        results: list[dict[str, Array]] = []
        for start in range(0, len(checked), self._execution.batch):
            rows = checked[start : start + self._execution.batch]
            inputs = {name: _stacked([row[name] for row in rows]) for name in rows[0]}
            with self._lock.get():
                outputs = self._execution.finish(Work(0, len(rows), inputs))
            results += ({name: frames[i, ...] for name, frames in outputs.items()} for i in range(len(rows)))
        return results

    def _checked(self, feed: Mapping[str, ArrayLike]) -> dict[str, Array]:
        graph = self._execution.graph
        names = {tensor.name for tensor in graph.inputs}
        if not isinstance(feed, Mapping) or not names - set(graph.states) <= set(feed) <= names:
            found = f"has {list(feed)}" if isinstance(feed, Mapping) else f"is of type {type(feed).__name__}"
            wanted = ", ".join(f"{tensor.name!r}: {tensor.type}" for tensor in graph.inputs)
            raise UsageError(f"The feed {found}. Pass a dict of the model's inputs: {{{wanted}}}.")
        given = {each.name: _as_input(feed[each.name], each) for each in graph.inputs if each.name in feed}
        return graph.initial_states() | given


def _stacked(frames: Sequence[Array]) -> Array:
    return np.stack(frames) if len(frames) > 1 else np.ascontiguousarray(frames[0][np.newaxis])


def _as_input(value: ArrayLike, tensor: Tensor) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"Input {tensor.name!r} is not an array ({error}). Pass {tensor.type}.") from None
    if array.shape == tensor.shape and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(tensor.dtype, copy=False)
        if converted is array or tensor.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise UsageError(
        f"Input {tensor.name!r} is {array.dtype.name}{list(array.shape)}, but the model takes {tensor.type}. "
        "Convert it; a size that the model leaves open is set with input_shapes."
    )
