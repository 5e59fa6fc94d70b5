"""A stream as its reader sees it: frames are offered here, and wait for admission."""

import math
from collections import deque
from collections.abc import Callable
from typing import Generic

import trio

from headrace.pipeline.item import Item, Offered, release
from headrace.pipeline.statistics import DropReason
from headrace.pipeline.stream import Policy, Stream


class Intake(Stream, Generic[Offered]):
    def __init__(
        self,
        name: str,
        source: str,
        policy: Policy,
        on_offer: Callable[["Intake[Offered]", int], None],
        on_state: Callable[[Stream], None],
    ) -> None:
        super().__init__(name, source, policy, on_state)
        self._on_offer = on_offer
        self.waiting: deque[Item[Offered]] = deque()
        self.generation = 0  # a new one starts wherever the video is not continuous
        self.is_exhausted = False  # its reader has returned
        self.turn = 0.0  # its place in the batcher's fair order
        self.signs_of_life = 0
        self.share_of_a_batch = 1 if policy.live else math.inf  # a batch waits for no more of its frames

    def offer(self, *run: Item[Offered]) -> None:
        """Frames that follow one another. Of a live stream's, only the newest waits."""
        now, generation = trio.current_time(), self.generation
        for item in run:
            item.generation, item.arrived, item.value = generation, now, item.original
        self._receive(len(run))
        self.waiting.extend(run[:-1])
        if self.policy.live and self.waiting:
            self.drop_waiting("replaced")
        self.waiting.append(run[-1])
        self._on_offer(self, len(run))

    def skip(self, count: int) -> None:
        """Count frames that the source left out on purpose."""
        self._receive(count)
        self.skipped += count

    def lose(self, trouble: str) -> None:
        """Count a frame that the source could not make whole."""
        self.received += 1
        self.failed += 1
        self.signs_of_life += 1
        self.trouble = trouble

    def drop_waiting(self, reason: DropReason) -> None:
        release(self.waiting)
        self.dropped[reason] += len(self.waiting)
        self.waiting.clear()

    def _receive(self, count: int) -> None:
        self.received += count
        self.signs_of_life += 1
        if self.state != "running":
            self.enter("running")
