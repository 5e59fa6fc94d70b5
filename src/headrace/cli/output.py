"""Where `run` writes: whole lines only, and never over anything that it should keep."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from headrace.errors import PipelineError, UsageError
from headrace.system import native

_RESULT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".txt")


class LineOutput:
    """A file, or standard output. A file's earlier content stays until `start` or the first line.

    One that `appends` keeps it.
    """

    def __init__(self, path: Path | None, inputs: Iterable[Path], *, appends: bool = False) -> None:
        self._path, self._appends = path, appends
        self._name = "standard output" if path is None else str(path)
        self._started = path is None
        self._created = path is not None and not os.path.lexists(path)
        try:
            flags = os.O_WRONLY | os.O_CREAT | native.OPEN_BINARY | (os.O_APPEND if appends else 0)
            self._descriptor = sys.stdout.fileno() if path is None else os.open(path, flags, 0o666)
        except OSError as error:
            raise UsageError(
                f"Cannot write {self._name}: {error.strerror}. Give -o a file in a folder you can write to."
            ) from None
        self._status = os.fstat(self._descriptor)
        self._is_file = stat.S_ISREG(self._status.st_mode)
        self._shares_terminal = os.isatty(self._descriptor) and sys.stdout.isatty()
        if clash := next((each for each in inputs if self.is_written_to(each)), None):
            self.close()
            raise UsageError(
                f"Writing to {self._name} would overwrite the input {clash}. Choose another output."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def lock(self) -> bool:
        """False if another process has locked it."""
        return native.try_lock(self._descriptor)

    def start(self) -> None:
        if not self._started and self._is_file and not self._appends:
            os.ftruncate(self._descriptor, 0)
        self._started = True

    def write(self, line: str) -> None:
        if self._shares_terminal:  # through the progress bar, which redraws itself below the line
            return print(line)
        self.start()
        data, written = f"{line}\n".encode(), 0
        try:
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError as error:
            if not self._is_file and native.is_reader_gone(error):
                raise BrokenPipeError from None
            if self._is_file and written:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._descriptor, os.lseek(self._descriptor, -written, os.SEEK_CUR))
            raise PipelineError(
                f"Cannot write {self._name}: {error.strerror}. The lines so far are whole. "
                "Make room, or write somewhere else with -o."
            ) from None
        return None

    def close(self) -> None:
        if self._path is not None:
            os.close(self._descriptor)
            if self._created and not self._started:
                self._path.unlink(missing_ok=True)

    def is_written_to(self, source: Path) -> bool:
        """By identity, so that links and other spellings of a path count."""
        if not self._is_file:
            return False
        try:
            if source.is_dir() and self._path is not None:  # a folder of pictures
                is_picture = not self._created and self._path.suffix.lower() not in _RESULT_SUFFIXES
                return is_picture and source.samefile(self._path.resolve().parent)
            return os.path.samestat(source.stat(), self._status)
        except (OSError, ValueError):
            return False
