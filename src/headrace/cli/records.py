"""A run's results in the format that was asked for, and what a later run needs in order to go on."""

import collections
import contextlib
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from headrace.cli.destinations import FileForEach, OneFile
from headrace.cli.job import Job
from headrace.cli.journal import START_AGAIN, Journal, is_recording
from headrace.cli.output import LineOutput
from headrace.errors import UsageError
from headrace.pipeline import StreamStatistics
from headrace.pipeline.events import Event
from headrace.stages.results.result import Result, tally_of
from headrace.stages.sinks.coco import coco_lines
from headrace.stages.sinks.first_boxes import FirstBoxes
from headrace.stages.sinks.mot import mot_lines

EVENTS_VERSION = 1


class Records:
    """Once it is entered, `complete` names the recordings that an earlier run has dealt with."""

    def __init__(self, job: Job) -> None:
        self._job, self._format, self._path = job, job.output.format, job.output.path
        self._is_tracked = bool(job.settings.get("track"))
        self._first_boxes = FirstBoxes() if self._is_tracked and self._format in ("mot", "coco") else None
        self._counts = collections.Counter[str]()  # of lines, by stream
        self._journal: Journal | None = None
        self._spool: Path | None = None  # for COCO: the results as JSON lines
        self._has_started = self._is_done = False
        self._latest: dict[str, Result] = {}  # of the streams with zones
        self.complete: set[str] = set()
        # The pipeline adds each event here just before its result, or the stream's end, is handed over.
        self.unwritten_events: list[Event] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._to_close:
            self._to_close.callback(self._tidy_up)
            self._destination = self._choose_destination()
            self._open_journal()
            if self._job.output.resume:
                self._resume()
            self._destination.open(appends=self._job.output.resume)
            self._to_close.callback(self._destination.close)
            self._to_close = self._to_close.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Ctrl-C is how a run over cameras ends, so it leaves whole files too."""
        with self._to_close:
            is_done, self._is_done = self._is_done, False
            if self._has_started and (error is None or isinstance(error, KeyboardInterrupt)):
                for result in self._first_boxes.rest() if self._first_boxes else ():
                    self._write(result)
                self._write_events()
                self._write_coco()
            self._is_done = is_done

    def expect(self, job: Job) -> None:
        if self._journal is not None:
            self._journal.expect(job)

    def write(self, result: Result) -> None:
        if self._format == "events":
            self._start()
            return self._write_events()
        self.unwritten_events.clear()
        if tally_of(result) is not None:
            self._latest[result.stream] = result
        if ready := result if self._first_boxes is None else self._first_boxes.exchange(result):
            self._write(ready)
        return None

    def end(self, stream: StreamStatistics) -> None:
        if self._first_boxes is not None and (last := self._first_boxes.end(stream.name)):
            self._write(last)
        self._write_events()
        self._latest.pop(stream.name, None)
        if stream.delivered or stream.state == "finished":
            self._start()
            self._destination.end(stream.name)
        lines = self._counts.pop(stream.name, 0)
        if self._journal is not None and stream.state == "finished" and not stream.failed:
            self._journal.note_complete(stream.name, lines)

    def finish(self, *, ended_well: bool) -> None:
        """Every stream has ended."""
        if ended_well:
            self._start()
            self._is_done = True

    def _start(self) -> None:
        if not self._has_started:
            self._destination.start()
            if self._journal is not None:
                self._journal.begin()
            self._has_started = True

    def _write(self, result: Result) -> None:
        if self._format == "mot":
            self._write_lines(result.stream, mot_lines(result, is_tracked=self._is_tracked))
        else:
            self._write_lines(result.stream, [json.dumps(result.to_dict())])

    def _write_events(self) -> None:
        events, self.unwritten_events[:] = list(self.unwritten_events), []
        for stream, own in itertools.groupby(events, lambda event: event.stream):
            if self._format == "events":
                start = {"version": EVENTS_VERSION, "stream": stream}
                self._write_lines(stream, [json.dumps(start | each.to_dict()) for each in own])
            elif self._format == "jsonl":
                self._write_lines(stream, [json.dumps(self._closing(stream, own))])

    def _closing(self, stream: str, events: Iterable[Event]) -> dict[str, object]:
        """A line for the events that no frame brought. Whatever reads results can read it."""
        last = self._latest.get(stream, Result(stream=stream))
        kept = {
            name: getattr(last, name) for name in ("source", "frame", "time", "timestamp", "width", "height")
        }
        return Result(stream=stream, events=events, **kept).to_dict() | {"end": True}

    def _write_lines(self, stream: str, lines: Iterable[str]) -> None:
        self._start()
        for line in lines:
            self._destination.write(stream, line)
            self._counts[stream] += 1

    def _choose_destination(self) -> OneFile | FileForEach:
        job, path = self._job, self._path
        if self._format == "coco":
            self._coco = self._to_close.enter_context(LineOutput(path, job.inputs))
            if path is not None and path.is_file():
                self._spool = path.with_name(f"{path.name}.lines")
            else:
                self._spool = Path(self._to_close.enter_context(tempfile.TemporaryDirectory()), "lines")
            return OneFile(self._spool, job.inputs)
        if self._format == "events" and not job.can_change:
            raise UsageError("--format events needs zones or lines. Give them in a file, with --config.")
        if self._format != "mot":
            return OneFile(path, job.inputs)
        names_a_folder = path is not None and (path.is_dir() or str(job.output.file).endswith(("/", os.sep)))
        if len(job.sources) == 1 and not job.folders and not names_a_folder and not job.can_change:
            return OneFile(path, job.inputs, only=next(iter(job.sources)))
        if path is None:
            raise UsageError("--format mot writes a file for each stream. Name their folder with -o.")
        return FileForEach(path, job.files, job.sources)

    def _open_journal(self) -> None:
        job, path, resumes = self._job, self._path, self._job.output.resume
        is_folder = isinstance(self._destination, FileForEach)
        if path is None or (path.exists() and not path.is_file() and not is_folder):
            if resumes:
                raise UsageError("--resume needs the results in a file. Name one with -o.")
        elif resumes or any(map(is_recording, job.sources.values())):
            place = path / ".resume" if is_folder else path.with_name(f"{path.name}.resume")
            if resumes or os.access(place.parent, os.W_OK):
                self._journal = Journal(place, job)
                self._to_close.callback(self._journal.close)

    def _resume(self) -> None:
        assert self._journal is not None and self._path is not None
        if self._format in ("mot", "coco") and not all(map(is_recording, self._job.sources.values())):
            raise UsageError(
                f"--format {self._format} numbers frames, and a camera's numbers start again with each run. "
                "Leave out --resume, or use another format."
            )
        counts = self._journal.read()
        has_coco = self._format == "coco" and self._path.stat().st_size
        if not self._journal.has_begun and (has_coco or self._destination.has_lines()):
            raise UsageError(
                f"{self._path} is not empty, and there is no {self._journal.path} to say what is complete in "
                f"it. A run that reached its end without --resume leaves none. {START_AGAIN}"
            )
        if self._journal.has_begun:
            self.complete = self._destination.keep_complete(counts)
            print(f"Resuming: {len(self.complete)} of {len(counts)} recordings are complete", file=sys.stderr)

    def _write_coco(self) -> None:
        if self._spool is not None:
            with self._spool.open("rb") as results:
                for line in coco_lines(results):
                    self._coco.write(line)

    def _tidy_up(self) -> None:
        """A folder gets new recordings, so its run is never over. Nor is one that was asked to resume."""
        is_over = self._is_done and not (self._job.folders or self._job.output.resume)
        if self._has_started and (is_over or self._journal is None):
            for path in filter(None, [self._journal.path if self._journal else None, self._spool]):
                path.unlink(missing_ok=True)
