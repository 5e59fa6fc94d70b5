"""Reads class names from a list, a mapping, or a file as people write one."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import attrs

from headrace.errors import UsageError
from headrace.stages.models.classes import LabelCountError
from headrace.stages.models.label_maps import names_by_id, stored_names

MAX_LABEL_FILE_BYTES = 2**24

_REMEDY = "Give a UTF-8 text file with one label on each line."
_ID_FIRST = re.compile(
    r"""(["']?)(?P<id>[0-9]{1,5})(?:\.0(?=[,;\t]))?\1(?P<gap>\s*[:,;=|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>\S.*)"""
)
_ID_LAST = re.compile(r"(?P<name>[^0-9\s][^:,;=\t]*)(?P<gap>[:,;=\t] *)(?P<id>[0-9]{1,5})")
_HEADING = re.compile(r"name|label|class", re.IGNORECASE)
_ID_COLUMN = re.compile(r"(?:(?:class|label|category)[ _]?)?(?:id|index|idx|number)", re.IGNORECASE)
_NAME_COLUMN = re.compile(r"(?:(?:class|label|category|display)[ _]?)?name|label|class", re.IGNORECASE)
_QUOTED = re.compile(r"""(["'])(.+)\1,?""")

Labels = tuple[str, ...]
LabelSource = str | os.PathLike[str] | Iterable[str] | Mapping[int, str]
Built = TypeVar("Built")


def _distinct(readings: Iterable[Labels]) -> tuple[Labels, ...]:
    return tuple(dict.fromkeys(filter(None, readings)))


@attrs.frozen
class LabelReadings:
    """The ways to read some labels. If there are several, `doubt` says why."""

    readings: tuple[Labels, ...] = attrs.field(converter=_distinct)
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
        path = Path(source)
        text = _read_text(path)
        if (names := stored_names(path, text)) is not None:
            return _from_ids(path, names)
        lines = tuple(line.strip() for line in text.rstrip().split("\n"))
        lines = _ids_and_names(path, lines) or lines
        return _from_numbered_lines(path, tuple(filter(None, lines))) or _from_lines(path, lines)
    if isinstance(source, Mapping):
        return _from_ids("labels", names_by_id("labels", source))
    ordered = isinstance(source, Iterable) and not isinstance(source, set | frozenset)
    labels = tuple(source) if ordered else ()
    if not labels or not all(isinstance(label, str) for label in labels):
        raise UsageError(
            "labels must be the path of a file, a dict from class id to name, or a list of names in the "
            "order of the classes."
        )
    return LabelReadings([tuple(map(str, labels))])


def _read_text(path: Path) -> str:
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
    return text


def _ids_and_names(path: Path, lines: Labels) -> Labels | None:
    """Of a table with further columns, such as colours, only those two."""
    for delimiter in ",;\t":
        heading = [cell.strip(' "') for cell in lines[0].split(delimiter)]
        ids, names = (
            [place for place, cell in enumerate(heading) if column.fullmatch(cell)]
            for column in (_ID_COLUMN, _NAME_COLUMN)
        )
        if len(heading) < 3 or not ids:
            continue
        if len(ids) != 1 or len(names) != 1:
            raise UsageError(f"The table in {path} has the columns {heading}. Keep only the id and the name.")
        try:
            rows = [row + [""] * len(heading) for row in csv.reader(lines, delimiter=delimiter) if any(row)]
        except csv.Error as error:
            raise UsageError(f"Cannot read the table in {path}: {error}. {_REMEDY}") from None
        return tuple(f"{row[ids[0]]}\t{row[names[0]]}".strip() for row in rows)
    return None


def _from_lines(path: Path, lines: Labels) -> LabelReadings:
    if all(lines):
        return LabelReadings([lines])
    blank = lines.index("")
    unused = tuple(line or str(class_id) for class_id, line in enumerate(lines))
    # A blank line is nothing, or an unused class, or the end of the labels with notes after it.
    return LabelReadings(
        [tuple(filter(None, lines)), unused, lines[:blank]],
        f"Line {blank + 1} of {path} is blank, and the model's count of classes does not show whether it "
        "stands for one. Delete it with any text that is not a label, or write ??? for an unused class.",
    )


def _from_ids(source: object, names: Mapping[int, str]) -> LabelReadings:
    if min(names) != 1:
        return LabelReadings([_spread(names)])
    # COCO's ids run from 1 to 90, and its models have 91, 90 or 80 classes.
    return LabelReadings(
        [_spread(names), _spread(names, first=1), tuple(names[number] for number in sorted(names))],
        f"The numbers in {source} count from 1 to {max(names)}, and the model's count of classes does not "
        f"show whether {names[1]!r} is class 0 or class 1. Number the classes from 0, with a line for each.",
    )


def _spread(names: Mapping[int, str], first: int = 0) -> Labels:
    """A skipped class is named by its id."""
    return tuple(names.get(number, str(number - first)) for number in range(first, max(names) + 1))


def _from_numbered_lines(path: Path, lines: Labels) -> LabelReadings | None:
    """For lines such as "0 person" or "person,0". None if their numbers cannot be class ids."""
    rows = _numbered_rows(lines)
    names = {int(row["id"]): _unquoted(row["name"].strip()) for row in rows}
    if not rows or len(names) < len(rows) or min(names) > 1 or _are_quantities(rows):
        return None
    by_id = _from_ids(path, names)
    in_order = list(names) == sorted(names)
    skips_few = max(names) <= (2 * len(names) if min(names) else len(names) - 1)
    if any(row["gap"] != " " for row in rows) or (in_order and skips_few):
        return by_id
    # After one space, the number may as well be part of the name, as in "30 slow".
    fault = "skip some values" if in_order else "are out of order"
    return LabelReadings(
        [*by_id.readings[:2], lines],
        f"The lines of {path} start with numbers that {fault}, and the model's count of classes does not "
        "show whether they are class ids. Write a line for each class in order, ??? for an unused one.",
    )


def _numbered_rows(lines: Labels) -> list[re.Match[str]]:
    """The lines, if all have one numbered form. A table may have comments, empty cells and headings too."""
    lines = tuple(filter(None, (line.rstrip(",;") for line in lines if not line.startswith("#"))))
    for form in (_ID_FIRST, _ID_LAST):
        rows = [row for line in lines if (row := form.fullmatch(line))]
        headings, table = lines[: len(lines) - len(rows)], lines[len(lines) - len(rows) :]
        has_heading = len(rows) > 1 and any(map(_HEADING.search, headings[-1:]))
        if rows and table == tuple(row.string for row in rows) and (has_heading or not headings):
            return rows
    return []


def _are_quantities(rows: Sequence[re.Match[str]]) -> bool:
    """As in "1 finger" and "2 fingers", or "0,5 l": without its number, each name would be the same."""
    stems = {re.sub(r"^[0-9\s]+|e?s?$", "", row["name"].lower()) for row in rows}
    return len(rows) > 1 and len(stems) == 1 and stems != {""} and all(len(row["gap"]) == 1 for row in rows)


def _unquoted(name: str) -> str:
    return quoted[2] if (quoted := _QUOTED.fullmatch(name)) else name
