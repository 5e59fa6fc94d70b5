"""Settings for how a stream's frames are looked at: only when they change, or in tiles."""

import math

import attrs

from headrace.checks import check_number, is_number, refusal
from headrace.errors import UsageError

MAX_TILES = 256


@attrs.frozen(kw_only=True)
class Motion:
    """The model runs only on frames that differ from the last one that it saw.

    A small part of the picture must change by `threshold` levels out of 255, or by more in a noisy picture.
    The model looks every `refresh` seconds of presentation time in any case.
    """

    threshold: float = 8.0
    refresh: float = 2.0

    def __attrs_post_init__(self) -> None:
        check_number("threshold", self.threshold, most=255, unit="levels")
        check_number("refresh", self.refresh, most=math.inf, unit="seconds")


@attrs.frozen
class Tiles:
    """The model runs on each tile and on the whole frame. Neighbours share `overlap` of a tile's side."""

    columns: int
    rows: int
    overlap: float = attrs.field(default=0.2, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_number("columns", self.columns, whole=True)
        check_number("rows", self.rows, whole=True)
        if not is_number(self.overlap, 0.05, 0.5):
            raise refusal("overlap", self.overlap, "a share of a tile's side, from 0.05 to 0.5")
        if self.columns * self.rows > MAX_TILES:
            raise UsageError(f"{self.columns} by {self.rows} tiles are too many. Use at most {MAX_TILES}.")


def as_motion(motion: Motion | bool | None) -> Motion | None:
    if not isinstance(motion, Motion | bool | None):
        raise refusal("motion", motion, "True, or a headrace.Motion with your settings")
    return Motion() if motion is True else motion or None


def as_tiles(tiles: Tiles | tuple[int, int] | None) -> Tiles | None:
    if isinstance(tiles, Tiles | None):
        return tiles
    if not isinstance(tiles, tuple | list) or len(tiles) != 2:
        raise refusal("tiles", tiles, "(columns, rows), or a headrace.Tiles with your settings")
    return Tiles(*tiles)
