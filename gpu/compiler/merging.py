"""Merges runs of brief launches into one, because starting a kernel can take longer than its work.

The launches become steps, and steps that do not depend on each other form a phase. Each work-group of a step
is a numbered ticket. The merged kernel's groups draw tickets in order, and before one reads its inputs it
waits until every ticket of the earlier phases is done. OpenCL does not promise that work-groups run at the
same time, but those tickets were drawn by groups that are running, so the wait always ends.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.launch import Code, Launch
from headrace.gpu.compiler.operands import Operand
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import Storage, View, round_up
from headrace.gpu.driver.programs import render

Phase = Sequence[Launch]
Run = Sequence[Phase]

_TABLE_BYTES = 8 * 1024  # of local memory, which the steps cannot use
_MOST_STEPS = 80
_MOST_KINDS = 24  # of step in one kernel: compiling takes more than its share beyond this
_MOST_VIEWS = 10  # of one step
_MOST_BORDERS = 16  # in one kernel, which takes each as an argument
_COUNTERS_APART = 64  # words, so that each has a cache line to itself
_BYTE = np.dtype(np.uint8)
_GROUPS_PER_UNIT = 2


class _Kind(NamedTuple):
    """Steps that share their code: they differ only in where their views start."""

    code: Code
    buffers: tuple[str, ...]  # of each view
    prefetched: tuple[int, ...]  # bytes of each view


def local_budget(target: Target) -> int:
    """The local memory that a step may use."""
    return min(target.local_bytes, target.limits.unit_local_bytes // _GROUPS_PER_UNIT - 2048) - _TABLE_BYTES


def runs(launches: Sequence[Launch], target: Target) -> Iterator[Run]:
    """All the launches, in an order that can run. A run of more than one is to be merged."""
    steps: list[Launch] = []
    for launch in launches:
        if steps and not (target.merges and not target.chains and _can_merge([*steps, launch], target)):
            yield _phases(steps)
            steps = []
        steps.append(launch)
    if steps:
        yield _phases(steps)


def _can_merge(steps: Sequence[Launch], target: Target) -> bool:
    borders = {view.storage for step in steps for view in step.views if view.storage.is_border}
    return (
        all(step.merges and step.group_size == target.largest_group for step in steps)
        and all(len(step.views) <= _MOST_VIEWS for step in steps)
        and all(step.code.local_bytes <= local_budget(target) for step in steps)
        and len(steps) <= _MOST_STEPS
        and len({step.source for step in steps}) <= _MOST_KINDS
        and len(borders) <= _MOST_BORDERS
    )


def _phases(steps: Sequence[Launch]) -> Run:
    """Each step as early as the storage that it shares with others allows."""
    phases: list[list[Launch]] = []
    last_read: dict[Storage, int] = {}
    last_write: dict[Storage, int] = {}
    for step in steps:
        read, written = ([each.view.storage for each in side] for side in (step.code.read, step.code.written))
        after = [last_write.get(each, -1) for each in read + written]
        number = 1 + max(after + [last_read.get(each, -1) for each in written])
        last_read.update({each: max(number, last_read.get(each, -1)) for each in read})
        last_write.update(dict.fromkeys(written, number))
        phases += [[]] * (number == len(phases))
        phases[number].append(step)
    return phases


def merged(run: Run, offsets: Mapping[Storage, int], target: Target) -> Launch:
    """One launch for the run. `offsets` says where each storage lies in the arena or among the constants."""
    steps = [step for phase in run for step in phase]
    if len(steps) == 1:
        return steps[0]
    # Storage that has no offset stands for the start of the arena, or of the constants.
    buffers = {"arena": Storage(0), "constants": Storage(0, np.empty(0, _BYTE))}
    borders = dict.fromkeys(view.storage for step in steps for view in step.views if view.storage.is_border)
    border_names = {storage: f"border{number}" for number, storage in enumerate(borders)}
    buffers.update({name: storage for storage, name in border_names.items()})

    kinds: dict[object, tuple[int, _Kind]] = {}
    arguments = np.zeros((len(steps), 1 + _MOST_VIEWS), np.int64)
    for row, step in zip(arguments, steps, strict=True):
        views = step.views
        homes = (
            border_names.get(view.storage, "arena" if view.storage.constant is None else "constants")
            for view in views
        )
        kind = _Kind(step.code, tuple(homes), tuple(map(_worth_prefetching, views)))
        row[0] = kinds.setdefault((step.source, *kind[1:]), (len(kinds), kind))[0]
        row[1 : 1 + len(views)] = [offsets.get(v.storage, 0) + v.offset * v.dtype.itemsize for v in views]

    tickets = np.array([_tickets(run, frames) for frames in range(1, target.batch + 1)], np.int32)
    totals, most_groups = tickets[:, -1, 1].tolist(), target.units * _GROUPS_PER_UNIT
    step_bytes = round_up(max(step.code.local_bytes for step in steps), 16)
    values = {"kinds": [kind for _, kind in kinds.values()], "target": target, "apart": _COUNTERS_APART}
    code = Code(
        render("merged/tickets.cl", **values, shape=arguments.shape, step_bytes=step_bytes),
        (
            Operand("all_arguments", View.of_constant(arguments)),
            Operand("all_tickets", View.of_constant(tickets)),
        ),
        (
            Operand("counters", View.of_constant(np.zeros(3 * _COUNTERS_APART, np.uint32))),
            *(
                Operand(name, View(storage, _BYTE, (storage.nbytes,), (1,)))
                for name, storage in buffers.items()
            ),
        ),
        target.largest_group,
        step_bytes + arguments.nbytes + tickets[0].nbytes + 4,
        render("merged/steps.cl", **values),
    )
    flops = sum({step.node: step.flops for step in steps}.values())
    choices = tuple(choice for step in steps for choice in step.choices)
    return Launch(
        steps[0].node, "merged", code, lambda frames: min(totals[frames - 1], most_groups), flops, choices
    )


def _worth_prefetching(view: View) -> int:
    """Weights have left the cache since the last batch, and can be fetched while a step waits."""
    is_read_whole = view.offset == 0 and view.size * view.dtype.itemsize >= view.storage.nbytes
    return view.storage.nbytes if view.storage.constant is not None and is_read_whole else 0


def _tickets(run: Run, frames: int) -> list[tuple[int, int, int]]:
    """For each step: its first ticket, the one after its last, and how many must be done before it reads."""
    table, end = [], 0
    for phase in run:
        earlier = end
        for step in phase:
            table.append((end, end := end + step.work_groups(frames), earlier))
    return table
