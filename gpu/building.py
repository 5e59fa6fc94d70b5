"""Shares a plan's kernels among programs, and has the new ones compiled side by side."""

import contextlib
import functools
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import pyopencl as cl

from headrace.cores import usable_cores
from headrace.gpu.compiler.launch import Launch
from headrace.gpu.driver import precompile
from headrace.gpu.driver.completion import Completion
from headrace.gpu.driver.precompile import Program, Trial
from headrace.gpu.driver.programs import build_program, build_small_program, render
from headrace.gpu.plan import DevicePlan
from headrace.log import get_logger

_MOST_PROGRAMS = 8  # each costs a warm start some time, and its helper a context on the device
_SOURCE_WORTH_A_PROGRAM = 24_000  # characters; less is compiled in the time that a helper takes to start
_LOG_SECONDS = 5

_log = get_logger(__name__)


class Programs:
    """The source of every kernel of a plan. Equal layers share a kernel."""

    def __init__(self, plan: DevicePlan, most: int = _MOST_PROGRAMS) -> None:
        self._device = plan.target.device
        launches = {launch.source: launch for each in plan.subgraphs for launch in each.enqueued}
        self._names = {  # numbers have one length, because Oclgrind matches names by prefix
            source: f"{launch.template.removesuffix('.cl').replace('/', '_')}_{number:05}"
            for number, (source, launch) in enumerate(launches.items())
        }
        size = sum(map(len, launches))
        self._is_large = size > 4 * _SOURCE_WORTH_A_PROGRAM
        count = min(most, usable_cores(), size // _SOURCE_WORTH_A_PROGRAM) if self._is_large else 1
        prelude = render("prelude.cl", target=plan.target)
        self._build = functools.cache(build_program) if self._is_large else build_small_program
        self.programs: list[Program] = []
        self._homes: dict[str, Program] = {}
        for share in _shared_out(launches.values(), count):
            kernels = [each.source.replace("KERNEL", self._names[each.source]) for each in share]
            self.programs.append(Program("\n\n".join([prelude, *kernels]), list(map(self._trial, share))))
            self._homes.update({each.source: self.programs[-1] for each in share})

    def kernel(self, launch: Launch) -> cl.Kernel:
        """A new one, with no arguments yet."""
        program = self._build(self._device, self._homes[launch.source].source)
        return cl.Kernel(program, self._names[launch.source])

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Helpers compile meanwhile, if that saves time or spares running streams. Leaving waits for them."""
        are_helped = self._is_large or Completion.is_any_in_use()
        new = [each for each in self.programs if are_helped and precompile.is_new(self._device, each)]
        if not new:
            yield
            return
        kernels = sum(len(program.trials) for program in new)
        _log.info("compiling", kernels=kernels, processes=len(new), note="only the first start does this")
        with precompile.compiling(self._device, new) as counts:
            yield
            (_show_bar if sys.stderr and sys.stderr.isatty() else _log_progress)(counts, kernels)

    def precompile(self) -> None:
        """Silently, and one program after another."""
        for program in self.programs:
            with precompile.compiling(self._device, [program]) as counts:
                deque(counts, maxlen=0)

    def _trial(self, launch: Launch) -> Trial:
        views = [(view.storage.nbytes, view.offset) for view in launch.views]
        return Trial(self._names[launch.source], launch.group_size, views)


def _shared_out(launches: Iterable[Launch], count: int) -> Sequence[Sequence[Launch]]:
    """Into at most `count` shares with about as much source in each."""
    shares: list[list[Launch]] = [[] for _ in range(count)]
    for launch in sorted(launches, key=lambda launch: -len(launch.source)):
        min(shares, key=lambda share: sum(len(each.source) for each in share)).append(launch)
    return list(filter(None, shares))


def _show_bar(counts: Iterable[int], kernels: int) -> None:
    from rich import progress
    from rich.console import Console

    columns = (
        "Compiling kernels",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=kernels)
        for count in counts:
            bar.update(task, completed=count)


def _log_progress(counts: Iterable[int], kernels: int) -> None:
    logged = time.monotonic()
    for count in counts:
        if time.monotonic() > logged + _LOG_SECONDS:
            logged = time.monotonic()
            _log.info("compiling", done=count, kernels=kernels)
