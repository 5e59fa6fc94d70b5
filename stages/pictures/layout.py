"""How a picture's bytes are laid out. Decode workers import this, so it needs no NumPy."""

from typing import Literal

import attrs

from headrace.errors import SourceError

MAX_SIDE = 8192

ColourSpace = Literal["rgb", "grey", "bt601", "bt709", "bt2020"]


@attrs.frozen
class Component:
    """Where the samples of one colour component lie in a picture's bytes."""

    offset: int
    row_stride: int
    sample_stride: int
    shift_x: int = 0  # log2 of the subsampling
    shift_y: int = 0


@attrs.frozen(cache_hash=True)
class PictureLayout:
    """The stored size and pixel format of a picture."""

    width: int
    height: int
    components: tuple[Component, Component, Component]  # Y, U, V or R, G, B; grey repeats Y
    colour_space: ColourSpace
    full_range: bool
    bits: int = 8  # deeper samples are the low bits of little-endian 16-bit words
    quarter_turns: int = 0  # counter-clockwise turns that make the picture upright, as np.rot90
    mirrored: bool = False  # flipped left to right, after the turns
    pixel_aspect: float = 1.0  # a stored pixel's width over its height, as a player shows it

    @property
    def upright_size(self) -> tuple[int, int]:
        """Width and height in pixels, once it is turned upright."""
        return (self.height, self.width) if self.quarter_turns % 2 else (self.width, self.height)

    @property
    def upright_aspect(self) -> float:
        return 1 / self.pixel_aspect if self.quarter_turns % 2 else self.pixel_aspect


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise SourceError(
            f"its frames are {width}x{height}, over the limit of {MAX_SIDE} a side. Scale it down"
        )
