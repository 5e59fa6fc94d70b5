"""Puts many small cases in one graph, because each program costs a start of the compiler."""

import numpy as np

from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter


class Cases(GraphWriter):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.results = {}

    def variable(self, *shape, dtype=np.float32):
        return self.input(f"input{len(self._inputs)}", TensorType(shape, dtype))

    def weights(self, *shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.constant(self.rng.standard_normal(shape), dtype)
        return self.constant(self.rng.integers(-127, 128, shape), dtype)

    def channels_last(self, *shape, dtype=np.float32):
        """[N, C, *spatial], as a view with the channels innermost."""
        stored = self.variable(shape[0], *shape[2:], shape[1], dtype=dtype)
        return self.transpose(stored, [0, len(shape) - 1, *range(1, len(shape) - 1)])

    def keep(self, name, tensor):
        self.results[f"{len(self.results)} {name}"] = tensor

    def graph(self):
        return self.finish(self.results)
