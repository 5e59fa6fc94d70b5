"""The optional backend that runs, with ONNX Runtime on the CPU, the ONNX ops that Headrace lacks."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import onnxruntime

from headrace.cores import usable_cores
from headrace.errors import ModelError
from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.ops.opaque import Opaque
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import Array, TensorType

_FATAL_ONLY = 4  # errors come back as exceptions, so the log would only repeat them


class OnnxRuntimeBackend:
    name = "onnxruntime"

    def supports(self, node: Node) -> Support:
        if not isinstance(node.op, Opaque):
            return Support("it takes only the ONNX ops that Headrace lacks")
        try:
            _open_session(node.op)
        except ModelError as error:
            return Support(str(error))
        return Support()

    def compile(self, graph: Graph) -> Interpreter:
        nodes = []
        for node in graph.nodes:
            assert isinstance(node.op, Opaque)
            op = _Running(*attrs.astuple(node.op, recurse=False), session=_open_session(node.op))
            nodes.append(attrs.evolve(node, op=op))
        return Interpreter(attrs.evolve(graph, nodes=tuple(nodes)))


@attrs.frozen(eq=False)
class _Running(Opaque):
    session: onnxruntime.InferenceSession = attrs.field(kw_only=True)

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        names = [each.name for each in self.session.get_inputs()]
        with _translating_errors(self):
            outputs: list[Array] = self.session.run(
                None, dict(zip(names, map(np.asarray, inputs), strict=False))
            )
        for output, expected in zip(outputs, self.output_types, strict=True):
            if output.shape != expected.shape:
                raise ModelError(
                    f"{self.op_type} gave {TensorType(output.shape, output.dtype)}, but the model declares "
                    f"{expected}. Export the model with the shapes that it really has."
                )
        return outputs


def _open_session(op: Opaque) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = usable_cores()
    # Each node has a session, and idle ones must not keep cores from the decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _translating_errors(op):
        return onnxruntime.InferenceSession(
            op.model, options, ["CPUExecutionProvider"], enable_fallback=False
        )


@contextlib.contextmanager
def _translating_errors(op: Opaque) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"ONNX Runtime cannot run {op.op_type}: {error}") from None
