"""On a CPU, runs many launches as the steps of one, so that a frame stays in the caches of one core.

The steps are made for one frame, and each frame has an arena of its own. Every core takes a frame, and goes
through the steps without waiting for the others. Cores that find no frame left share the steps of one.
"""

from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from headrace.gpu.compiler.launch import Code, Launch
from headrace.gpu.compiler.operands import Operand
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import Storage, View
from headrace.gpu.driver.programs import render
from headrace.graph.tensor import Array

Chain = tuple[Launch, ...]
Kinds = Mapping[str, Code]  # of step, by their source

_FLOPS_IN_A_BYTE = 8
_CHAIN_FLOPS = 3e8  # a few milliseconds: a core that gives up waiting in one chain comes back for the next
_KERNEL_SOURCE = 100_000  # characters. Smaller kernels repeat more steps, but compile side by side
_MOST_BORDERS = 48  # as arguments, they must fit in the 1024 bytes that every device allows
_COUNTERS_APART = 32  # words, so that each has a pair of cache lines to itself
_BYTE = np.dtype(np.uint8)


@attrs.define(eq=False)
class _Kernel:
    """It can run any chain of its kinds, as a table lists them."""

    kinds: dict[str, Code] = attrs.field(factory=dict)
    borders: int = 0

    def growth(self, chain: Chain) -> int:
        return _size({**self.kinds, **_kinds(chain)}) - _size(self.kinds)

    def has_room_for(self, chain: Chain) -> bool:
        return self.growth(chain) <= max(0, _KERNEL_SOURCE - _size(self.kinds))

    @property
    def columns(self) -> int:
        return 2 + 2 * max(len(code.read + code.written) for code in self.kinds.values())

    def table(self, chain: Chain, homes: Sequence[Storage], offsets: Mapping[Storage, int]) -> Array:
        """A row has a step's kind from 1, its work-groups, and each view's home and offset."""
        table = np.zeros((len(chain) + 1, self.columns), np.int64)  # a row of zeros ends it
        for row, step in zip(table, chain, strict=False):
            entries = [1 + list(self.kinds).index(step.source), step.work_groups(1)]
            for view in step.views:
                storage = view.storage
                home = homes.index(storage) if storage.is_border else int(storage.constant is not None)
                entries += home, offsets.get(storage, 0) + view.offset * view.dtype.itemsize
            row[: len(entries)] = entries
        return table


def chained(
    steps: Sequence[Launch], offsets: Mapping[Storage, int], arena_bytes: int, target: Target
) -> list[Launch]:
    """`offsets` says where each storage lies in a frame's arena or among the constants."""
    chains = list(_chains(steps)) if target.merges else [(step,) for step in steps]
    # Enough for each frame and each of its seats. A launch leaves them all at zero.
    counters = View.of_constant(np.zeros((2 + 3 * target.batch + target.units) * _COUNTERS_APART, np.uint32))
    # Storage that has no offset stands for the start of the arena, or of the constants.
    arena, constants = Storage(arena_bytes), Storage(0, np.empty(0, _BYTE))
    launches = []
    for chain, kernel in zip(chains, _kernels(chains), strict=True):
        borders = _borders(chain)
        homes = [arena, constants, *borders, *[constants] * (kernel.borders - len(borders))]
        table, pitches = (
            kernel.table(chain, homes, offsets),
            np.array([home.nbytes for home in homes], np.int64),
        )
        written = (Operand(f"home{i}", View(home, _BYTE, (0,), (1,))) for i, home in enumerate(homes))
        sizes = {"columns": kernel.columns, "homes": len(homes), "units": target.units}
        code = Code(
            render("merged/chain.cl", **sizes, apart=_COUNTERS_APART),
            (Operand("steps", View.of_constant(table)), Operand("pitches", View.of_constant(pitches))),
            (Operand("counters", counters), *written),
            group_size=1,
            functions=render("merged/chain_steps.cl", kinds=kernel.kinds.values()),
        )
        launches.append(Launch(chain[0].node, "chain", code, lambda frames: target.units + frames - 1, 0, ()))
    return launches


def _chains(steps: Sequence[Launch]) -> Iterator[Chain]:
    chain: Chain = ()
    work = 0
    for step in steps:
        longer = (*chain, step)
        is_full = _size(_kinds(longer)) > _KERNEL_SOURCE or len(_borders(longer)) > _MOST_BORDERS
        if chain and (is_full or work > _CHAIN_FLOPS):
            yield chain
            chain, work = (), 0
        is_new_node = not chain or chain[-1].node != step.node
        work += step.flops * is_new_node + step.nbytes * _FLOPS_IN_A_BYTE
        chain += (step,)
    if chain:
        yield chain


def _kernels(chains: Sequence[Chain]) -> list[_Kernel]:
    """For each chain, the kernel to which it adds the least, so that repeated layers are compiled once."""
    kernels: list[_Kernel] = []
    for chain in chains:
        roomy = (kernel for kernel in dict.fromkeys(kernels) if kernel.has_room_for(chain))
        kernel = min(roomy, key=lambda kernel: kernel.growth(chain), default=_Kernel())
        kernel.kinds.update(_kinds(chain))
        kernel.borders = max(kernel.borders, len(_borders(chain)))
        kernels.append(kernel)
    return kernels


def _kinds(chain: Chain) -> Kinds:
    return {step.source: step.code for step in chain}


def _size(kinds: Kinds) -> int:
    return sum(len(code.body) for code in kinds.values())


def _borders(chain: Chain) -> list[Storage]:
    return list({view.storage: None for step in chain for view in step.views if view.storage.is_border})
