"""The record, beside an output, of which recordings are complete in it. `--resume` goes by this.

Each entry says how many lines its recording gave, and counts only if the output still has just so many. So
neither file needs to reach the disk before the other, and a kill or a power cut can come at any moment.
"""

import contextlib
import functools
import json
import os
import zlib
from pathlib import Path
from typing import Any

from headrace.cli.job import Job
from headrace.cli.output import LineOutput
from headrace.errors import UsageError
from headrace.stages.sources.source import Source

VERSION = 1
START_AGAIN = "Write to another output, or leave out --resume to start again."

Entry = dict[str, Any]


def is_recording(source: Source) -> bool:
    """It has an end, and reading it again gives the same frames."""
    return not (source.loop or source.may_be_a_camera)


class Journal:
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._output = path, job.output
        self._lines = LineOutput(path, job.files, appends=job.output.resume)
        if not self._lines.lock():
            self._lines.close()
            raise UsageError(f"Another run is writing {job.output.file}. Wait for it, or write elsewhere.")
        self._expected: dict[str, Entry] = {}
        self._checksum = functools.cache(_checksum)
        self.has_begun = False
        self.expect(job)

    def expect(self, job: Job) -> None:
        """Sizes are taken before the reading, so a file that grows meanwhile will be read again."""
        home = self.path.resolve().parent
        self._expected = {
            name: {"stream": name, **_identity(source, home), "settings": job.recipes[name]}
            for name, source in job.sources.items()
            if is_recording(source)
        }

    def read(self) -> dict[str, int | None]:
        """For each recording of this job, the lines that it gave, or None if it has to be read."""
        whole, newline, torn = self.path.read_bytes().rpartition(b"\n")
        entries = {}
        if whole:
            header, *lines = whole.split(b"\n")
            self._check_header(header)
            for line in lines:
                with contextlib.suppress(ValueError, KeyError, TypeError):  # a power cut can leave any bytes
                    entry = json.loads(line)
                    entries[entry["stream"]] = entry
            self.has_begun = True
        counts = {name: self._lines_of(name, entries.get(name)) for name in self._expected}
        if torn:
            os.truncate(self.path, len(whole + newline))
        return counts

    def begin(self) -> None:
        if not self.has_begun:
            self._lines.write(json.dumps({"version": VERSION, "format": self._output.format}))
            self.has_begun = True

    def note_complete(self, stream: str, lines: int) -> None:
        if stream in self._expected:
            self._lines.write(self._as_json({**self._expected[stream], "lines": lines}))

    def close(self) -> None:
        self._lines.close()

    def _as_json(self, entry: Entry) -> str:
        return json.dumps(entry, default=self._checksum)

    def _check_header(self, line: bytes) -> None:
        try:
            header = json.loads(line)
            version, format = header["version"], header["format"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self.path} is not the record of a run. {START_AGAIN}") from None
        if version != VERSION:
            raise UsageError(
                f"{self.path} has version {version!r}, not {VERSION}. Upgrade Headrace to resume."
            )
        if format != self._output.format:
            raise UsageError(
                f"{self._output.file} was begun with --format {format}. Give that. {START_AGAIN}"
            )

    def _lines_of(self, name: str, earlier: Entry | None) -> int | None:
        if earlier is None:
            return None
        now, place = (
            json.loads(self._as_json(self._expected[name])),
            f"In {self._output.file}, stream {name!r}",
        )
        if earlier["file"] != now["file"]:
            raise UsageError(
                f"{place} is {earlier['file']}, and now it would be {now['file']}. "
                f"Give the sources as before. {START_AGAIN}"
            )
        old, new = earlier["settings"], now["settings"]
        if changed := sorted(key for key in {*old, *new} if old.get(key) != new.get(key)):
            raise UsageError(
                f"{place} was read with other settings: {', '.join(changed)}. "
                f"Give the same ones. {START_AGAIN}"
            )
        return int(earlier["lines"]) if earlier["size"] == now["size"] else None


def _identity(source: Source, home: Path) -> Entry:
    """The path is relative, so that an archive and its output can move together."""
    if source.kind != "file":
        return {"file": source.label, "size": None}
    path, size = Path(source.location), None
    with contextlib.suppress(OSError):  # its stream will say what is wrong
        size = sum(1 for _ in path.iterdir()) if path.is_dir() else path.stat().st_size
    real = Path(os.path.realpath(path))
    return {
        "file": Path(os.path.relpath(real, home) if real.drive == home.drive else real).as_posix(),
        "size": size,
    }


def _checksum(path: Path) -> str:
    try:
        return f"crc32 {zlib.crc32(path.read_bytes()):08x}"
    except OSError:  # a name from the zoo, or an hf:// address
        return path.name
