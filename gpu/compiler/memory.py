"""Packs blocks into one arena, so that two share bytes only if their lifetimes do not meet."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.gpu.compiler.views import round_up

ALIGNMENT = 256  # suits every vector type and cache line


class Block(NamedTuple):
    nbytes: int
    first: int  # the first and last steps that use it
    last: int


def plan_arena(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size. The largest go first, each into the lowest gap."""
    sizes = [round_up(block.nbytes, ALIGNMENT) for block in blocks]
    offsets: dict[int, int] = {}
    for new in sorted(range(len(blocks)), key=lambda i: -sizes[i]):
        first, last = blocks[new].first, blocks[new].last
        offset = 0
        for start, size in sorted(
            (start, sizes[i])
            for i, start in offsets.items()
            if blocks[i].first <= last and first <= blocks[i].last
        ):
            if offset + sizes[new] <= start:
                break
            offset = max(offset, start + size)
        offsets[new] = offset
    return [offsets[i] for i in range(len(blocks))], max((offsets[i] + sizes[i] for i in offsets), default=0)


def largest_live_set(blocks: Sequence[Block]) -> int:
    """The size that no plan can beat."""
    steps = {block.first for block in blocks}
    return max((sum(b.nbytes for b in blocks if b.first <= step <= b.last) for step in steps), default=0)
