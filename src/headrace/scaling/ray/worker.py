"""What runs in a Ray actor. Everything crosses as bytes, so that results own their memory."""

import importlib.metadata
import logging
import os
import pickle
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from ray import cloudpickle

from headrace.errors import HeadraceError, PipelineError, SourceError, UsageError
from headrace.pipeline.actor import describe
from headrace.scaling.replica import Add, End, Report
from headrace.scaling.shard import Shard
from headrace.streaming.snapshots import Drawn, Snapshots, Wish

_WARNINGS_KEPT = 100


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._unsent = deque[tuple[str, int, str]](maxlen=_WARNINGS_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        self._unsent.append((record.name, record.levelno, record.getMessage()))

    def take(self) -> list[tuple[str, int, str]]:
        assert self.lock is not None
        with self.lock:
            return [self._unsent.popleft() for _ in range(len(self._unsent))]


class Worker:
    """But for `version` and `draw`, a method returns a pickle of its value or error, and of new warnings."""

    def __init__(self, name: str) -> None:
        self._name, self._warnings = name, _Warnings()
        self._unseen: dict[str, str] = {}  # the paths that this node lacks, by stream
        logging.getLogger("headrace").addHandler(self._warnings)

    def version(self) -> str:
        return importlib.metadata.version("headrace")

    def open(self, plan: bytes) -> bytes:
        return self._reply(partial(self._open, plan))

    def obey(self, orders: bytes) -> bytes:
        return self._reply(partial(self._obey, orders))

    def answer(self, request: bytes) -> bytes:
        return self._reply(lambda: self._shard.answer(self._unpickled(request)))

    def report(self, with_results: bool, linger: float, live_linger: float) -> bytes:
        return self._reply(partial(self._report, with_results, linger, live_linger))

    def draw(self, wish: Wish) -> Drawn | None:
        """Frames are kept only once somebody has asked for one."""
        if self._snapshots.notice not in self._observers:
            self._observers.append(self._snapshots.notice)
        return self._snapshots.draw(wish)

    def close(self) -> bytes:
        return self._reply(self._shard.close)

    def _unpickled(self, pickled: bytes) -> Any:
        try:
            return pickle.loads(pickled)
        except Exception as error:
            raise UsageError(
                f"The model or a stage cannot be loaded on {self._name}: {describe(error)}. "
                "Install the module that defines your head or stage on every node."
            ) from None

    async def _open(self, pickled: bytes) -> object:
        plan = self._unpickled(pickled)
        self._shard, self._observers = Shard(plan, None), plan.observers
        self._snapshots = Snapshots()
        return await self._shard.open()

    async def _obey(self, pickled: bytes) -> None:
        orders = self._unpickled(pickled)
        for order in orders:
            if isinstance(order, Add) and order.source.kind == "file":
                assert isinstance(order.reading, str)
                if not os.path.exists(order.reading):  # noqa: PTH110 (Path.exists may raise)
                    self._unseen[order.name] = order.reading
        await self._shard.obey(orders)

    async def _report(self, with_results: bool, linger: float, live_linger: float) -> Report:
        report = await self._shard.report(with_results=with_results, linger=linger, live_linger=live_linger)
        report.ends = list(map(self._explained, report.ends))
        if not isinstance(report.error, HeadraceError | None):
            report.error = PipelineError(f"The pipeline on {self._name} failed: {describe(report.error)}.")
        return report

    def _explained(self, end: End) -> End:
        path = self._unseen.pop(end.statistics.name, None)
        if path is None or end.failure is None:
            return end
        failure = SourceError(
            f"Cannot read {end.statistics.source}: {self._name} sees no file {path}. "
            "Put it where every node finds it under that path, or give a URL."
        )
        return end._replace(failure=failure)

    def _reply(self, function: Callable[[], Awaitable[object]]) -> bytes:
        value: object
        try:
            value = trio.run(function)
        except HeadraceError as error:
            value = error
        warnings = self._warnings.take()
        try:
            reply: bytes = cloudpickle.dumps((value, warnings))
        except Exception as error:
            failure = PipelineError(
                f"A result cannot leave {self._name}: {describe(error)}. "
                "Let heads and stages return values that can be pickled."
            )
            reply = pickle.dumps((failure, warnings))
        return reply
