"""The pipeline's end of a tracker that runs in a process of its own."""

import contextlib
import os
import pickle
from collections import deque

import trio

from headrace.log import get_logger
from headrace.stages.tracking import service
from headrace.stages.tracking.service import Question, Reply, Service
from headrace.stages.tracking.settings import Tracker
from headrace.system import native
from headrace.system.children import HEADER, framed, start_module

log = get_logger(__name__)


class RemoteTracker:
    """If the process dies, its work is repeated here from its last checkpoint, and goes on here.

    Making one raises OSError if no process can be started.
    """

    def __init__(self, settings: Tracker) -> None:
        self._settings = settings
        self._socket, theirs = native.socket_pair()
        with theirs, contextlib.ExitStack() as unless_started:
            unless_started.enter_context(self._socket)
            self._socket.sendall(framed(pickle.dumps(settings)))
            variables = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
            self._process = start_module(service.__name__, variables, theirs)
            unless_started.pop_all()
        self._socket.setblocking(False)
        self._has_spoken = False
        self._answered: list[bytes] = []  # the last checkpoint, and the questions since
        self._unanswered = deque[bytes]()
        self._stand_in: Service | None = None

    @property
    def is_starting(self) -> bool:
        if not self._has_spoken:
            try:
                self._socket.recv(len(service.READY))
            except BlockingIOError:
                return True
            except OSError:  # it has died, as the first reply will show
                pass
            self._has_spoken = True
        return False

    async def ask(self, question: Question) -> None:
        self._unanswered.append(pickled := pickle.dumps(question, pickle.HIGHEST_PROTOCOL))
        unsent = memoryview(framed(pickled))
        with contextlib.suppress(OSError):  # it has died, as the reply will show
            while unsent and self._stand_in is None:
                try:  # a turn of the event loop is dear, and seldom needed
                    unsent = unsent[self._socket.send(unsent) :]
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(self._socket)

    async def reply(self) -> Reply:
        """To the oldest question that has had none."""
        question = self._unanswered.popleft()
        if self._stand_in is None:
            with contextlib.suppress(OSError):
                (size,) = HEADER.unpack(await self._receive(HEADER.size))
                reply = Reply(*pickle.loads(await self._receive(size)))
                self._answered.append(question)
                if reply.checkpoint is not None:
                    self._answered = [reply.checkpoint]
                return reply
            log.warning("tracker process died", outcome="its tracks go on in the pipeline's own process")
            self._stand_in = Service(self._settings)
            while self._answered:
                self._stand_in.reply(self._answered.pop(0))
        return self._stand_in.reply(question)

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()

    async def _receive(self, size: int) -> bytearray:
        received = bytearray()
        while len(received) < size:
            try:
                if not (data := self._socket.recv(size - len(received))):
                    raise ConnectionResetError
                received += data
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._socket)
        return received
