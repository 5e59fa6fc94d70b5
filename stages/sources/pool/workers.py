"""The pool of decode worker processes."""

import contextlib
import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable

import trio

from headrace.cores import usable_cores
from headrace.log import get_logger
from headrace.stages.sources.pool.hardware import Hardware
from headrace.stages.sources.pool.memory import Slabs
from headrace.stages.sources.pool.switchboard import new_switchboard
from headrace.system import native
from headrace.system.children import start_module

log = get_logger(__name__)

WORKER_MODULE = "headrace.stages.sources.worker.main"
_EXIT_SECONDS = 0.5
_MOST_IN_TRANSIT = 8  # sockets, so that sending one never has to wait: macOS would refuse it instead
_SOLITARY_WORKERS = 8  # for streams that have been in one worker's death; after a second there is always one
# With more, a worker's threads would wait for its GIL and not for the GPU.
_FILES_OF_A_GPU_WORKER, _CAMERAS_OF_A_GPU_WORKER = 4, 64
# A frame on its way to shared memory would push the decoder's reference frames out of the core's cache.
_COPY_PAST_THE_CACHE = {"GLIBC_TUNABLES": "glibc.cpu.x86_non_temporal_threshold=0x20000"}


async def _wait_for_hang_up(connection: trio.socket.SocketType) -> None:
    with contextlib.suppress(OSError):
        while await connection.recv(2**16):
            pass


def _hang_up(connection: trio.socket.SocketType) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


class Worker:
    def __init__(self, *, is_solitary: bool) -> None:
        self.is_solitary = is_solitary
        self.is_for_gpu = False
        self.jobs = 0
        self._in_transit, self._room = deque[socket.socket](), trio.Semaphore(_MOST_IN_TRANSIT)
        self._raw_control, theirs = native.socket_pair()
        self.control = trio.socket.from_stdlib_socket(self._raw_control)
        with theirs:
            self.process = start_module(WORKER_MODULE, {**_COPY_PAST_THE_CACHE, **os.environ}, theirs)

    async def hand_over(self, connection: socket.socket) -> None:
        """Our copy is closed once the worker has its own, or will never have."""
        with contextlib.ExitStack() as unless_sent:
            unless_sent.enter_context(connection)
            await self._room.acquire()
            unless_sent.callback(self._room.release)
            if self.control.fileno() < 0:
                raise trio.ClosedResourceError
            native.send_socket(self._raw_control, connection, self.process.pid)
            self._in_transit.append(connection)
            unless_sent.pop_all()

    async def collect_receipts(self) -> None:
        """Until it hangs up."""
        with contextlib.suppress(OSError):
            while receipts := await self.control.recv(_MOST_IN_TRANSIT):
                self._let_go(len(receipts))

    def close(self) -> None:
        self.control.close()
        self._let_go(len(self._in_transit))

    def _let_go(self, sockets: int) -> None:
        for _ in range(sockets):
            self._in_transit.popleft().close()
            self._room.release()


class Workers:
    """About one process for each core, each with a thread for each of its streams."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._workers: list[Worker] = []
        self.size = usable_cores()
        self.slabs, self.switchboard = Slabs(), new_switchboard()
        self.hardware = Hardware()
        nursery.start_soon(self.switchboard.run)
        nursery.start_soon(self.hardware.balance.run)

    def start_early(self, streams: int) -> None:
        """Let workers load while the model compiles."""
        for _ in range(min(streams, self.size)):
            self._start(is_solitary=False)

    def choose(self, deaths_seen: int, *, for_gpu: bool = False, is_live: bool = False) -> Worker:
        """A worker for one job, which `retire` must follow."""
        shared = [worker for worker in self._workers if not (worker.is_solitary or worker.is_for_gpu)]
        solitary = sum(worker.is_solitary for worker in self._workers)
        if deaths_seen > 1 or (deaths_seen and solitary < _SOLITARY_WORKERS):
            worker = self._start(is_solitary=True)
        elif for_gpu:
            own = [each for each in self._workers if each.is_for_gpu]
            enough = _CAMERAS_OF_A_GPU_WORKER if is_live else _FILES_OF_A_GPU_WORKER
            if len(own) < self.hardware.most_workers and all(each.jobs >= enough for each in own):
                own = [each for each in shared if not each.jobs] or [self._start(is_solitary=False)]
            worker = min(own, key=lambda each: each.jobs)
            worker.is_for_gpu = True
        elif len(shared) < self.size and all(worker.jobs for worker in shared):
            worker = self._start(is_solitary=False)
        else:
            worker = min(shared, key=lambda each: each.jobs)
        worker.jobs += 1
        return worker

    def retire(
        self, worker: Worker, connection: trio.socket.SocketType, patience: float, done: Callable[[], None]
    ) -> None:
        """Stop a job in the background, and call `done` once its thread can write no more."""
        worker.jobs -= 1
        _hang_up(connection)
        self._nursery.start_soon(self._see_off, worker, connection, patience, done)

    async def _see_off(
        self, worker: Worker, connection: trio.socket.SocketType, patience: float, done: Callable[[], None]
    ) -> None:
        try:
            with connection:
                with trio.move_on_after(patience) as waiting:
                    await _wait_for_hang_up(connection)
                if waiting.cancelled_caught:
                    log.warning("killing a decode worker that hangs", pid=worker.process.pid)
                if waiting.cancelled_caught or worker.is_solitary:
                    worker.process.kill()
                    await _wait_for_hang_up(connection)
        finally:
            done()

    def _start(self, *, is_solitary: bool) -> Worker:
        worker = Worker(is_solitary=is_solitary)
        self._workers.append(worker)
        self._nursery.start_soon(self._mind, worker)
        return worker

    async def _mind(self, worker: Worker) -> None:
        try:
            await worker.collect_receipts()
        finally:
            self._workers.remove(worker)
            _hang_up(worker.control)
            with trio.move_on_after(_EXIT_SECONDS, shield=True):
                await _wait_for_hang_up(worker.control)
            worker.close()
            worker.process.kill()
            with trio.move_on_after(_EXIT_SECONDS, shield=True):
                while worker.process.poll() is None:
                    await trio.sleep(0.002)


@contextlib.asynccontextmanager
async def open_workers() -> AsyncIterator[Workers]:
    with contextlib.ExitStack() as afterwards:
        async with trio.open_nursery() as nursery:
            workers = Workers(nursery)
            afterwards.callback(workers.slabs.close)
            afterwards.callback(workers.hardware.slabs.close)
            afterwards.callback(workers.switchboard.close)
            try:
                yield workers
            finally:
                nursery.cancel_scope.cancel()
