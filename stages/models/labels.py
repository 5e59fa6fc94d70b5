"""Reads class names from a list, or from a text file as people write one."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import attrs

from headrace.errors import UsageError
from headrace.stages.models.classes import LabelCountError

MAX_LABEL_FILE_BYTES = 2**24

_REMEDY = "Give a UTF-8 text file with one label on each line."
_STRUCTURED_SUFFIXES = (".json", ".yaml", ".yml", ".pbtxt")
_NUMBERED_LINE = re.compile(r"([0-9]{1,5})(?:\s*[:,;]\s*|\s+)(\S.*)")

Labels = tuple[str, ...]
LabelSource = str | os.PathLike[str] | Iterable[str]
Built = TypeVar("Built")


@attrs.frozen
class LabelReadings:
    """The ways to read some labels. If there are several, they differ in length, and `doubt` says why."""

    readings: tuple[Labels, ...]
    doubt: str = ""

    def settle(self, build: Callable[[Labels], Built]) -> Built:
        """What `build` makes of the one reading for which it raises no LabelCountError."""
        if len(self.readings) == 1:
            return build(self.readings[0])
        fitting, other_errors = [], []
        for labels in self.readings:
            try:
                fitting.append(build(labels))
            except LabelCountError:
                pass
            except UsageError as error:  # such as a chosen class that this reading lacks
                other_errors.append(error)
        if len(fitting) == 1:
            return fitting[0]
        raise other_errors[0] if other_errors and not fitting else UsageError(self.doubt)


def read_labels(source: LabelSource) -> LabelReadings:
    if isinstance(source, str | os.PathLike):
        return _readings(Path(source), _read_lines(Path(source)))
    ordered = isinstance(source, Iterable) and not isinstance(source, Mapping | set | frozenset)
    labels = tuple(source) if ordered else ()
    if not labels or not all(isinstance(label, str) for label in labels):
        raise UsageError(
            "labels must be the path of a text file, or a list of names in the order of the classes."
        )
    return LabelReadings((tuple(map(str, labels)),))


def _read_lines(path: Path) -> Labels:
    if path.suffix.lower() in _STRUCTURED_SUFFIXES:
        raise UsageError(f"Labels cannot be read from a {path.suffix} file such as {path}. {_REMEDY}")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_LABEL_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the labels in {path}: {error.strerror}. {_REMEDY}") from None
    except UnicodeDecodeError:
        raise UsageError(f"The labels in {path} are not UTF-8 text. {_REMEDY}") from None
    if len(text) > MAX_LABEL_FILE_BYTES or "\0" in text:
        raise UsageError(f"{path} is not a text file of at most {MAX_LABEL_FILE_BYTES} characters. {_REMEDY}")
    if not text.strip():
        raise UsageError(f"{path} holds no labels. {_REMEDY}")
    return tuple(line.strip() for line in text.rstrip().split("\n"))


def _readings(path: Path, lines: Labels) -> LabelReadings:
    filled = tuple(filter(None, lines))
    if numbered := _by_number(filled):
        return LabelReadings(
            (numbered,) if len(numbered) == len(filled) else (numbered, filled),
            f"The lines of {path} start with numbers that skip some values, and the model's count of classes "
            "does not show whether they are class ids. Write a line for each class, ??? for an unused one.",
        )
    if filled == lines:
        return LabelReadings((lines,))
    blank = lines.index("")
    # A blank line is nothing, or an unused class, or the end of the labels with notes after it.
    readings = filled, tuple(line or str(class_id) for class_id, line in enumerate(lines)), lines[:blank]
    return LabelReadings(
        tuple(filter(None, readings)),
        f"Line {blank + 1} of {path} is blank, and the model's count of classes does not show whether it "
        "stands for one. Delete it with any text that is not a label, or write ??? for an unused class.",
    )


def _by_number(lines: Labels) -> Labels | None:
    """The names in lines such as "0 person", which count up from 0. A skipped class is named by its id."""
    names = {int(match[1]): match[2] for line in lines if (match := _NUMBERED_LINE.fullmatch(line))}
    # Where names repeat, as in "0 fingers" and "2 fingers", the numbers are part of them.
    if len(set(names.values())) != len(lines) or list(names) != sorted(names) or 0 not in names:
        return None
    return tuple(names.get(class_id, str(class_id)) for class_id in range(max(names) + 1))
