"""Spreads the streams of hwaccel="auto" over a GPU's decoders and the cores, so that their rates add up.

How fast either side is depends on the machine and the video, so it is measured: files move from the side
where a stream advances slowly to the other, until all advance alike. A side whose files end thus gets more.
"""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence

import attrs
import trio

_INTERVAL = 0.5  # seconds over which rates are taken
_LEAST_GAIN = 1.1
_FIRST_GPU_SHARE = 0.75  # its frames cost the host less, which counts while neither side is the limit
_SECONDS_WORTH_A_MOVE = 1.0  # that a file must have left, as it is opened anew


@attrs.define(eq=False)
class Seat:
    """One stream's side. Its reader keeps the fields up to date, and starts its job anew when it is moved."""

    on_gpu: bool | None = None  # None until its first job
    uses_many_cores: bool = True  # as a file can, whereas on the GPU it has one engine
    suits_gpu: bool = True  # until the GPU's decoder has refused it
    may_move: bool = False  # it is a file, and a new job can resume it at little cost
    frame: int | None = None  # how far the present job has come, once it delivers
    total: int | None = None
    job: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    moves: int = 0
    stays_until: float = 0.0

    @property
    def frames_left(self) -> float:
        return float("inf") if self.total is None else self.total - (self.frame or 0)

    def is_worth_moving(self, rate: float) -> bool:
        has_stayed = trio.current_time() >= self.stays_until
        return self.suits_gpu and has_stayed and self.frames_left > rate * _SECONDS_WORTH_A_MOVE

    def move(self) -> None:
        # Each stay is longer than the last, which bounds the cost of rates that mislead.
        self.stays_until = trio.current_time() + 2 * _INTERVAL * 2**self.moves
        self.moves += 1
        self.on_gpu, self.frame = not self.on_gpu, None
        self.job.cancel()


@attrs.define
class _Side:
    """Its files, and rates in frames a second. Those of a side without files are its best so far."""

    files: Sequence[Seat] = ()
    rate: float = 0.0
    best_rate: float = 0.0
    best_of_a_file: float = 0.0

    def measure(self, files: Sequence[Seat], rates: Sequence[float]) -> None:
        self.files = files
        self.rate = len(files) * statistics.fmean(rates) if files else self.best_rate
        self.best_rate = max(self.best_rate, self.rate)
        self.best_of_a_file = max([self.best_of_a_file, *rates])

    def pace(self, more: int) -> float:
        """The rate of each file, with so many more."""
        share = self.rate / (len(self.files) + more)
        return share if self.files else min(share, self.best_of_a_file)

    def movers(self, other: "_Side") -> int:
        """How many of its files would advance faster on the other side. One stays, if both sides are busy."""
        if not other.best_rate:
            return len(self.files) // 2
        most, count = len(self.files) - bool(other.files), 0
        while count < most and other.pace(count + 1) > _LEAST_GAIN * self.pace(-count):
            count += 1
        return count


class Balance:
    def __init__(self) -> None:
        self._seats: list[Seat] = []
        self._has_seats = trio.Event()
        self._cores, self._gpu = _Side(), _Side()

    @property
    def gpu_share(self) -> float:
        """Of all the frames that both sides can decode, as far as is known."""
        gpu, cores = self._gpu.best_rate, self._cores.best_rate
        return gpu / (gpu + cores) if gpu and cores else _FIRST_GPU_SHARE

    @contextlib.contextmanager
    def seated(self, seat: Seat) -> Iterator[None]:
        """For the length of one job, which a move cuts short without an error."""
        if seat.on_gpu is None:
            room = self.gpu_share * (len(self._seats) + 1) - sum(bool(each.on_gpu) for each in self._seats)
            are_cores_idle = all(each.on_gpu for each in self._seats)
            seat.on_gpu = room > 0.5 and not (are_cores_idle and seat.uses_many_cores)
        seat.on_gpu = seat.on_gpu and seat.suits_gpu
        seat.job, seat.frame = trio.CancelScope(), None
        self._seats.append(seat)
        self._has_seats.set()
        try:
            with seat.job:
                yield
        finally:
            self._seats.remove(seat)

    async def run(self) -> None:
        await self._has_seats.wait()
        while True:
            before = {
                seat.job: seat.frame for seat in self._seats if seat.may_move and seat.frame is not None
            }
            started = trio.current_time()
            await trio.sleep(_INTERVAL)
            seconds = trio.current_time() - started
            self._even_out(
                {
                    seat: (seat.frame - before[seat.job]) / seconds
                    for seat in self._seats
                    if seat.job in before and seat.frame is not None
                }
            )

    def _even_out(self, rates: Mapping[Seat, float]) -> None:
        for side, on_gpu in ((self._cores, False), (self._gpu, True)):
            files = [seat for seat in self._seats if seat.may_move and seat.on_gpu == on_gpu]
            known = [rates[seat] for seat in files if seat in rates]
            if files and not known:
                return  # its decoders are still opening
            side.measure(files, known)
        for here, there in ((self._cores, self._gpu), (self._gpu, self._cores)):
            able = [seat for seat in here.files if seat in rates and seat.is_worth_moving(rates[seat])]
            for seat in sorted(able, key=lambda each: each.frames_left, reverse=True)[: here.movers(there)]:
                seat.move()
