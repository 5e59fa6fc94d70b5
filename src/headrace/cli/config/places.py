"""Where in a config file a value stands, and errors that say so."""

import contextlib
import difflib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import attrs

from headrace.errors import HeadraceError, UsageError


class ConfigError(UsageError):
    """Its message names a place already."""


@attrs.frozen
class Place:
    file: Path
    keys: tuple[str | int, ...] = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.file, (*self.keys, key))

    def __str__(self) -> str:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{_as_key(key)}" for key in self.keys)
        return f"{self.file}, {path.removeprefix('.')}" if path else str(self.file)

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self}: {problem}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except HeadraceError as error:
            raise self.error(str(error).replace("Add track=True", "Add `track = true` at the top")) from None


def _as_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)


def nearest(word: str, known: Collection[str]) -> str:
    """A sentence that offers the right word, or else all of them."""
    if close := difflib.get_close_matches(word.lower().replace("-", "_"), known, 1, 0.65):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(known)}."
