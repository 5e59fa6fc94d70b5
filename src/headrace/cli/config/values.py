"""Turns TOML into Headrace's own objects. The keys of a table are the arguments of the Python call.

The calls' annotations say what each value is, so a new argument needs no change here.
"""

import inspect
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

import headrace
from headrace.cli import status
from headrace.cli.config.places import Place, nearest
from headrace.stages.sources import urls

_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
_WORDS: Mapping[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
}


@attrs.frozen
class Table:
    """The keys that a table may have. Text in its place stands for the first, if that is required."""

    kinds: Mapping[str, Any]
    required: Collection[str] = ()
    make: Callable[..., Any] = dict

    @classmethod
    def of(cls, call: Callable[..., Any], *, without: Collection[str] = (), **kinds: Any) -> "Table":
        """`kinds` replace the annotations of some arguments."""
        taken = {key: each for key, each in inspect.signature(call).parameters.items() if key not in without}
        required = [key for key, each in taken.items() if each.default is each.empty]
        hints = {key: kinds.get(key) or _annotation_of(each, call.__module__) for key, each in taken.items()}
        return cls(hints, required, call)


def _annotation_of(parameter: inspect.Parameter, module: str) -> Any:
    """Some modules import the names in their annotations only for type checkers."""
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    public = {name: getattr(headrace, name) for name in headrace.__all__}
    return typing.get_type_hints(holder, vars(sys.modules[module]), public)["it"]


def _alternatives(kind: Any) -> Iterator[Any]:
    if isinstance(kind, list) or typing.get_origin(kind) in (typing.Union, types.UnionType):
        for each in kind if isinstance(kind, list) else typing.get_args(kind):
            yield from _alternatives(each)
    elif kind not in (Ellipsis, type(None)):
        yield kind


def _is_a(kind: Any, base: type) -> bool:
    origin = typing.get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, base)


class Reader:
    """`tables` gives the form of classes that are not made by calling them, or not with all arguments."""

    def __init__(self, tables: Mapping[Any, Table], homes: Mapping[str, str]) -> None:
        """`homes` says where some keys belong, for when they stand in another table."""
        self._tables, self._homes = tables, homes

    def read(self, kind: Any, value: Any, place: Place) -> Any:
        """`kind` is an annotation, a Table, or a list of either to choose from."""
        kinds = list(_alternatives(kind))
        if Any in kinds or object in kinds:
            return _expanded(value, place) if isinstance(value, str) else value
        tables = [table for each in kinds if (table := self._table_for(each))]
        mappings = [each for each in kinds if _is_a(each, Mapping)]
        lists = [
            each for each in kinds if _is_a(each, Iterable) and typing.get_args(each) and each not in mappings
        ]
        elements = [element for each in lists for element in typing.get_args(each)]
        choices = [
            word for each in kinds if typing.get_origin(each) is Literal for word in typing.get_args(each)
        ]
        match value:
            case dict() if tables:
                return self.build(max(tables, key=lambda each: len(each.kinds.keys() & value)), value, place)
            case dict() if mappings:
                element = typing.get_args(mappings[0])[1]
                return {key: self.read(element, each, place / key) for key, each in value.items()}
            case list() if lists:
                return [self.read(elements, each, place / index) for index, each in enumerate(value)]
            case bool() if bool in kinds:
                return value
            case bool() if tables and not (value and tables[0].required):
                return self.build(tables[0], {}, place) if value else None
            case int() | float() if type(value) is not bool and (float in kinds or type(value) in kinds):
                return value
            case int() if tables and len(tables[0].required) == 1 and type(value) is int:
                return self.build(tables[0], dict.fromkeys(tables[0].required, value), place, is_short=True)
            case str() if any(_is_a(each, os.PathLike) for each in kinds):
                return _path(value, place)
            case str() if str in kinds or _expanded(value, place) in choices:
                return _expanded(value, place)
            case str() if choices:
                raise place.error(f"it cannot be {value!r}. {nearest(value, choices)}")
            case str() if tables and len(tables[0].required) == 1:
                return self.build(tables[0], dict.fromkeys(tables[0].required, value), place, is_short=True)
            case str() | dict() if (
                lists and (elements != [Any]) and (str in _alternatives(elements) or isinstance(value, dict))
            ):
                return [self.read(elements, value, place)]
        wanted = [words for each, words in _WORDS.items() if each in kinds] + list(map(repr, choices))
        wanted += (
            ["a path in quotes"] * (Path in kinds)
            + ["a list"] * bool(lists)
            + ["a table"] * bool(tables or mappings)
        )
        raise place.error(f"it must be {' or '.join(wanted)}, not {_described(value)}.")

    def arguments(self, table: Table, given: Mapping[str, Any], place: Place) -> dict[str, Any]:
        self.check_keys(table, given, place)
        return {key: self.read(table.kinds[key], value, place / key) for key, value in given.items()}

    def check_keys(self, table: Table, given: Mapping[str, Any], place: Place) -> None:
        for key in given:
            if key in self._homes and key not in table.kinds:
                raise (place / key).error(f"this key belongs {self._homes[key]}.")
            if key not in table.kinds:
                raise (place / key).error(f"there is no such key. {nearest(key, table.kinds)}")

    def build(self, table: Table, given: Mapping[str, Any], place: Place, *, is_short: bool = False) -> Any:
        if is_short:
            arguments = {key: self.read(table.kinds[key], value, place) for key, value in given.items()}
        else:
            arguments = self.arguments(table, given, place)
        if missing := [key for key in table.required if key not in arguments]:
            raise place.error(f"the key {missing[0]!r} is missing.")
        with place.blamed():
            return table.make(**arguments)

    def _table_for(self, kind: Any) -> Table | None:
        if isinstance(kind, Table):
            return kind
        if not isinstance(kind, type):
            return None
        is_settings = attrs.has(kind) and kind.__name__ in headrace.__all__ and kind is not headrace.Fork
        return self._tables.get(kind) or (Table.of(kind) if is_settings else None)


def _described(value: Any) -> str:
    """Text is not quoted, as it may be a password."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    kinds: Mapping[type, str] = {str: "text", list: "a list", dict: "a table"}
    return kinds.get(type(value), "a date or time")


def _expanded(text: str, place: Place) -> str:
    """With each ${NAME} taken from the environment. $${ stands for ${."""

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if found[2] not in os.environ:
            raise place.error(f"the environment has no variable {found[2]!r}. Set it, or write $${{ for ${{.")
        status.keep_secret(os.environ[found[2]], found[0])
        return os.environ[found[2]]

    return _VARIABLE.sub(value, text)


def _path(text: str, place: Place) -> urls.Masked:
    """A path is relative to the config file. A URL stays as it is."""
    real, shown = os.path.expanduser(_expanded(text, place)), urls.redact(text)  # noqa: PTH111
    if not real or re.search(r"[\x00-\x1f]", real):
        raise place.error("the path is empty, or has a control character. Write / or \\\\ for a backslash.")
    if "://" in real or real == "-" or Path(real).is_absolute():
        return urls.masked(real, shown)
    return urls.masked(str(place.file.parent / real), str(place.file.parent / shown))
