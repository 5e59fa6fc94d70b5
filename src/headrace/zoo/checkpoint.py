"""A builder whose layers take their sizes from the weights, with the few more that transformers need."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import safetensors

from headrace.errors import ModelError
from headrace.graph.builder import GraphBuilder
from headrace.graph.layers import indexing, sampling
from headrace.graph.tensor import Shape, Tensor


class Checkpoint(GraphBuilder):
    def __init__(self, weights: Path) -> None:
        super().__init__(weights)
        self._path = weights
        with safetensors.safe_open(weights, "numpy") as file:
            self._shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self._shapes)

    def numbered(self, module: str) -> Iterator[str]:
        """The members of a list of modules."""
        return itertools.takewhile(self.has, (f"{module}.{index}" for index in itertools.count()))

    def shape(self, module: str) -> Shape:
        if f"{module}.weight" not in self._shapes:
            raise ModelError(f"{self._path} has no weights for {module!r}. Delete it to download it again.")
        return self._shapes[f"{module}.weight"]

    def linear(self, x: Tensor, name: str, activation: str | None = None) -> Tensor:
        features = self.shape(name)[0]
        return self.fully_connected(x, features, bias=True, flatten=False, activation=activation, name=name)

    def normalised_convolution(
        self, x: Tensor, name: str, norm: str, stride: int = 1, activation: str | None = None
    ) -> Tensor:
        features, depth, kernel, _ = self.shape(name)
        pad, groups = (kernel - 1) // 2, x.shape[1] // depth
        x = self.convolution(x, features, kernel, stride=stride, pad=pad, groups=groups, name=name)
        return self.batch_normalization(x, activation=activation, name=norm)

    def tokens(self, maps: Tensor) -> Tensor:
        """From [1, C, H, W] to [1, H * W, C]."""
        return self.reshape(self.permute(maps, (0, 2, 3, 1)), (1, -1, maps.shape[1]))

    def attention(self, query: Tensor, key: Tensor, value: Tensor, heads: int, name: str) -> Tensor:
        depth = query.shape[-1] // heads

        def by_head(tokens: Tensor, order: tuple[int, ...]) -> Tensor:
            return self.permute(self.reshape(tokens, (-1, heads, depth)), order)

        scaled = by_head(self.multiply(query, depth**-0.5), (1, 0, 2))
        scores = self.matmul(scaled, by_head(key, (1, 2, 0)), name=f"{name}.scores")
        mixed = self.matmul(self.softmax(scores), by_head(value, (1, 0, 2)), name=f"{name}.mix")
        return self.reshape(self.permute(mixed, (1, 0, 2)), query.shape)

    def top_k(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Values and indices along the last axis."""
        with self._layer("top_k", {}) as layer:
            values, indices = indexing.top_k(layer.writer, x, count)
            return layer.output(values), layer.output(indices)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        with self._layer("gather", {}) as layer:
            return layer.output(indexing.gather(layer.writer, x, indices, axis))

    def grid_sample(self, maps: Tensor, grid: Tensor) -> Tensor:
        with self._layer("grid_sample", {}) as layer:
            return layer.output(sampling.grid_sample(layer.writer, maps, grid))
