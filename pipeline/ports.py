"""What a stage takes and gives, read from its type arguments, and whether two stages fit."""

import typing
from types import UnionType
from typing import Any

import attrs

from headrace.errors import UsageError
from headrace.pipeline.stage import Stage


@attrs.frozen
class Port:
    """The kinds of value that may pass. With none, the stage does not say, and anything fits."""

    kinds: tuple["Kind", ...] = ()

    @classmethod
    def of(cls, annotation: object) -> "Port":
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Union, UnionType):
            members = [cls.of(member).kinds for member in arguments]
            return cls(sum(members, ()) if all(members) else ())
        named = type(None) if annotation is None else origin or annotation
        # A protocol or a TypedDict cannot be checked by class.
        is_structural = getattr(named, "_is_protocol", False) or typing.is_typeddict(named)
        if not isinstance(named, type) or named is Any or is_structural:
            return cls()
        has_places = origin is tuple and Ellipsis not in arguments
        return cls((Kind(named, tuple(map(cls.of, arguments)) if has_places else None),))

    @property
    def classes(self) -> tuple[type, ...]:
        return tuple(kind.cls for kind in self.kinds)

    def accepts(self, given: "Port") -> bool:
        return not self.kinds or all(any(kind.accepts(each) for kind in self.kinds) for each in given.kinds)

    def __str__(self) -> str:
        return " | ".join(map(str, self.kinds)) or "Any"


@attrs.frozen
class Kind:
    cls: type
    places: tuple[Port, ...] | None = None  # of a tuple of known length

    def accepts(self, given: "Kind") -> bool:
        if self.places is None or given.places is None:
            return issubclass(given.cls, self.cls)
        return len(self.places) == len(given.places) and all(map(Port.accepts, self.places, given.places))

    def __str__(self) -> str:
        return self.cls.__name__ + ("" if self.places is None else f"[{', '.join(map(str, self.places))}]")


def ports(stage: Stage[Any, Any]) -> tuple[Port, Port]:
    for cls in type(stage).__mro__:
        for base in vars(cls).get("__orig_bases__", ()):
            if typing.get_origin(base) is Stage:
                takes, gives = typing.get_args(base)
                return Port.of(takes), Port.of(gives)
    return Port(), Port()


def check_link(giver: str, given: Port, taker: str, taken: Port) -> None:
    if not taken.accepts(given):
        raise UsageError(
            f"The stages do not fit: {giver} gives {given}, but {taker} takes {taken}. "
            "Change their order, or put a stage between them."
        )
