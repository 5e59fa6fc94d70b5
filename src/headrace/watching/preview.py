"""A page with the live annotated streams and the pipeline's state.

The page asks for each picture when it is ready for one. So a slow browser only sees fewer, and any number
of streams share the six connections that a browser allows.
"""

import functools
import importlib.resources
import itertools
import json
import math
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, unquote

import attrs

from headrace.stages.pictures.picture import Picture
from headrace.stages.results.drawing import jpeg
from headrace.stages.results.result import Result
from headrace.watching.server import LOOPBACK, AnyPipeline, Reply, Server, checked, statistics_of

_MAX_STREAMS = 64  # on the page, and so pictures in memory
_WATCHED_INTERVAL, _UNWATCHED_INTERVAL = 1 / 30, 2.0  # seconds between copies of a stream's picture
_WATCH_SECONDS = 2.0  # that a request for a picture counts as watching
_LONGEST_SIDE, _QUALITY = 960, 80
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"
_STATES_BY_INTEREST = ("running", "reconnecting", "connecting", "failed", "finished", "stopped", "queued")
_STREAM_FIELDS = ("name", "source", "state", "error", "delivered", "dropped", "failed", "latency_seconds")


@attrs.define
class _Snapshot:
    number: int
    taken: float
    result: Result
    jpeg: bytes | None = None


class Preview:
    """`with Preview(pipeline) as preview` serves the page at `preview.url`. It has no password."""

    url: str

    def __init__(self, pipeline: AnyPipeline, *, port: int = 8080, host: str = LOOPBACK) -> None:
        self._pipeline, self._address = checked(pipeline), (host, port)
        self._snapshots: dict[str, _Snapshot] = {}  # the oldest first
        self._watched_until: dict[str, float] = {}
        self._numbers = itertools.count(1)
        self._drawing = threading.Lock()  # however many browsers there are, they get one core

    def __enter__(self) -> Self:
        routes = {path: functools.partial(_file, *file) for path, file in _FILES.items()}
        self._server = Server(
            "the preview", *self._address, {**routes, "/state": self._state, "/picture": self._picture}
        )
        self.url = f"{self._server.url}/"
        self._pipeline.observers.append(self._notice)
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipeline.observers.remove(self._notice)
        self._server.close()
        self._snapshots = {}

    def _notice(self, result: Result, picture: Picture) -> None:
        """Runs on the pipeline's thread for every frame."""
        now, name, snapshots = time.monotonic(), result.stream, self._snapshots
        if last := snapshots.get(name):
            is_watched = now < self._watched_until.get(name, -math.inf)
            if now - last.taken < (_WATCHED_INTERVAL if is_watched else _UNWATCHED_INTERVAL):
                return
        elif len(snapshots) >= _MAX_STREAMS:
            oldest = next(iter(snapshots))
            if now - snapshots[oldest].taken < 2 * _UNWATCHED_INTERVAL:
                return
            self._watched_until.pop(oldest, None)
        copy = attrs.evolve(result, image=picture.detached())
        others = [each for each in snapshots.items() if each[0] != name][1 - _MAX_STREAMS :]
        self._snapshots = dict([*others, (name, _Snapshot(next(self._numbers), now, copy))])

    def _picture(self, query: Mapping[str, str]) -> Reply:
        name = unquote(query.get("stream", ""), errors="surrogatepass")
        if (snapshot := self._snapshots.get(name)) is None:
            return Reply(status=HTTPStatus.NO_CONTENT)
        self._watched_until[name] = time.monotonic() + _WATCH_SECONDS
        if query.get("seen") == str(snapshot.number):
            return Reply(status=HTTPStatus.NO_CONTENT)
        with self._drawing:
            if snapshot.jpeg is None:
                snapshot.jpeg = jpeg(
                    snapshot.result, annotate=True, quality=_QUALITY, longest_side=_LONGEST_SIDE
                )
        return Reply(snapshot.jpeg, {"Content-Type": "image/jpeg", "Picture-Number": str(snapshot.number)})

    def _state(self, query: Mapping[str, str]) -> Reply:
        state: dict[str, Any] = {"time": time.monotonic(), "open": False}
        if statistics := statistics_of(self._pipeline):
            streams = [each for each in statistics.streams.values() if each.state in _STATES_BY_INTEREST]
            shown = sorted(streams, key=lambda each: _STATES_BY_INTEREST.index(each.state))[:_MAX_STREAMS]
            names, device = {each.name for each in shown}, self._pipeline.device
            state |= {
                "open": True,
                "device": "Host" if device is None else device.name,
                "streams": [
                    {field: getattr(each, field) for field in _STREAM_FIELDS}
                    | {"key": quote(each.name, errors="surrogatepass")}
                    for each in streams
                    if each.name in names
                ],
                "stream_count": len(streams),
                "running": sum(each.state == "running" for each in streams),
                "delivered": sum(each.delivered for each in streams),
                "stages": [attrs.asdict(each) for each in statistics.stages.values()],
                "slots": statistics.slots,
                "free_slots": statistics.free_slots,
                "unread_results": statistics.unread_results,
            }
        return Reply(json.dumps(state).encode(), {"Content-Type": "application/json"})


def _file(name: str, type: str, query: Mapping[str, str]) -> Reply:
    content = (importlib.resources.files("headrace.watching") / "page" / name).read_bytes()
    return Reply(content, {"Content-Type": f"{type}; charset=utf-8", "Content-Security-Policy": _POLICY})
