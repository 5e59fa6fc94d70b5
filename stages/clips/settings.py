"""What a user asks of clips."""

import os
from collections.abc import Iterable
from pathlib import Path

import attrs

from headrace.checks import check_number, refusal

LONGEST_BEFORE, LONGEST_AFTER = 60, 3600


def _folder(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise refusal("The folder for clips", folder, "a path")
    return Path(folder).expanduser().absolute()  # now, in case the program changes its folder


def _words(on: Iterable[str] | str | None) -> tuple[str, ...] | None:
    if on is None:
        return None
    words = tuple(on) if isinstance(on, Iterable) and not isinstance(on, str) else (on,)
    if not words or not all(isinstance(each, str) for each in words):
        raise refusal("on", on, "kinds or names of events, such as ['enter', 'door'], or left out for all")
    return words


@attrs.frozen
class Clips:
    """Saves the source's own packets as MP4, from `before` an event until `after` it, in seconds.

    `on` chooses events by kind or by name. With `max_gigabytes`, the folder's oldest clips make room.
    """

    folder: Path = attrs.field(converter=_folder)
    before: float = attrs.field(default=5.0, kw_only=True)
    after: float = attrs.field(default=5.0, kw_only=True)
    on: tuple[str, ...] | None = attrs.field(default=None, converter=_words, kw_only=True)
    max_gigabytes: float | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_number("before", self.before, zero=True, most=LONGEST_BEFORE, unit="seconds")
        check_number("after", self.after, zero=True, most=LONGEST_AFTER, unit="seconds")
        if self.max_gigabytes is not None:
            check_number("max_gigabytes", self.max_gigabytes)
