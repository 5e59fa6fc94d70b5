"""What a pipeline and a decode worker say to each other.

Each reading of a source has a socket of its own. The pipeline sends a Job, and from then on one byte for
each lease that it gives back, or a descriptor when it is asked for memory. It stops a job by hanging up.
"""

import pickle
import struct
from typing import NamedTuple

from headrace.stages.clips.packets import Header, Packets, Unrecordable
from headrace.stages.pictures.layout import PictureLayout
from headrace.system.children import HEADER, framed

GPU_BYTES = struct.Struct("=Q")  # comes with a descriptor: the size of GPU memory, or 0 for the host's
_LONGEST_RUN = 32
MOST_LEASES = 128  # higher bytes are left to `native.send_memory`
_SPARE_BYTES = 2**23


class Allowance(NamedTuple):
    """How many decoded frames a stream may have on loan."""

    least: int
    most: int
    memory: int  # bytes
    spare: int = 0  # more, if they are small, so that they travel in long runs

    def frames(self, frame_bytes: int) -> int:
        spare = min(self.spare, _SPARE_BYTES // frame_bytes, MOST_LEASES - self.most)
        return max(self.least, min(self.most + spare, self.memory // frame_bytes))


class Position(NamedTuple):
    """A place in a stream's life, which may span many connections or laps."""

    frame: int = 0  # the next one
    time: float | None = None  # of the frame before it


class Job(NamedTuple):
    kind: str
    location: str
    options: dict[str, str]
    hwaccel: str | None
    timeout: float
    threads: int  # its share of the cores
    live: bool
    fps: float | None
    start: float
    allowance: Allowance
    origin: Position  # where this reading's first frame goes
    gap: float  # seconds between the origin's time and that frame
    resume: int  # frames before this one were sent by an earlier reading
    end: float | None = None
    format: str | None = None
    is_undamaged: bool = False  # as far as `resume`
    has_failed_to_open: bool = False  # at the last attempt
    gpu: int | None = None  # CUDA's number for the GPU that decodes, and keeps the frames
    absolute_frames: bool = False
    clips_before: float | None = None  # send the packets too, for clips that reach back so many seconds

    @property
    def counts_from(self) -> float:
        """Frames from this time on have a number. Those of them that are before `start` are skipped."""
        return 0.0 if self.absolute_frames else self.start


class Opened(NamedTuple):
    is_recording: bool  # it has an end, and gives the same frames when it is read again
    total: int | None
    decoder: str
    warning: tuple[str, str] | None = None  # what happens, and why
    hwaccel: str | None = None  # in use
    resumes_quickly: bool = False  # a later job need not decode the frames before its `resume`
    unused_options: tuple[str, ...] = ()


class NeedMemory(NamedTuple):
    block_bytes: int
    blocks: int
    on_gpu: bool  # if the pipeline can share its memory


class Format(NamedTuple):
    """Holds for the frames that follow."""

    layout: PictureLayout
    size: int
    file_name: str | None  # within a folder


# Lease, frame, time and timestamp. Frames that no message names were skipped by sampling.
# It has no class of its own, which would cost more to unpickle than all the rest.
Decoded = tuple[int, int, float, float]
Run = list[Decoded]


def run_length(leases: int) -> int:
    """How many of a recording's frames or leases travel in one message, which costs more than a frame."""
    return max(1, min(leases // 4, _LONGEST_RUN))


class Lost(NamedTuple):
    frame: int
    reason: str


class DamagedPacket(NamedTuple):
    pass


class Progress(NamedTuple):
    position: Position


class Ended(NamedTuple):
    step: float  # how long the last frame lasts
    is_at_end: bool  # the job's `end`, and not the source's own


class Failed(NamedTuple):
    reason: str
    may_retry: bool
    needs_software: bool = False  # which should go on from here


ForClips = Header | Packets | Unrecordable
Message = Opened | NeedMemory | Format | Run | Lost | DamagedPacket | Progress | Ended | Failed | ForClips


def encode(message: Job | Message) -> bytes:
    return framed(pickle.dumps(message))


def decode_whole(received: bytearray) -> list[Message]:
    """Take the whole messages off the front of `received`."""
    messages, start = [], 0
    while (body := start + HEADER.size) <= len(received):
        end = body + HEADER.unpack_from(received, start)[0]
        if end > len(received):
            break
        messages.append(pickle.loads(received[body:end]))
        start = end
    del received[:start]
    return messages
