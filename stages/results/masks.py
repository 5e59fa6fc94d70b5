"""Answers for each pixel: one object's mask, and a whole picture's classes."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.errors import UsageError
from headrace.stages.pictures.transform import Size
from headrace.stages.results.values import BY_CONTENT, Box, as_box

# COCO's text form spends one character on each five bits of a number, lowest first.
_FIRST_CHARACTER, _MORE, _SIGN = ord("0"), 32, 16
_SHIFTS = np.arange(0, 35, 5)


@attrs.frozen
class Mask:
    """The pixels of one object in a frame of `width` by `height`.

    It is held as `counts`, COCO's compressed run lengths, so it costs memory only for its outline.
    """

    width: int
    height: int
    counts: str = attrs.field(repr=False)

    @classmethod
    def from_array(cls, pixels: ArrayLike) -> Self:
        """From an array of shape (height, width) that is true, or not zero, on the object."""
        array = np.asarray(pixels, bool)
        if array.ndim != 2:
            raise UsageError(f"A mask cannot have the shape {array.shape}. Give an array (height, width).")
        height, width = array.shape
        return cls(width, height, patch_counts(array, (0, 0), (width, height)))

    @property
    def area(self) -> int:
        """How many pixels the object covers."""
        return int(_decode(self.counts)[1::2].sum())

    def to_array(self) -> NDArray[np.bool_]:
        """Booleans of shape (height, width)."""
        runs = _decode(self.counts)
        by_column = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.width, self.height)
        return np.ascontiguousarray(by_column.T)

    def to_dict(self) -> dict[str, Any]:
        """What `pycocotools.mask.decode` takes."""
        return {"size": [self.height, self.width], "counts": self.counts}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        (height, width), counts = data["size"], data["counts"]
        runs = _decode(counts)
        if runs.sum() != width * height or (runs < 0).any():
            raise UsageError(f"a mask's counts do not add up to its size of {width}x{height}")
        return cls(width, height, counts)


def union(masks: Sequence[Mask]) -> Mask:
    """Of masks of one frame."""
    width, height = masks[0].width, masks[0].height
    edges = [_decode(each.counts).cumsum() for each in masks]
    runs = np.concatenate([each[: len(each) // 2 * 2].reshape(-1, 2) for each in edges])
    starts, stops = np.sort(runs, axis=0).T
    is_first = starts > np.append(-1, stops[:-1])[: len(starts)]
    changes = np.column_stack([starts[is_first], stops[np.roll(is_first, -1)]]).ravel()
    return Mask(width, height, _counts(changes, width * height))


def patch_counts(patch: NDArray[np.bool_], corner: tuple[int, int], frame_size: Size) -> str:
    """The `counts` of a frame that is empty but for `patch`, whose top left pixel is at `corner`."""
    (left, top), (width, height), (rows, columns) = corner, frame_size, patch.shape
    bordered = np.zeros((columns, rows + 2), bool)
    bordered[:, 1:-1] = patch.T
    column, row = np.divmod(np.flatnonzero(bordered[:, 1:] != bordered[:, :-1]), rows + 1)
    changes = (column + left) * height + row + top
    if rows == height:  # a run that ends one column may go on into the next
        places, repeats = np.unique(changes, return_counts=True)
        changes = places[repeats == 1]
    return _counts(changes, width * height)


def _counts(changes: NDArray[np.int64], total: int) -> str:
    return _encode(np.diff(np.concatenate([[0], changes[changes < total], [total]])))


def _encode(runs: NDArray[np.int64]) -> str:
    numbers = runs.copy()
    numbers[3:] -= runs[1:-2]
    shifted = numbers[:, None] >> _SHIFTS
    has_more = (shifted < -_SIGN) | (shifted >= _SIGN)
    is_written = np.ones_like(has_more)
    is_written[:, 1:] = has_more[:, :-1]
    characters = _FIRST_CHARACTER + shifted % _MORE + _MORE * has_more
    return str(characters[is_written].astype(np.uint8).tobytes(), "ascii")


def _decode(counts: str) -> NDArray[np.int64]:
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    is_last = codes < _MORE
    is_first = np.roll(is_last, 1)
    starts = np.flatnonzero(is_first)
    digits = codes % _MORE - _MORE * (is_last & (codes >= _SIGN))
    places = np.arange(len(codes)) - np.maximum.accumulate(np.arange(len(codes)) * is_first)
    runs: NDArray[np.int64] = np.add.reduceat(digits << 5 * places, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


@attrs.frozen
class Segmentation:
    """A class for each cell of a grid, at the model's resolution, that covers `box` of the frame."""

    class_ids: NDArray[np.integer[Any]] = attrs.field(eq=BY_CONTENT, hash=False, repr=False)
    box: Box = attrs.field(converter=as_box)

    def to_frame(self, width: int, height: int) -> NDArray[np.int32]:
        """The class of each pixel of a frame of that size, or -1 where the model did not look."""
        x1, y1, x2, y2 = self.box
        bordered = np.pad(self.class_ids.astype(np.int32), 1, constant_values=-1)

        def cells(pixels: int, start: float, end: float, count: int) -> NDArray[np.intp]:
            position = (np.arange(pixels) + 0.5 - start) * count / (end - start)
            return np.asarray(np.clip(np.floor(position), -1, count) + 1, np.intp)

        rows, columns = self.class_ids.shape
        return bordered[np.ix_(cells(height, y1, y2, rows), cells(width, x1, x2, columns))]

    def to_dict(self) -> dict[str, Any]:
        flat = self.class_ids.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        return {
            "box": list(self.box),
            "shape": list(self.class_ids.shape),
            "class_ids": flat[starts].tolist(),
            "run_lengths": np.diff(starts, append=flat.size).tolist(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        flat = np.repeat(np.array(data["class_ids"], np.int32), data["run_lengths"])
        return cls(flat.reshape(data["shape"]), data["box"])
