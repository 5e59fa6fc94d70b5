"""Single pictures that callers wait for. They share batches with the streams, but pass by the outbox."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from headrace.errors import PipelineError
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item, Offered
from headrace.pipeline.loops import Call, TrioLoop
from headrace.pipeline.stream import Policy

MAX_REQUESTS = 1024
CLOSED = "The pipeline has closed. Open a new one."

is_in_a_stage = contextvars.ContextVar("is_in_a_stage", default=False)  # where waiting would never end


def check_room(unanswered: int) -> None:
    if unanswered >= MAX_REQUESTS:
        raise PipelineError(
            f"{MAX_REQUESTS} pictures are waiting for predict already. Try again later, or limit the callers "
            "with a semaphore."
        )


class Requests(Intake[Offered]):
    """`ask` serves any thread."""

    def __init__(self, batcher: Batcher[Offered], on_arrival: Callable[[], None]) -> None:
        super().__init__("", "", Policy(is_sequence=False), batcher.notice_offer, lambda _: None)
        self._batcher, self._on_arrival, self._loop = batcher, on_arrival, TrioLoop()
        self._lock, self._is_closed = threading.Lock(), False
        self._mail: list[Item[Offered]] = []
        self.unanswered: dict[Item[Offered], Future[object]] = {}

    def ask(self, offered: Offered) -> Call[object]:
        item, future = Item(self, offered, 0, 0.0, None, "", self, 0), Future[object]()
        with self._lock:
            if self._is_closed:
                raise PipelineError(CLOSED)
            check_room(len(self.unanswered))
            self.unanswered[item] = future
            self._mail.append(item)
            if len(self._mail) == 1:
                self._loop.call_soon(self._offer_mail)
        return Call(future, functools.partial(self._loop.call_soon, functools.partial(self._withdraw, item)))

    def answer(self, items: Sequence[Item[Offered]]) -> None:
        """Those of a finished batch that are requests."""
        for item in items:
            if item.stream is not self:
                continue
            if item.error is None:
                self.unanswered.pop(item).set_result(item.value)
            else:
                self.unanswered.pop(item).set_exception(item.error)

    def take_back(self, leases: list[int]) -> None:
        """The pictures are the callers' own."""

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._mail = True, []
        self.waiting.clear()
        while self.unanswered:
            self.unanswered.popitem()[1].set_exception(PipelineError(CLOSED))

    def _offer_mail(self) -> None:
        with self._lock:
            mail, self._mail = self._mail, []
        if mail:
            self.offer(*mail)
            self._on_arrival()

    def _withdraw(self, item: Item[Offered]) -> None:
        """One that has been admitted runs to its end, with nobody waiting."""
        if item in self.waiting:
            self._batcher.withdraw(self, item)
            self.unanswered.pop(item).cancel()
