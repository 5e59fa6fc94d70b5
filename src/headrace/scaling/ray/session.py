"""This process's connection to Ray, which all its open clusters share."""

import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import trio

from headrace.errors import PipelineError, UsageError
from headrace.pipeline.actor import describe
from headrace.pipeline.loops import Lane, settled
from headrace.scaling.ray.internals import on_loopback
from headrace.scaling.ray.local import local_ray
from headrace.threads import stop_before_earlier_exit_hooks

LOCAL, AUTO = "local", "auto"

T = TypeVar("T")

_KNOCK_SECONDS = 5.0
_CONNECT_SECONDS = 20.0
_LEAVE_SECONDS = 10.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"  # with an empty SETTINGS frame
_HTTP2_SETTINGS = 4


class _Session:
    """Used only on its lane."""

    def __init__(self) -> None:
        self.lane = Lane("ray")
        self._users: set[object] = set()
        self._address: str | None = None  # None unless the connection is ours to close
        self._closing = contextlib.ExitStack()

    def join(self, user: object, address: str) -> None:
        import ray

        stop_before_earlier_exit_hooks()  # a call after Ray's own shutdown would start a new one
        if not ray.is_initialized():
            with contextlib.ExitStack() as opened:
                if address == LOCAL:
                    with on_loopback():
                        _connect(opened.enter_context(local_ray()))
                else:
                    _connect(address)
                opened.callback(ray.shutdown)
                self._address, self._closing = address, opened.pop_all()
        elif address not in (AUTO, self._address, current := ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"This process is connected to the Ray cluster at {current}, and can use only one. "
                f"Pass address='auto' for that one, or close it before opening {address}."
            )
        self._users.add(user)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._address = None
            self._closing.close()


_session = _Session()


@contextlib.asynccontextmanager
async def connection(address: str) -> AsyncIterator[None]:
    user, has_joined = object(), False
    try:
        with trio.move_on_after(float("inf") if address == LOCAL else _CONNECT_SECONDS):
            await _session.lane.run(lambda: _session.join(user, address))
            has_joined = True
        if not has_joined:
            raise PipelineError(_unreachable(address, f"no answer within {_CONNECT_SECONDS:g} s"))
        yield
    finally:
        left = _session.lane.submit(lambda: _session.leave(user))
        with trio.move_on_after(_LEAVE_SECONDS if has_joined else 0, shield=True):
            await settled(left)


async def while_connected(call: Callable[[], T]) -> T:
    """Inside `connection`. Even if it is cancelled, the call ends before Ray is shut down, since many of
    Ray's functions would start a new one, on every interface."""
    return await _session.lane.run(call)


def _connect(address: str) -> None:
    import ray

    try:
        if (wanted := os.environ.get("RAY_ADDRESS") or AUTO if address == AUTO else address) == LOCAL:
            raise PipelineError("RAY_ADDRESS is 'local', which names no running cluster")
        if wanted != AUTO:
            _knock(wanted)
        ray.init(wanted, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        if "Version mismatch" in (text := f"{error.__cause__ or error}"):
            raise UsageError(
                f"{' '.join(text.split())}. Install the cluster's versions of Ray and Python here."
            ) from None
        raise PipelineError(_unreachable(address, describe(error))) from None


def _knock(address: str) -> None:
    """Ray would try a wrong address for many minutes, and cannot be interrupted."""
    import ray

    host, _, port = address.rpartition(":")
    if host in ("localhost", "127.0.0.1", "[::1]"):  # Ray takes these to mean the machine's own address
        host = ray.util.get_node_ip_address()
    with socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS) as server:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        server.sendall(_HTTP2_GREETING)
        if server.recv(4, socket.MSG_WAITALL)[3:] != bytes([_HTTP2_SETTINGS]):
            raise PipelineError("what listens there is not Ray's head")


def _unreachable(address: str, cause: str) -> str:
    return (
        f"Cannot reach the Ray cluster at {address}: {cause}. Give the address that `ray start --head` "
        "printed (port 6379 by default), from a machine that is one of its nodes, or use 'local'."
    )
