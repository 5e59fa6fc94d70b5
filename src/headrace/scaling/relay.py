"""An iterable can be read only once, so its frames are kept here until some replica is done with them."""

import attrs

from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item, release
from headrace.pipeline.loops import Signal
from headrace.pipeline.readers import Reader
from headrace.pipeline.stream import Policy
from headrace.stages.sources.capture import Capture


class Relay:
    """`pull` runs on the coordinator's thread, and the rest on that of one replica at a time."""

    def __init__(self, name: str, label: str, reader: Reader[Capture]) -> None:
        self._reader, self._changed = reader, Signal()
        self.intake = Intake[Capture](
            name, label, Policy(), lambda *_: self._changed.notify(), lambda _: None
        )
        self._unfinished: dict[int, Item[Capture]] = {}
        self._offered: dict[int, Item[Capture]] = {}
        self._has_ended = False
        self._error: Exception | None = None

    async def pull(self) -> None:
        try:
            await self._reader.read(self.intake)
        except Exception as error:
            self._error = error
        self._has_ended = True
        self._changed.notify()

    async def read(self, stream: Intake[Capture]) -> None:
        for item in list(self._unfinished.values()):
            self._offer(stream, item)
        waiting = self.intake.waiting
        while True:
            await self._changed.wait_until(lambda: waiting or self._has_ended)
            if not waiting:
                break
            while waiting:
                self._offer(stream, waiting.popleft())
        if self._error is not None:
            raise self._error

    def take_back(self, leases: list[int]) -> None:
        finished = []
        for index in leases:
            item = self._offered.pop(index)
            # A dying replica also gives back the frames that another must take.
            if item.is_delivered or item.error is not None or item.stream.policy.live:
                finished.append(self._unfinished.pop(index))
        release(finished)

    def _offer(self, stream: Intake[Capture], item: Item[Capture]) -> None:
        self._unfinished[item.index] = item
        self._offered[item.index] = offered = attrs.evolve(item, stream=stream, lender=self, lease=item.index)
        stream.generation = item.generation
        stream.offer(offered)
