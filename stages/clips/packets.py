"""A source's compressed video, as a decode worker hands it over and a recorder keeps it."""

import itertools
from collections import deque
from fractions import Fraction
from typing import NamedTuple

TICKS = 90_000  # in a second
MOST_BYTES = 2**27  # that one stream keeps in any one queue


class Header(NamedTuple):
    """What a clip must say about the packets of one reading."""

    template: bytes  # an MP4 file without frames
    size: tuple[int, int]
    extradata: bytes | None  # in the packets' own form, which may not be MP4's
    pixel_format: str  # VP9 needs it
    aspect: Fraction
    step: float  # seconds between frames


class Packet(NamedTuple):
    number: int  # in the order of decoding
    data: bytes
    is_key: bool
    shown: float  # the `time` of its frame
    decoded: float  # never later than that, and always rising


class Packets(NamedTuple):
    packets: list[Packet]


class Unrecordable(NamedTuple):
    reason: str


class Ring:
    """The latest packets. They start at a key frame, and so does whatever follows a gap."""

    def __init__(self) -> None:
        self._groups = deque[list[Packet]]()
        self._bytes = 0
        self.newest: Packet | None = None

    def add(self, packet: Packet) -> None:
        """A recording that is read again gives the same numbers, and those are passed over."""
        expected = 0 if self.newest is None else self.newest.number + 1
        if packet.is_key and packet.number >= expected:
            self._groups.append([])
        elif not (self._groups and packet.number == expected):
            return
        self._groups[-1].append(packet)
        self._bytes += len(packet.data)
        self.newest = packet
        while self._bytes > MOST_BYTES:
            self._drop_oldest()

    def forget_before(self, time: float) -> None:
        while len(self._groups) > 1 and self._groups[1][0].shown <= time:
            self._drop_oldest()

    def since(self, time: float) -> list[Packet]:
        """From the last key frame that is no later than `time`, or else from the first."""
        passed = sum(group[0].shown <= time for group in self._groups)
        return list(itertools.chain.from_iterable(itertools.islice(self._groups, max(passed - 1, 0), None)))

    def after(self, number: int) -> list[Packet]:
        backwards = itertools.chain.from_iterable(map(reversed, reversed(self._groups)))
        return list(itertools.takewhile(lambda each: each.number > number, backwards))[::-1]

    def _drop_oldest(self) -> None:
        self._bytes -= sum(len(each.data) for each in self._groups.popleft())
