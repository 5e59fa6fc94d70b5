"""A timeline of actors, channels and kernels, in the Trace Event Format that ui.perfetto.dev opens."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.errors import PipelineError, UsageError

if TYPE_CHECKING:
    from headrace.stages.execution.compiled import Execution
    from headrace.stages.execution.work import Work

_START = b'[{"name": "headrace trace", "ph": "M", "pid": 0, "args": {"version": 1}}'
_ACTORS, _CHANNELS, _QUEUES = 1, 2, 3
_GROUP_NAMES = {_ACTORS: "Actors", _CHANNELS: "Channels", _QUEUES: "OpenCL queues"}


class Trace:
    """Written as it grows, from the pipeline's thread. Perfetto also reads a file that was never closed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"trace cannot be {path!r}. Give the path of a file to write.")
        self._path = Path(path)
        try:
            if self._path.is_file() and not _is_empty_or_a_trace(self._path):
                raise UsageError(f"The trace would overwrite {path}, which is no trace. Choose another file.")
            self._file = self._path.open("wb", buffering=0)
        except OSError as error:
            raise UsageError(
                f"Cannot write the trace {path}: {error.strerror}. Choose another file."
            ) from None
        self._zero = time.perf_counter()
        self._tracks: dict[object, int] = {}
        self._device_zeros: dict[object, int] = {}
        self._error: OSError | None = None
        self._length = 0
        self._write(_START)
        self._add(*(_name("process_name", group, 0, name) for group, name in _GROUP_NAMES.items()))

    def batch(self, actor: str, started: float, ended: float, frames: int, queued: int) -> None:
        """An actor handled a batch between two readings of `time.perf_counter`."""
        start, end = ((each - self._zero) * 1e6 for each in (started, ended))
        self._add(
            _span(actor, _ACTORS, self._track(_ACTORS, actor, actor), start, end, frames=frames),
            {"name": actor, "ph": "C", "pid": _CHANNELS, "ts": round(start, 3), "args": {"queued": queued}},
        )

    def device(self, execution: "Execution", work: "Work") -> None:
        """A batch has finished on the device."""
        from headrace.stages.execution.opencl import device_executors  # only a device needs pyopencl

        plans = {each.name: each.subgraph.plan for each in device_executors(execution.executors)}
        for name, events in work.kernel_events.items():
            track, zero = self._track(_QUEUES, (execution, name), name), self._device_zero(execution)
            launches = [(each.node, each.template) for each in plans[name].launches] if name in plans else []
            spans = []
            for event, (node, kernel) in zip(events, launches or [(name, name)] * len(events), strict=True):
                start, end = (event.profile.start - zero) / 1e3, (event.profile.end - zero) / 1e3
                spans.append(_span(node, _QUEUES, track, start, end, kernel=kernel, frames=work.frames))
            self._add(*spans)

    def close(self) -> None:
        if self._file.closed:
            return
        self._write(b"]\n")
        self._file.close()
        if self._error is not None:
            raise PipelineError(
                f"Cannot write the trace {self._path}: {self._error.strerror}. It is whole up to that point. "
                "Make room, or choose another file."
            )

    def _track(self, group: int, key: object, name: str) -> int:
        if key not in self._tracks:
            self._tracks[key] = len(self._tracks) + len(_GROUP_NAMES) + 1
            self._add(_name("thread_name", group, self._tracks[key], name))
        return self._tracks[key]

    def _device_zero(self, execution: "Execution") -> int:
        """What the device's clock showed, in nanoseconds, when the trace began."""
        import pyopencl as cl

        device = execution.device
        if device is not None and device not in self._device_zeros:
            queue = device.new_queue(profile=True)
            now, marker = time.perf_counter(), cl.enqueue_marker(queue)
            marker.wait()
            self._device_zeros[device] = marker.profile.queued - round((now - self._zero) * 1e9)
        return self._device_zeros[device]

    def _add(self, *events: dict[str, Any]) -> None:
        if events:
            self._write(b",\n" + json.dumps(events)[1:-1].encode())

    def _write(self, data: bytes) -> None:
        """A full disk ends the trace at a whole event. The run goes on, and `close` reports it."""
        try:
            rest = memoryview(data)
            while rest and self._error is None:
                rest = rest[self._file.write(rest) :]
            self._length += len(data)
        except OSError as error:
            self._error = error
            with contextlib.suppress(OSError):
                self._file.truncate(self._length)


def _is_empty_or_a_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return _START.startswith(file.read(len(_START) // 2))


def _name(kind: str, group: int, track: int, name: str) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "pid": group, "tid": track, "args": {"name": name}}


def _span(name: str, group: int, track: int, start: float, end: float, **details: Any) -> dict[str, Any]:
    times = {"ts": round(start, 3), "dur": round(end - start, 3)}  # microseconds
    return {"name": name, "ph": "X", "pid": group, "tid": track, **times, "args": details}
