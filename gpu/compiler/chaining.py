"""On a CPU, runs many launches as the steps of one, so that a frame stays in the caches of one core.

The steps are made for one frame, and each frame has an arena of its own. Every core takes a frame, and goes
through the steps without waiting for the others. Cores that find no frame left share the steps of one.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headrace.gpu.compiler.launch import Code, Launch
from headrace.gpu.compiler.operands import Operand
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import Storage, View
from headrace.gpu.driver.programs import render
from headrace.graph.tensor import Array

Chain = Sequence[Launch]
Kinds = dict[str, Code]  # the steps that one kernel can run, by their source

_FLOPS_IN_A_BYTE = 8
_CHAIN_FLOPS = 3e8  # a few milliseconds. A core that gives up waiting in one chain comes back for the next
_KERNEL_SOURCE = (
    100_000  # characters. Smaller kernels would repeat more steps, and larger not compile side by side
)
_MOST_BORDERS = 48  # as arguments, they must fit in the 1024 bytes that every device allows
_COUNTERS_APART = 32  # words, so that each has a cache line and its neighbour to itself
_BYTE = np.dtype(np.uint8)


def chained(
    steps: Sequence[Launch], offsets: Mapping[Storage, int], arena_bytes: int, target: Target
) -> list[Launch]:
    """`offsets` says where each storage lies in a frame's arena or among the constants."""
    kernels: list[tuple[Kinds, list[Chain]]] = []
    chains = list(_chains(steps)) if target.merges else [[step] for step in steps]
    for chain in chains:
        own = {step.source: step.code for step in chain}
        fitting = [each for each in kernels if _size(each[0] | own) <= max(_KERNEL_SOURCE, _size(each[0]))]
        if not fitting:
            kernels.append(({}, []))
        kinds, members = min(fitting or kernels[-1:], key=lambda each: _size(each[0] | own) - _size(each[0]))
        kinds.update(own)
        members.append(chain)
    # A frame needs one counter and each of its cores another. A launch leaves them all at zero.
    counters = np.zeros((2 + 3 * target.batch + target.units) * _COUNTERS_APART, np.uint32)
    shared = Operand("counters", View.of_constant(counters))
    launches = {}
    for kinds, members in kernels:
        borders = max(len(_borders(chain)) for chain in members)
        values = {"kinds": kinds.values(), "columns": _columns(kinds), "buffers": 2 + borders}
        body = render("merged/chain.cl", **values, units=target.units, apart=_COUNTERS_APART)
        functions = render("merged/chain_steps.cl", **values)
        for chain in members:
            # Storage that has no offset stands for the start of the arena, or of the constants.
            homes = [Storage(0), Storage(0, np.empty(0, _BYTE)), *_borders(chain)]
            homes += homes[:1] * (2 + borders - len(homes))
            pitches = np.array([arena_bytes, *(each.nbytes for each in homes[1:])], np.int64)
            tables = {"steps": _table(chain, kinds, homes, offsets), "pitches": pitches}
            code = Code(
                body,
                tuple(Operand(name, View.of_constant(table)) for name, table in tables.items()),
                (
                    shared,
                    *(Operand(f"home{i}", View(each, _BYTE, (0,), (1,))) for i, each in enumerate(homes)),
                ),
                group_size=1,
                functions=functions,
            )
            launches[id(chain)] = Launch(
                chain[0].node, "chain", code, lambda frames: target.units + frames - 1, 0, ()
            )
    return [launches[id(chain)] for chain in chains]


def _chains(steps: Sequence[Launch]) -> Iterator[Chain]:
    chain: list[Launch] = []
    work = 0
    for step in steps:
        longer = [*chain, step]
        is_full = _size({each.source: each.code for each in longer}) > _KERNEL_SOURCE
        if chain and (work > _CHAIN_FLOPS or is_full or len(_borders(longer)) > _MOST_BORDERS):
            yield chain
            chain, work = [], 0
        is_new_node = not chain or chain[-1].node != step.node
        work += step.flops * is_new_node + step.nbytes * _FLOPS_IN_A_BYTE
        chain.append(step)
    if chain:
        yield chain


def _size(kinds: Kinds) -> int:
    return sum(len(code.body) for code in kinds.values())


def _columns(kinds: Kinds) -> int:
    return 2 + 2 * max(len(code.read + code.written) for code in kinds.values())


def _borders(chain: Chain) -> list[Storage]:
    return list({view.storage: None for step in chain for view in step.views if view.storage.is_border})


def _table(chain: Chain, kinds: Kinds, homes: Sequence[Storage], offsets: Mapping[Storage, int]) -> Array:
    """A step's row has its kind from 1, its work-groups, and each view's home and offset. Zeros end it."""
    table = np.zeros((len(chain) + 1, _columns(kinds)), np.int64)
    for row, step in zip(table, chain, strict=False):
        entries = [1 + list(kinds).index(step.source), step.work_groups(1)]
        for view in step.views:
            storage = view.storage
            entries.append(homes.index(storage) if storage.is_border else int(storage.constant is not None))
            entries.append(offsets.get(storage, 0) + view.offset * view.dtype.itemsize)
        row[: len(entries)] = entries
    return table
