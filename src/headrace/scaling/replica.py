"""What the coordinator and a replica of the pipeline say to each other."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from headrace.errors import PipelineError
from headrace.pipeline.events import Event
from headrace.pipeline.readers import Reader
from headrace.pipeline.statistics import Statistics, StreamEvent, StreamStatistics
from headrace.scaling.usage import Usage
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.bundles import Bundle
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Bookmark
from headrace.stages.sources.source import Source
from headrace.stages.zones.tally import Tally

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
    baggage: bytes | None = None  # a pickle of its generation, and of what it carries


class Prepare(NamedTuple):
    """Connect to a camera that still runs elsewhere. It is a guest, until an Add or a Remove."""

    add: Add


class Release(NamedTuple):
    """Bring a stream to an End with which another replica can go on."""

    name: str


class Remove(NamedTuple):
    name: str


class Replace(NamedTuple):
    model: Model
    names: Collection[str] | None


Order = Add | Prepare | Release | Remove | Replace


class Load(NamedTuple):
    """Compile a model for a Replace that is to come."""

    model: Model
    score: float


Request = Load | Picture  # which asks for its result


class End(NamedTuple):
    statistics: StreamStatistics
    failure: Exception | None
    onward: tuple[Bookmark, bytes] | None = None  # for the next Add, if it was released


class Digest(NamedTuple):
    """All that the coordinator needs of a stream's results, where they are not sent."""

    frames: int
    latency_seconds: float
    track_ids: Collection[int]
    ended_tracks: Sequence[int]
    events: Sequence[Event]
    tally: Tally | None  # of the last result, as are the times
    time: float
    timestamp: float | None


@attrs.define
class Report:
    """What has happened since the last one. A stream's end follows all its results."""

    frames: list[tuple[str, int, float, float]] = attrs.field(factory=list)  # stream, frame, time and latency
    results: list[object] = attrs.field(factory=Bundle)  # one for each of those
    digests: dict[str, Digest] = attrs.field(factory=dict)  # in their place
    bookmarks: dict[str, Bookmark] = attrs.field(factory=dict)  # after each stream's last result here
    events: Sequence[StreamEvent] = ()
    progress: list[StreamStatistics] = attrs.field(factory=list)
    ends: list[End] = attrs.field(factory=list)
    statistics: Statistics | None = None  # without the streams
    usage: Usage | None = None
    ready_guests: list[str] = attrs.field(factory=list)  # that have video
    gone_guests: list[str] = attrs.field(factory=list)
    error: BaseException | None = None  # that has ended the replica


class Replica(ABC):
    """One pipeline, wherever it runs. A DeviceError or WorkerLost ends only this replica."""

    name: str
    device: "Device | None" = None  # if it is in this process
    restarts = 0  # how often in a row it is worth opening again
    is_remote = False
    is_leaving = False  # it works, but will soon be gone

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


class Fleet(ABC):
    """Where replicas come and go while the pipeline runs."""

    may_grow: bool  # or else new replicas only replace those that have left

    @abstractmethod
    async def survey(self, staying: int) -> Sequence[Replica]:
        """New ones, to go with so many. It also tells the earlier ones whether they are leaving."""

    @abstractmethod
    async def ask_for(self, more: int, staying: int) -> None:
        """It holds until the next call."""
