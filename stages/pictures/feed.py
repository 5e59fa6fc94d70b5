"""How a model wants its picture."""

import functools
from typing import Literal

import attrs

from headrace.errors import ModelError
from headrace.gpu.pictures.sampling import InputFormat
from headrace.graph.graph import Graph
from headrace.graph.tensor import Shape, Tensor
from headrace.stages.pictures.transform import Align, Fit, Size

Channels = Literal["rgb", "bgr", "grey"]
Levels = tuple[float, ...]  # one for each of three channels, on the pixels' scale of 0 to 255

_DTYPES = ("float32", "float16", "uint8", "int8")


@attrs.frozen(cache_hash=True)
class Feed:
    """The input `name` takes level * gain + bias for each channel of each pixel, padding included."""

    name: str
    shape: Shape
    target: InputFormat
    channels: Channels
    fit: Fit
    align: Align
    pad: Levels
    gain: Levels
    bias: Levels

    @functools.cached_property
    def size(self) -> Size:
        return self.target.width, self.target.height


def picture_axes(shape: tuple[int | None, ...]) -> tuple[int, int, int] | None:
    """The channel, height and width axes of a picture of that shape, or None if it cannot be one."""
    first = len(shape) - 3
    if first in (0, 1):
        if shape[first] in (1, 3):
            return first, first + 1, first + 2
        if shape[-1] in (1, 3):
            return first + 2, first, first + 1
    return None


def picture_input(graph: Graph) -> tuple[Tensor, InputFormat]:
    """The input that takes the picture, and its form."""
    inputs = [tensor for tensor in graph.inputs if tensor.name not in graph.states]
    listed = ", ".join(f"{tensor.name!r} {tensor.type}" for tensor in inputs) or "none"
    if len(inputs) != 1:
        raise ModelError(
            f"A video model takes one input, the picture, and this one takes {len(inputs)}: {listed}. "
            "Give the others constants with load(inputs=...), or feed them yourself through headrace.Engine."
        )
    (tensor,) = inputs
    axes = picture_axes(tensor.shape)
    if axes is None or tensor.dtype.name not in _DTYPES or tensor.type.size == 0:
        raise ModelError(
            f"The model's input {listed} is not a picture: expected [1, C, H, W] or [1, H, W, C] with 1 or 3 "
            f"channels, in one of {', '.join(_DTYPES)}. Run other tensors through headrace.Engine."
        )
    if tensor.rank == 4 and tensor.shape[0] != 1:
        raise ModelError(
            f"The model's input {listed} is fixed at {tensor.shape[0]} pictures. "
            "Export it with a batch of 1: Headrace batches frames itself."
        )
    channels, height, width = (tensor.shape[axis] for axis in axes)
    return tensor, InputFormat(width, height, channels, axes[0] > axes[1], tensor.dtype)
