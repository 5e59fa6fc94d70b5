"""A page with the live annotated streams and the pipeline's state.

The page asks for each picture when it is ready for one. So a slow browser only sees fewer, and any number
of streams share the six connections that a browser allows.
"""

import functools
import importlib.resources
import json
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Self
from urllib.parse import quote, unquote

from headrace.scaling.coordinator import Coordinator
from headrace.streaming.handles import runner_of
from headrace.streaming.snapshots import Snapshots, Wish
from headrace.watching.server import LOOPBACK, AnyPipeline, Reply, Server, checked
from headrace.watching.state import State

_SIDES = ("480", "960", "1920")  # that a picture may be asked to fit
_STATE_INTERVAL = 0.5
_FAREWELL_SECONDS = 1.0  # that closing waits for the open pages to learn of it
_PAGE_SECONDS = 3.0  # that a page counts as open after a request
_SCRIPTS = ("page", "common", "tiles", "closeup", "zones", "events")
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"


class Preview:
    """`with Preview(pipeline) as preview` serves the page at `preview.url`. It has no password."""

    url: str

    def __init__(self, pipeline: AnyPipeline, *, port: int = 8080, host: str = LOOPBACK) -> None:
        self._pipeline, self._address = checked(pipeline), (host, port)

    def __enter__(self) -> Self:
        self._snapshots, self._state, self._pages = Snapshots(), State(self._pipeline), _Pages()
        routes = {path: functools.partial(_file, *file) for path, file in _FILES.items()}
        changing = {"/state": self._tell_state, "/picture": self._picture, "/clip": self._clip}
        self._server = Server("the preview", *self._address, {**routes, **changing})
        self.url = f"{self._server.url}/"
        self._pipeline.observers.append(self._snapshots.notice)
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipeline.observers.remove(self._snapshots.notice)
        try:
            self._pages.bid_farewell()
        finally:
            self._server.close()
            self._snapshots = Snapshots()

    def _picture(self, query: Mapping[str, str]) -> Reply:
        if (side := query.get("side", "960")) not in _SIDES:
            return Reply(status=HTTPStatus.BAD_REQUEST)
        wish = Wish(
            unquote(query.get("stream", ""), errors="surrogatepass"), int(side), query.get("seen", "")
        )
        drawn, runner = self._snapshots.draw(wish), runner_of(self._pipeline)
        if drawn is None and isinstance(runner, Coordinator):
            drawn = runner.draw(wish)
        if drawn is None:
            return Reply(status=HTTPStatus.NO_CONTENT)
        return Reply(drawn.jpeg, {"Content-Type": "image/jpeg", "Picture-Tag": drawn.tag})

    def _clip(self, query: Mapping[str, str]) -> Reply:
        if (path := self._state.clip(query.get("key", ""))) is None:
            return Reply(status=HTTPStatus.NOT_FOUND)
        naming = f"inline; filename*=UTF-8''{quote(path.name, errors='replace')}"
        return Reply(path, {"Content-Type": "video/mp4", "Content-Disposition": naming})

    def _tell_state(self, query: Mapping[str, str]) -> Reply:
        if "page" in query:
            self._pages.hold(query["page"], has_heard="stopped" in query)
        state = {**self._state.now(), "stopped": self._pages.is_closing}
        return Reply(json.dumps(state).encode(), {"Content-Type": "application/json"})


class _Pages:
    """A browser cannot tell a closed port from a lost network, so each open page is told of the end."""

    def __init__(self) -> None:
        self._heard: dict[str, float] = {}
        self._changed = threading.Condition()
        self.is_closing = False

    def hold(self, page: str, *, has_heard: bool) -> None:
        """Let a page's request wait until it is time for the next state, or for the last."""
        with self._changed:
            self._forget_closed_pages()
            if has_heard:
                self._heard.pop(page, None)
                self._changed.notify_all()
            else:
                self._heard[page] = time.monotonic()
            self._changed.wait_for(lambda: self.is_closing, _STATE_INTERVAL)

    def bid_farewell(self) -> None:
        with self._changed:
            self._forget_closed_pages()
            self.is_closing = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._heard, _FAREWELL_SECONDS)

    def _forget_closed_pages(self) -> None:
        earliest = time.monotonic() - _PAGE_SECONDS
        self._heard = {page: heard for page, heard in self._heard.items() if heard > earliest}


def _file(name: str, type: str, query: Mapping[str, str]) -> Reply:
    content = (importlib.resources.files("headrace.watching") / "page" / name).read_bytes()
    return Reply(content, {"Content-Type": f"{type}; charset=utf-8", "Content-Security-Policy": _POLICY})
