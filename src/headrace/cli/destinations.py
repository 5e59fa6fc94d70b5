"""Where the lines of a run go: into one file, or into a file for each stream."""

import collections
import contextlib
import json
import re
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from headrace.cli.output import LineOutput
from headrace.errors import UsageError
from headrace.system import native

_JSON_LINE = re.compile(rb'\{"version": \d+, "stream": ("(?:[^"\\]|\\.)*")[^\0]*\}\n')
_UNSAFE = re.compile(r'^\.|[%\x00-\x1f\\:*?"<>|]')

Counts = Mapping[str, int | None]  # of lines, by stream; None is never reached


class OneFile:
    """A file, or standard output. Its lines are JSON that names the stream, unless there is an `only` one."""

    def __init__(self, path: Path | None, inputs: Sequence[Path], only: str | None = None) -> None:
        self._path, self._inputs, self._only = path, inputs, only

    def has_lines(self) -> bool:
        return self._path is not None and self._path.is_file() and self._path.stat().st_size > 0

    def keep_complete(self, counts: Counts) -> set[str]:
        """The streams that have so many lines. Lines of the other ones in `counts` are taken out."""
        found = collections.Counter[str | None]()
        if self._path is not None and self.has_lines():
            with self._path.open("rb") as lines:
                found.update(map(self._stream_of, lines))
        complete = {name for name, count in counts.items() if found[name] == count}
        if self._path is not None and (unwanted := {None, *counts.keys() - complete} & found.keys()):
            _filter(self._path.resolve(), lambda line: self._stream_of(line) not in unwanted)
        return complete

    def open(self, *, appends: bool) -> None:
        self.lines = LineOutput(self._path, self._inputs, appends=appends)

    def start(self) -> None:
        self.lines.start()

    def write(self, stream: str, line: str) -> None:
        self.lines.write(line)

    def end(self, stream: str) -> None:
        pass

    def close(self) -> None:
        self.lines.close()

    def _stream_of(self, line: bytes) -> str | None:
        """None for a line that was cut short."""
        if self._only is not None:
            return self._only if line.endswith(b"\n") and b"\0" not in line else None
        return json.loads(found[1]) if (found := _JSON_LINE.fullmatch(line)) else None


class FileForEach:
    """`folder/STREAM.txt`, in which a slash of the stream's name makes a subfolder."""

    def __init__(self, folder: Path, inputs: Sequence[Path], streams: Collection[str]) -> None:
        self._folder, self._inputs, self._streams = folder, inputs, streams
        self._open: dict[str, LineOutput] = {}
        _make_folder(folder)

    def has_lines(self) -> bool:
        return any(path.is_file() and path.stat().st_size for path in map(self._path_of, self._streams))

    def keep_complete(self, counts: Counts) -> set[str]:
        """The other files are replaced as their streams are read."""
        paths = {name: self._path_of(name) for name, count in counts.items() if count is not None}
        return {
            name
            for name, path in paths.items()
            if path.is_file() and path.read_bytes().count(b"\n") == counts[name]
        }

    def open(self, *, appends: bool) -> None:
        pass

    def start(self) -> None:
        pass

    def write(self, stream: str, line: str) -> None:
        self._lines(stream).write(line)

    def end(self, stream: str) -> None:
        with self._lines(stream) as lines:
            del self._open[stream]
            lines.start()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _lines(self, stream: str) -> LineOutput:
        if stream not in self._open:
            _make_folder((path := self._path_of(stream)).parent)
            self._open[stream] = LineOutput(path, self._inputs)
        return self._open[stream]

    def _path_of(self, stream: str) -> Path:
        return self._folder / f"{'/'.join(map(_escaped, stream.split('/')))}.txt"


def _escaped(name: str) -> str:
    unsafe = re.compile(f"^.|{_UNSAFE.pattern}") if native.is_device_name(name) else _UNSAFE
    return unsafe.sub(lambda found: f"%{ord(found[0]):02X}", name) or "%"


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}. Give -o another.") from None


def _filter(path: Path, is_kept: Callable[[bytes], bool]) -> None:
    """By way of a copy, so that the file is whole whenever the process is killed."""
    copy = path.with_name(f".{path.name}.copy")
    try:
        with path.open("rb") as old, copy.open("wb") as new:
            new.writelines(line for line in old if is_kept(line))
        shutil.copymode(path, copy)
        copy.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot take the unfinished recordings out of {path}: {error.strerror}. "
            "Make room for a copy of it."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            copy.unlink()
