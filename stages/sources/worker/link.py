"""A worker's end of one job's socket, and of the shared memory that its frames go into."""

import contextlib
import mmap
import pickle
import selectors
import socket
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from headrace.errors import DeviceError
from headrace.stages.sources.worker.gpu_memory import GpuMemory, GpuPlanes
from headrace.stages.sources.worker.messages import (
    GPU_BYTES,
    Allowance,
    Decoded,
    Job,
    Message,
    NeedMemory,
    Run,
    encode,
    run_length,
)
from headrace.stages.sources.worker.pixels import Planes
from headrace.system import native
from headrace.system.children import HEADER

_LONGEST_HOLD = 0.02  # seconds for which frames gather into a run
_CORES_FOR_EACH_COPIER = 8  # more would only wait for the GIL
_LONGEST_COPY = 12  # in frames. A copier's run holds its leases until all of it has been copied
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # these two need no descriptor


class HungUp(BaseException):
    """The pipeline wants no more. Like a cancellation, this passes every handler of errors."""


class PipelineLink:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._poller = _Selector()
        self._poller.register(connection, selectors.EVENT_READ)
        self._memory: mmap.mmap  # once it has been asked for
        self._blocks_touched = 0
        self._gpu_memory: GpuMemory | None = None  # in its place
        self._can_share_gpu = True
        self._block_bytes = 0
        self._free = deque[int]()  # in turn, so that a run's frames are neighbours and are uploaded as one
        self._copiers: ThreadPoolExecutor | None = None
        self._copies: list[tuple[Planes | GpuPlanes, memoryview]] = []  # left for a copier to make
        self._delivery: Future[None] | None = None  # of the last run that a copier has
        self._run: Run = []
        self._run_length, self._run_is_due = 1, 0.0

    def receive_job(self) -> Job:
        (size,) = HEADER.unpack(self._receive_all(HEADER.size))
        job: Job = pickle.loads(self._receive_all(size))
        return job

    def send(self, message: Message) -> None:
        self._flush()
        self._finish_deliveries()
        self._write(message)

    def send_frame(self, frame: Decoded, *, may_wait: bool) -> None:
        """A frame that may wait goes with the next ones, as a run."""
        now = time.monotonic()
        if not self._run:
            self._run_is_due = now + _LONGEST_HOLD
        self._run.append(frame)
        is_full = len(self._run) >= self._run_length or len(self._copies) >= _LONGEST_COPY
        if not may_wait or is_full or now > self._run_is_due:
            self._flush()

    def listen(self, seconds: float | None = 0.0) -> None:
        """Collect returned leases and notice a hang-up, waiting at most so long for either."""
        if self._poller.select(seconds):
            self._free += self._receive()

    def store(self, planes: Planes | GpuPlanes, allowance: Allowance) -> int:
        """Copy a frame into shared memory and return its lease. Blocks while all leases are out."""
        gpu = planes.gpu if isinstance(planes, GpuPlanes) and self._can_share_gpu else None
        if planes.size > self._block_bytes or (gpu is None) != (self._gpu_memory is None):
            self._get_memory(planes.size, allowance, gpu)
        if not self._free:
            self.listen()
        if not self._free:
            self._flush()
        while not self._free:
            if self._delivery is not None and self._delivery.done():
                self._finish_deliveries()  # a run that was not delivered gives no lease back
            self.listen(_LONGEST_HOLD if self._delivery else None)
        lease = self._free.popleft()
        if self._gpu_memory is not None and isinstance(planes, GpuPlanes):
            self._gpu_memory.start_copy(planes, lease * self._block_bytes)
            return lease
        if lease == self._blocks_touched:
            self._blocks_touched += 1
            native.touch_memory(self._memory, lease * self._block_bytes, self._block_bytes)
        block = memoryview(self._memory)[lease * self._block_bytes :]
        if self._copiers is not None:
            self._copies.append((planes, block))
        else:
            planes.copy_into(block)
        return lease

    @contextlib.contextmanager
    def copying_on_threads(self, cores: int) -> Iterator[None]:
        """One thread cannot copy all that many cores decode. Each of these copies and sends whole runs."""
        try:
            with ThreadPoolExecutor(-(-cores // _CORES_FOR_EACH_COPIER), "headrace-copy") as self._copiers:
                yield
        finally:
            self._copiers = None

    def release_memory(self) -> None:
        """Before hanging up, after which the pipeline gives the memory to another job."""
        memory, self._gpu_memory = self._gpu_memory, None
        if memory is not None:
            with contextlib.suppress(DeviceError):  # a context that has failed writes no more
                memory.close()

    def wait_for_hang_up(self) -> None:
        """Closing with leases unread would reset the connection, and on Windows lose our last words."""
        with contextlib.suppress(HungUp):
            while True:
                self._receive()

    def _get_memory(self, frame_bytes: int, allowance: Allowance, gpu: int | None) -> None:
        self._flush()
        self.release_memory()
        self._block_bytes = frame_bytes + -frame_bytes % mmap.PAGESIZE
        blocks = allowance.frames(self._block_bytes)
        try:
            self._map(NeedMemory(self._block_bytes, blocks, gpu is not None), gpu)
        except DeviceError:
            self._map(NeedMemory(self._block_bytes, blocks, False), None)
        if gpu is not None and self._gpu_memory is None:
            self._can_share_gpu = False
        self._free, self._blocks_touched = deque(range(blocks)), 0
        self._run_length = run_length(blocks)

    def _map(self, need: NeedMemory, gpu: int | None) -> None:
        self.send(need)
        try:  # leases that come first belong to the old memory
            received = native.receive_memory(self._socket, GPU_BYTES.size)
        except OSError:
            raise HungUp from None
        if received is None:
            raise HungUp
        descriptor, (gpu_bytes,) = received[0], GPU_BYTES.unpack(received[1])
        try:
            if gpu is not None and gpu_bytes:
                self._gpu_memory = GpuMemory(gpu, descriptor, gpu_bytes)
            else:
                self._memory = native.map_memory(descriptor, need.block_bytes * need.blocks)
        finally:
            native.close_memory(descriptor)

    def _flush(self) -> None:
        if self._gpu_memory is not None:
            self._gpu_memory.finish_copies()
        if not self._run:
            return
        run, copies, self._run, self._copies = self._run, self._copies, [], []
        if self._copiers is not None:
            self._delivery = self._copiers.submit(self._deliver, run, copies, self._delivery)
        else:
            self._finish_deliveries()
            self._deliver(run, copies, None)

    def _deliver(
        self, run: Run, copies: list[tuple[Planes | GpuPlanes, memoryview]], after: Future[None] | None
    ) -> None:
        for planes, block in copies:
            planes.copy_into(block)
        if after is not None:
            after.result()
        self._write(run)

    def _finish_deliveries(self) -> None:
        delivery, self._delivery = self._delivery, None
        if delivery is not None:
            delivery.result()

    def _write(self, message: Message) -> None:
        try:
            self._socket.sendall(encode(message))
        except OSError:
            raise HungUp from None

    def _receive_all(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += self._receive(size - len(data))
        return data

    def _receive(self, size: int = 256) -> bytes:
        try:
            data = self._socket.recv(size)
        except OSError:
            raise HungUp from None
        if not data:
            raise HungUp
        return data
