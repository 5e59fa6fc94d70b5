"""The sliding window that convolutions and pools share."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from headrace.graph.op import expect
from headrace.graph.tensor import Array, Shape, int_tuple

_MAX_PADDED = 2**28


@attrs.frozen
class Window:
    """Each field has one entry per spatial axis. The spatial axes are a tensor's last ones."""

    size: Shape = attrs.field(converter=int_tuple)
    strides: Shape = attrs.field(converter=int_tuple)
    dilations: Shape = attrs.field(converter=int_tuple)
    before: Shape = attrs.field(converter=int_tuple)
    after: Shape = attrs.field(converter=int_tuple)

    @classmethod
    def square(cls, size: int, stride: int = 1, pad: int = 0, dilation: int = 1) -> "Window":
        return cls((size, size), (stride, stride), (dilation, dilation), (pad, pad), (pad, pad))

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def extent(self) -> Shape:
        """The span of the input that one position covers."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.size, self.dilations, strict=True))

    def output_shape(self, spatial: Shape) -> Shape:
        """How many positions fit an input of that size. Raises ModelError if none does."""
        fields = (self.size, self.strides, self.dilations, self.before, self.after)
        expect(
            len(spatial) > 0 and all(len(field) == len(spatial) for field in fields),
            f"a window over {len(spatial)} spatial axes",
            self,
        )
        expect(min(self.size + self.strides + self.dilations) > 0, "positive sizes, strides, dilations", self)
        expect(min(self.before + self.after) >= 0, "pads that are not negative", self)
        padded = list(map(sum, zip(spatial, self.before, self.after, strict=True)))
        expect(math.prod(padded) <= _MAX_PADDED, f"a padded input of at most {_MAX_PADDED} places", padded)
        expect(max(self.strides + self.dilations) <= _MAX_PADDED, f"steps of at most {_MAX_PADDED}", self)
        shape = tuple(
            (size + before + after - extent) // stride + 1
            for size, before, after, extent, stride in zip(
                spatial, self.before, self.after, self.extent, self.strides, strict=True
            )
        )
        expect(min(shape) > 0, f"a padded input of at least {list(self.extent)}", list(spatial))
        return shape

    def taps(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each place in the window, with the input that it sees at every position."""
        shape = self.output_shape(x.shape[-self.rank :])
        widths = [(0, 0)] * (x.ndim - self.rank) + list(zip(self.before, self.after, strict=True))
        padded = np.pad(x, widths, constant_values=fill)
        for tap in itertools.product(*map(range, self.size)):
            seen = (
                slice(place * dilation, place * dilation + (count - 1) * stride + 1, stride)
                for place, dilation, count, stride in zip(
                    tap, self.dilations, shape, self.strides, strict=True
                )
            )
            index: list[Any] = [..., *seen]
            yield tap, padded[tuple(index)]
