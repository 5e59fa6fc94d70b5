"""The driver's side of Ray: one actor for each replica, each tied to a node."""

import contextlib
import logging
import math
import pickle
import threading
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import ray
import trio
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace.errors import HeadraceError, PipelineError, UsageError
from headrace.pipeline.actor import describe
from headrace.pipeline.loops import TrioLoop, result_of
from headrace.scaling.ray.worker import Worker
from headrace.scaling.replica import Capacity, Order, Replica, Report, Request, WorkerLost
from headrace.streaming.snapshots import Drawn, Wish

_START_SECONDS = 20  # for an actor to start, not to compile
_SILENCE_SECONDS = 20
_CLOSE_SECONDS = 2
_PICTURE_SECONDS = 5
# A call through Ray costs the driver as much as many results, so a report waits to gather some.
_LEAST_LINGER, _LINGER = 0.01, 0.2
_LIVE_REPORTS_A_SECOND = 250  # of all workers together
_REQUESTS_AT_ONCE = 64  # each takes one of the actor's threads, of which orders and reports need theirs


class Spot(NamedTuple):
    node_id: str
    node_address: str
    gpus: float


def pickled_for_workers(value: object) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise UsageError(
            f"The model or a stage cannot be sent to the workers: {describe(error)}. "
            "Let a stage open its files, locks and connections in `start`."
        ) from None
    return pickled


class OnRay(Replica):
    restarts = 3
    is_remote = True

    def __init__(
        self, number: int, spot: Spot, plan: "ray.ObjectRef[bytes]", workers: Callable[[], int]
    ) -> None:
        self.name, self.spot, self._plan = f"worker {number} on {spot.node_address}", spot, plan
        self._is_open, self._requests, self._workers = False, trio.Semaphore(_REQUESTS_AT_ONCE), workers
        # A call to Ray after its shutdown would start a new one, so `draw` must not make one after `close`.
        self._drawing, self._closing = threading.Lock(), threading.Lock()

    async def open(self) -> Capacity:
        self._actor: Any = await trio.to_thread.run_sync(self._start)
        await self._check_version()
        capacity: Capacity = await self._ask(self._actor.open.remote(self._plan), math.inf)
        self._is_open = True
        return capacity

    def _start(self) -> object:
        actor = ray.remote(Worker).options(
            num_cpus=0,  # it decodes on all of its node's cores
            num_gpus=self.spot.gpus,
            max_concurrency=4 + _REQUESTS_AT_ONCE,
            enable_task_events=False,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.spot.node_id, soft=False),
        )
        return actor.remote(self.name)

    async def _check_version(self) -> None:
        ours = version("headrace")
        try:
            theirs = await self._answer(self._actor.version.remote(), _START_SECONDS)
        except WorkerLost as error:
            if "No module named 'headrace" not in str(error.__cause__):
                raise WorkerLost(f"{error} Check that its node is up, and that its GPU is free.") from None
            theirs = None
        if theirs != ours:
            raise UsageError(
                f"This is Headrace {ours}, and {self.name} has {theirs or 'none that runs on Ray'}. "
                f"On every node: pip install 'headrace[ray]=={ours}'"
            )

    async def obey(self, orders: Sequence[Order]) -> None:
        pickled = await trio.to_thread.run_sync(pickled_for_workers, orders)  # they may hold models
        with contextlib.suppress(WorkerLost):  # the next report finds that out
            await self._ask(self._actor.obey.remote(pickled), math.inf)

    async def answer(self, request: Request) -> object:
        pickled, loop = await trio.to_thread.run_sync(pickled_for_workers, request), TrioLoop()
        await self._requests.acquire()
        if not self._is_open:
            self._requests.release()
            raise WorkerLost(f"Ray lost {self.name}.")
        call = self._actor.answer.remote(pickled)
        # Its thread is taken until it ends, even if nobody waits for it any more.
        call.future().add_done_callback(lambda _: loop.call_soon(self._requests.release))
        return await self._ask(call, math.inf)

    async def report(self, *, with_results: bool) -> Report:
        live_linger = min(max(self._workers() / _LIVE_REPORTS_A_SECOND, _LEAST_LINGER), _LINGER)
        call = self._actor.report.remote(with_results, _LINGER, live_linger)
        report: Report = await self._ask(call, _SILENCE_SECONDS)
        return report

    def draw(self, wish: Wish) -> Drawn | None:
        """One at a time, so that browsers never take the threads that orders and reports need."""
        with self._drawing, contextlib.suppress(RayError, TimeoutError):  # the next report finds the fault
            with self._closing:
                answer = self._actor.draw.remote(wish).future() if self._is_open else None
            drawn: Drawn | None = answer and answer.result(_PICTURE_SECONDS)
            return drawn
        return None

    async def close(self) -> None:
        with self._closing:
            was_open, self._is_open = self._is_open, False
        if was_open:
            with contextlib.suppress(HeadraceError):
                await self._ask(self._actor.close.remote(), _CLOSE_SECONDS)
        if actor := vars(self).pop("_actor", None):
            with trio.move_on_after(_CLOSE_SECONDS):  # it blocks while the head is down
                await trio.to_thread.run_sync(ray.kill, actor, abandon_on_cancel=True)

    async def _ask(self, call: "ray.ObjectRef[bytes]", seconds: float) -> Any:
        value, warnings = pickle.loads(await self._answer(call, seconds))
        for logger, level, message in warnings:
            logging.getLogger(logger).log(level, "%s on=%r", message, self.name)
        if isinstance(value, HeadraceError):
            raise value
        return value

    async def _answer(self, call: "ray.ObjectRef[Any]", seconds: float) -> Any:
        answer, waited = call.future(), 0
        try:
            # Counting seconds, where a deadline would do, keeps a suspended driver from blaming its workers.
            while (waited := waited + 1) <= seconds:
                with trio.move_on_after(1):
                    return await result_of(answer)
        except RayTaskError as error:
            raise PipelineError(f"The pipeline on {self.name} failed: {describe(error.cause)}.") from error
        except RayError as error:
            raise WorkerLost(f"Ray lost {self.name} ({type(error).__name__}).") from error
        raise WorkerLost(f"No answer came from {self.name} for {seconds} s.")
