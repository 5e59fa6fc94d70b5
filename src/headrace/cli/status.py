"""How a command reports and ends: logs, errors, signals and exit statuses."""

import contextlib
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Self

from headrace.system import native

FAILED = 1
UNUSABLE = 2
INTERRUPTED = 130
READER_GONE = 141  # as a shell shows death by SIGPIPE

_GRACE_SECONDS = 0.5
_SHORTEST_SECRET = 4  # a shorter one is part of too many words and numbers
_secrets: dict[str, str] = {}


def keep_secret(secret: str, shown: str) -> None:
    """From now on, errors and logs have `shown` in its place."""
    if len(secret) >= _SHORTEST_SECRET:
        _secrets.update(dict.fromkeys([secret, repr(secret)[1:-1]], shown))


def _without_secrets(text: str) -> str:
    secrets = sorted(_secrets.copy(), key=len, reverse=True)
    return (
        re.sub("|".join(map(re.escape, secrets)), lambda found: _secrets[found[0]], text) if secrets else text
    )


def report(error: object) -> None:
    print(f"Error: {_without_secrets(str(error))}", file=sys.stderr)


class _StandardError(logging.Handler):
    """Looks up the stream for each record, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.title()}: "
        with contextlib.suppress(OSError):
            sys.stderr.write(f"{prefix}{_without_secrets(self.format(record))}\n")


def log_to_standard_error() -> None:
    logger = logging.getLogger("headrace")
    logger.handlers = [_StandardError()]
    logger.setLevel(logging.INFO)
    logging.getLogger("headrace.pipeline").setLevel(logging.WARNING)  # commands report failed streams


def silence_standard_output() -> None:
    """Keep Python's last flush from complaining about a pipe that is known to be closed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Interrupts:
    """Inside it, SIGTERM acts as Ctrl-C does, and both can be held off briefly."""

    def __init__(self) -> None:
        self._holding = False
        self._grace: threading.Timer | None = None

    def __enter__(self) -> Self:
        self._earlier = {each: signal.signal(each, self._on_signal) for each in native.STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def held_off(self) -> Iterator[None]:
        """Let the block finish first, unless it is stuck, as a write to a stalled reader can be."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
            if self._grace is not None:
                self._grace.cancel()
        if self._grace is not None:
            raise KeyboardInterrupt

    def _on_signal(self, number: int, frame: object) -> None:
        if not self._holding or self._grace is not None:
            raise KeyboardInterrupt
        self._grace = threading.Timer(_GRACE_SECONDS, native.interrupt_main_thread, (number,))
        self._grace.start()
