"""Keep a stream's source going: the stall watchdog, and reconnection with backoff."""

import math
import random
from typing import Protocol

import trio

from headrace.errors import SourceError
from headrace.log import get_logger
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Offered

log = get_logger(__name__)

FIRST_BACKOFF = 0.2
LONGEST_BACKOFF = 2.0
_WATCHDOG_TICKS = 4


class Reader(Protocol[Offered]):
    async def read(self, stream: Intake[Offered]) -> None:
        """Offer frames until the source ends. After Disconnected or a stall it is called again, to go on.

        A SourceError's message is a clause, such as "the file is empty. Copy it again".
        """


class Disconnected(SourceError):
    """A source broke off, and may work if it is tried again."""


def backoff(attempt: int) -> float:
    """Jittered, so that cameras which failed together do not all knock together."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(attempt, 16)) * random.uniform(0.5, 1.0)


async def read_to_end(stream: Intake[Offered], reader: Reader[Offered]) -> None:
    """Returns when the source has ended well, and raises when it has failed for good."""
    failures = 0
    stream.enter("connecting")
    while True:
        received = stream.received
        error = await _attempt(stream, reader)
        if error is None:
            return
        failures = 1 if stream.received > received else failures + 1
        if not isinstance(error, Disconnected) or failures > stream.policy.retries:
            raise error
        trouble = f"Cannot read {stream.source}: {error}."
        if stream.state != "reconnecting" or trouble != stream.trouble:
            log.warning("reconnecting", stream=stream.name, error=trouble)
        stream.trouble = trouble
        stream.reconnects += 1
        stream.enter("reconnecting")
        await trio.sleep(backoff(failures - 1))


async def _attempt(stream: Intake[Offered], reader: Reader[Offered]) -> Exception | None:
    error: Exception | None = Disconnected(
        f"no video came for {stream.policy.timeout:g} s. Check the source, or raise Source(timeout=)"
    )
    async with trio.open_nursery() as nursery:
        if math.isfinite(stream.policy.timeout):
            nursery.start_soon(_watch, stream, nursery.cancel_scope)
        try:
            await reader.read(stream)
            error = None
        except Exception as raised:
            error = raised
        nursery.cancel_scope.cancel()
    return error


async def _watch(stream: Intake[Offered], attempt: trio.CancelScope) -> None:
    # Counting ticks, where a deadline would do, keeps a suspended process from blaming its sources.
    quiet_ticks = 0
    while quiet_ticks < _WATCHDOG_TICKS:
        signs, was_held_up = stream.signs_of_life, _is_held_up(stream)
        await trio.sleep(stream.policy.timeout / _WATCHDOG_TICKS)
        quiet_ticks = 0 if was_held_up or stream.signs_of_life != signs else quiet_ticks + 1
    attempt.cancel()


def _is_held_up(stream: Intake[Offered]) -> bool:
    """A lossless source is silent, through no fault of its own, while we sit on its frames."""
    kept = int(stream.policy.keeps_last)
    return not stream.policy.live and bool(stream.waiting or stream.past_admission > kept)
