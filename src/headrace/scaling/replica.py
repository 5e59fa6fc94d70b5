"""What the coordinator and a replica of the pipeline say to each other."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from headrace.errors import PipelineError
from headrace.pipeline.readers import Reader
from headrace.pipeline.statistics import Statistics, StreamEvent, StreamStatistics
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.bundles import Bundle
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Bookmark
from headrace.stages.sources.source import Source

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device
    from headrace.streaming.snapshots import Drawn, Wish


class WorkerLost(PipelineError):
    """A replica's process has died or fallen silent. Another may go on with its streams."""


class Capacity(NamedTuple):
    frames_per_second: float  # measured, without decoding
    batch: int
    slots: int


class Add(NamedTuple):
    name: str
    source: Source
    reading: str | Reader[Capture]  # the location to decode, or the reader of an iterable
    bookmark: Bookmark


class Remove(NamedTuple):
    name: str


class Replace(NamedTuple):
    model: Model
    names: Collection[str] | None


Order = Add | Remove | Replace


class Load(NamedTuple):
    """Compile a model for a Replace that is to come."""

    model: Model
    score: float


Request = Load | Picture  # which asks for its result


class End(NamedTuple):
    statistics: StreamStatistics
    failure: Exception | None


@attrs.define
class Report:
    """What has happened since the last one. A stream's end follows all its results."""

    frames: list[tuple[str, int, float, float]] = attrs.field(factory=list)  # stream, frame, time and latency
    results: list[object] = attrs.field(factory=Bundle)  # one for each of those
    bookmarks: dict[str, Bookmark] = attrs.field(factory=dict)  # after each stream's last result here
    events: Sequence[StreamEvent] = ()
    progress: list[StreamStatistics] = attrs.field(factory=list)
    ends: list[End] = attrs.field(factory=list)
    statistics: Statistics | None = None  # without the streams
    error: BaseException | None = None  # that has ended the replica


class Replica(ABC):
    """One pipeline, wherever it runs. A DeviceError or WorkerLost ends only this replica."""

    name: str
    device: "Device | None" = None  # if it is in this process
    restarts = 0  # how often in a row it is worth opening again
    is_remote = False

    def draw(self, wish: "Wish") -> "Drawn | None":
        """Blocks, on any thread. A replica in this process shows its frames to observers instead."""
        return None

    @abstractmethod
    async def open(self) -> Capacity: ...

    @abstractmethod
    async def obey(self, orders: Sequence[Order]) -> None:
        """May overlap a `report`."""

    @abstractmethod
    async def answer(self, request: Request) -> object:
        """May overlap any other call. It raises what the request met."""

    @abstractmethod
    async def report(self, *, with_results: bool) -> Report:
        """With results, it waits a moment for some."""

    @abstractmethod
    async def close(self) -> None:
        """Follows every `open`, also one that failed or was cancelled."""
