"""On SIGHUP, bring a running pipeline into line with its config file."""

import contextlib
import logging
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Self

import attrs

from headrace import BlockingPipeline, Model, Result, Source
from headrace.cli import status
from headrace.cli.job import Job
from headrace.errors import HeadraceError
from headrace.pipeline.stream import ENDED
from headrace.system import native

log = logging.getLogger(__name__)


class Reloader:
    """A signal that comes before the pipeline is open waits for it. Loading and compiling run on a thread."""

    def __init__(self, read: Callable[[], Job]) -> None:
        self._read = read
        self._requests = queue.SimpleQueue[bool]()  # unlike an Event, it is safe in a signal's handler
        self._changing = threading.Lock()
        self._has_added = self._is_closed = False

    def __enter__(self) -> Self:
        if native.RELOAD_SIGNAL is not None:
            self._earlier = signal.signal(native.RELOAD_SIGNAL, lambda *_: self._requests.put(True))
        return self

    def __exit__(self, *exception: object) -> None:
        if native.RELOAD_SIGNAL is not None:
            signal.signal(native.RELOAD_SIGNAL, self._earlier)

    @contextlib.contextmanager
    def serving(
        self, pipeline: BlockingPipeline, job: Job, accept: Callable[[Job], None]
    ) -> Iterator[Iterator[Result]]:
        """Gives the results. `accept` sees each new job first, and may refuse it."""
        self._pipeline, self._job, self._accept = pipeline, job, accept
        threading.Thread(target=self._serve, name="headrace reload", daemon=True).start()
        try:
            yield self._results()
        finally:
            self._is_closed = True
            self._requests.put(False)

    def _results(self) -> Iterator[Result]:
        """Iteration also ends in the moment between removing the only stream and adding it again."""
        while True:
            yield from self._pipeline
            with self._changing:
                if not self._has_added:
                    self._is_closed = True
                    return
                self._has_added = False

    def _serve(self) -> None:
        while self._requests.get():
            try:
                with self._changing:
                    if not self._is_closed:
                        self._reload()
            except Exception as error:  # whatever is wrong with the file, the cameras go on
                if not self._is_closed:
                    cause = error if isinstance(error, HeadraceError) else repr(error)
                    status.report(f"{cause} The config was not reloaded, and the earlier one stays in force.")

    def _reload(self) -> None:
        old, read = self._job, self._read()
        new = attrs.evolve(read, settings=old.settings, cluster=old.cluster, output=old.output)
        with contextlib.ExitStack() as undo:
            undo.callback(self._accept, old)
            self._accept(new)
            changes = self._change(old, new, undo)
            undo.pop_all()
        self._job = new
        if fixed := _differences(_fixed_settings(old), _fixed_settings(read)):
            log.warning("these changes need a restart, and were left out: %s", ", ".join(fixed))
        log.info("Reloaded the config: %s", "; ".join(changes) or "no source or model has changed")

    def _change(self, old: Job, new: Job, undo: contextlib.ExitStack) -> list[str]:
        """What is likeliest to fail comes first, so that there is seldom anything to undo."""
        pipeline, states = self._pipeline, self._states()
        kept = [name for name in new.sources if name in old.sources]
        restarted = [
            x for x in kept if states.get(x) == "failed" or _needs_restart(old.sources[x], new.sources[x])
        ]
        removed = [name for name in old.sources if name not in new.sources]
        added = [name for name in new.sources if name not in old.sources]

        def stop(name: str) -> None:
            if states.pop(name, "finished") not in ENDED:
                undo.callback(self._add, name, old.sources[name])
                pipeline.remove_stream(name)

        changes = []
        if new.model is not old.model:
            for name in restarted + removed:
                if old.sources[name].has_own_view:  # its old settings may not suit the new model
                    stop(name)
            pipeline.replace_model(new.model)
            undo.callback(pipeline.replace_model, old.model)
            changes.append("replaced the model")
        for name in kept:
            before, after = old.sources[name].model, new.sources[name].model
            if after is not None and after is not before and name in states and name not in restarted:
                pipeline.replace_model(after, name)
                undo.callback(pipeline.replace_model, before or old.model, name)
                changes.append(f"replaced the model of {name}")
        for name in added + restarted:
            stop(name)
            self._add(name, new.sources[name])
            undo.callback(pipeline.remove_stream, name)
            changes.append(f"{'restarted' if name in old.sources else 'added'} {name}")
        for name in removed:
            if name in states:  # also one that has ended, so that the preview and the metrics let it go
                pipeline.remove_stream(name)
            changes.append(f"removed {name}")
        return changes

    def _states(self) -> dict[str, str]:
        return {name: each.state for name, each in self._pipeline.statistics().streams.items()}

    def _add(self, name: str, source: Source) -> None:
        self._pipeline.add_stream(name, source)
        self._has_added = True


def _needs_restart(old: Source, new: Source) -> bool:
    """A running stream can be given a model of its own, and nothing else."""
    changed = _differences(attrs.asdict(old, recurse=False), attrs.asdict(new, recurse=False))
    return changed not in ([], ["model"]) or (new.model is None and old.model is not None)


def _fixed_settings(job: Job) -> dict[str, object]:
    output = attrs.asdict(job.output, recurse=False)
    return {**job.settings, **job.cluster, **{f"output.{key}": value for key, value in output.items()}}


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if not _is_same(old.get(key), new.get(key))]


def _is_same(old: object, new: object) -> bool:
    """Crops compare by identity, and a config makes new ones each time."""
    if isinstance(old, Model):
        return old is new
    if attrs.has(type(old)) and type(old) is type(new):
        return not _differences(attrs.asdict(old, recurse=False), attrs.asdict(new, recurse=False))  # type: ignore[arg-type]
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old == new
