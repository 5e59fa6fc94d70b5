"""Brings a batch's pictures to the device once, for all the models and shots that will read them."""

from typing import TYPE_CHECKING

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.stages.execution.watch import DeviceWatch
from headrace.stages.execution.work import Work
from headrace.stages.sources.capture import Capture

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploaded, Uploader


class Upload(Actor[Batch[Capture]]):
    name = "upload"

    def __init__(self, uploader: "Uploader", watch: DeviceWatch, *, is_an_actor: bool) -> None:
        """With one model it is no actor, and is called on only for frames that are read more than once."""
        self._uploader, self._watch, self.is_an_actor = uploader, watch, is_an_actor
        watch.keep_alive.append(uploader)
        self._latest: dict[int, Work] = {}
        self.by_slot: dict[int | None, Uploaded] = {}

    async def handle(self, batch: Batch[Capture]) -> None:
        await self.bring(batch, is_reread=True)

    async def bring(self, batch: Batch[Capture], is_reread: bool) -> None:
        self.by_slot.pop(slot := batch.slot, None)
        if not is_reread or slot is None or not (wanted := batch.wanted()):
            return
        pictures = [item.original.picture.data for item in wanted]
        if slot in self._latest:  # if its frames were dropped, nobody has waited for it
            await self._watch.finish(self._latest.pop(slot))
        self._latest[slot] = work = Work(slot, len(pictures))
        self._watch.unfinished.add(work)

        def enqueue() -> None:
            self.by_slot[slot] = uploaded = self._uploader.upload(slot, pictures)
            work.event = uploaded.event
            work.pending.append((self.name, uploaded.event))
            work.transfers.append(uploaded)

        await self._watch.enqueue(enqueue)
