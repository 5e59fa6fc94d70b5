"""A progress bar on standard error, where that is a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.pipeline import Statistics


@contextlib.contextmanager
def progress_bar(statistics: Callable[[], "Statistics"]) -> Iterator[None]:
    """While it shows, what is printed to a terminal appears above it."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, soft_wrap=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(*columns, console=console)
    task, started = bar.add_task("", total=None), time.monotonic()

    def updated() -> progress.Progress:
        streams = statistics().streams.values()
        going = [each for each in streams if each.state not in ("finished", "failed", "removed")]
        done = sum(each.received - each.in_flight for each in streams)
        left = [each.total - each.received + each.in_flight for each in going if each.total is not None]
        bar.tasks[0].total = done + sum(max(0, each) for each in left) if len(left) == len(going) else None
        rate = sum(each.delivered for each in streams) / max(time.monotonic() - started, 1e-3)
        ended = f"{len(streams) - len(going)} of {len(streams)} streams done"
        bar.update(task, completed=done, description=f"frames, {rate:.0f} frames/s, {ended}")
        return bar

    with Live(get_renderable=updated, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield
