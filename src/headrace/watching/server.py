"""A small HTTP server on threads of its own, so that no client can hold up a pipeline."""

import contextlib
import ipaddress
import os
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from headrace.checks import is_number
from headrace.errors import UsageError
from headrace.opening import BlockingPipeline, Pipeline
from headrace.pipeline import Statistics

AnyPipeline = Pipeline | BlockingPipeline
LOOPBACK = "127.0.0.1"

_CLIENT_SECONDS = 10  # of silence, before a connection is dropped
_MAX_CLIENTS = 64
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")  # any other gets the whole file
_SHUTDOWN_POLL_SECONDS = 0.1


class Reply(NamedTuple):
    body: bytes | Path = b""
    headers: Mapping[str, str] = {}
    status: HTTPStatus = HTTPStatus.OK


Routes = Mapping[str, Callable[[Mapping[str, str]], Reply]]  # by path; each takes the query


def checked(pipeline: AnyPipeline) -> AnyPipeline:
    if not isinstance(pipeline, AnyPipeline):
        raise UsageError(
            f"Cannot watch a {type(pipeline).__name__}. Pass what headrace.stream or open_pipeline gave."
        )
    return pipeline


def statistics_of(pipeline: AnyPipeline) -> Statistics | None:
    """None while the model compiles."""
    try:
        return pipeline.statistics()
    except UsageError:
        return None


class Server(socketserver.ThreadingTCPServer):
    """Listens from when it is made until `close`."""

    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port
    daemon_threads = True
    request_queue_size = _MAX_CLIENTS

    def __init__(self, purpose: str, host: str, port: int, routes: Routes) -> None:
        if not isinstance(host, str) or not host or not is_number(port, 0, 65535, whole=True):
            raise UsageError(
                f"Cannot serve {purpose} on host {host!r}, port {port!r}. "
                "Give an address, and a port up to 65535 or 0 for any free one."
            )
        self.routes = routes
        self._clients: set[socket.socket] = set()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            raise UsageError(
                f"Cannot serve {purpose} on {host}, port {port}: {getattr(error, 'strerror', error)}. "
                "Choose another port or address, or port 0 for any free one."
            ) from None
        self.is_private = _is_loopback(self.socket.getsockname()[0])
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        threading.Thread(
            target=self.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], name="headrace server", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._clients.add(request)
        return len(self._clients) <= _MAX_CLIENTS

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a browser may leave at any moment
            super().handle_error(request, client_address)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = _CLIENT_SECONDS
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        reply = self._reply()
        if isinstance(reply.body, Path):
            self._send_file(reply.body, reply.headers)
        else:
            self._begin(reply.status, len(reply.body), reply.headers)
            self.wfile.write(reply.body)

    def _send_file(self, path: Path, headers: Mapping[str, str]) -> None:
        """Players ask for ranges, and some play nothing without them."""
        try:
            file = path.open("rb")
        except OSError:
            return self._begin(HTTPStatus.NOT_FOUND, 0, {})
        with file:
            size, headers = file.seek(0, os.SEEK_END), {**headers, "Accept-Ranges": "bytes"}
            start, stop, status = 0, size, HTTPStatus.OK
            if wanted := _RANGE.fullmatch(self.headers.get("Range", "")):
                start, stop = int(wanted[1]), min(size, int(wanted[2] or size) + 1)
                if start >= stop:
                    unsatisfiable = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
                    return self._begin(unsatisfiable, 0, {"Content-Range": f"bytes */{size}"})
                status, headers["Content-Range"] = (
                    HTTPStatus.PARTIAL_CONTENT,
                    f"bytes {start}-{stop - 1}/{size}",
                )
            self._begin(status, stop - start, headers)
            if stop > start:
                self.connection.sendfile(file, start, stop - start)
        return None

    def _begin(self, status: HTTPStatus, length: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        for name, value in {**always, "Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _reply(self) -> Reply:
        try:
            target, host = urlsplit(self.path), urlsplit(f"//{self.headers.get('Host', LOOPBACK)}").hostname
        except ValueError:
            return Reply(status=HTTPStatus.BAD_REQUEST)
        # Any web page can point a name of its own at the loopback address, and then read the cameras.
        if self.server.is_private and not _is_loopback(host):
            return Reply(b"Open this page as localhost.\n", status=HTTPStatus.FORBIDDEN)
        route = self.server.routes.get(target.path)
        return Reply(status=HTTPStatus.NOT_FOUND) if route is None else route(dict(parse_qsl(target.query)))

    def log_message(self, format: str, *args: Any) -> None:
        pass
