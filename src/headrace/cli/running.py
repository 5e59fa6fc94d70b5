"""Carry out a job: open its outputs and its pipeline, write the results, and report the troubles."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import headrace
from headrace.cli import status
from headrace.cli.blurring import check_blurred
from headrace.cli.job import Job, Output
from headrace.cli.progress import progress_bar
from headrace.cli.records import Records
from headrace.cores import usable_cores
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace import BlockingPipeline, Result, StreamStatistics, VideoWriter
    from headrace.cli.config.reloading import Reloader

_FEWEST_OPEN, _MOST_OPEN = 4, 32


def run(job: Job, interrupts: status.Interrupts, reloader: "Reloader | None" = None) -> bool:
    """Whether every stream, and every frame, ended well."""
    make_pipeline = _pipeline_maker(job)
    _check_paths(job)
    with contextlib.ExitStack() as outputs:
        records = outputs.enter_context(Records(job))
        if (videos := _video_writer(job)) is not None:
            outputs.enter_context(videos)
        if job.cluster:  # Ray prints its notices, which would land among the results
            outputs.enter_context(contextlib.redirect_stdout(sys.stderr))
        writer = _Writer(records, videos, interrupts)
        sources = {name: each for name, each in job.sources.items() if name not in records.complete}
        pipeline = make_pipeline(
            job.model,
            sources,
            images=videos is not None,
            on_stream_end=writer.on_stream_end,
            on_event=records.unwritten_events.append,
        )
        _serve(pipeline, job.output, outputs)
        if not sources:
            return writer.write_all(iter(()))
        with pipeline, progress_bar(pipeline.statistics):
            if reloader is None:
                return writer.write_all(pipeline)

            def accept(changed: Job) -> None:
                _check_paths(changed)
                _pipeline_maker(changed)(changed.model, changed.sources)  # making one checks it, and no more
                _video_writer(changed)
                records.expect(changed)

            with reloader.serving(pipeline, job, accept) as results:
                return writer.write_all(results)


def _pipeline_maker(job: Job) -> Callable[..., "BlockingPipeline"]:
    settings = dict(job.settings)
    if not job.cluster:
        if job.folders or job.output.resume:  # a stop loses the work on the files that are open
            settings.setdefault("max_open", min(max(_FEWEST_OPEN, usable_cores()), _MOST_OPEN))
        return functools.partial(headrace.stream, **settings)
    if "ray" not in job.cluster:
        raise UsageError("--workers needs --ray ADDRESS.")
    from headrace.opening import BlockingCluster

    return functools.partial(
        BlockingCluster, address=job.cluster["ray"], workers=job.cluster.get("workers"), **settings
    )


def _video_writer(job: Job) -> "VideoWriter | None":
    """Making one checks that it would overwrite nothing, and opens no file."""
    if job.output.video is None:
        return None
    check_blurred(job)
    return headrace.VideoWriter(**job.output.video, keep=[*job.inputs, *_written(job)])


def _written(job: Job) -> list[Path]:
    return [Path(each) for each in (job.output.path, job.settings.get("trace")) if each]


def _check_paths(job: Job) -> None:
    if len(written := _written(job)) == 2:
        results, trace = written
        if (
            results.samefile(trace)
            if all(map(Path.exists, written))
            else results.resolve() == trace.resolve()
        ):
            raise UsageError(f"The results and the trace would both go to {trace}. Give each its own file.")
    videos = [] if job.output.video is None else [job.output.video["folder"]]
    for made in {*videos, *(each.clips.folder for each in job.sources.values() if each.clips)}:
        for folder in job.folders:
            if Path(made).resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"{made} is inside {folder}, so the next run would take the videos written there for "
                    "recordings. Choose a folder outside it."
                )


def _serve(pipeline: "BlockingPipeline", output: Output, servers: contextlib.ExitStack) -> None:
    """Before the model compiles, so that a port in use is reported at once."""
    if output.preview is not None:
        preview = servers.enter_context(headrace.Preview(pipeline, **output.preview))
        print(f"Preview at {preview.url}", file=sys.stderr)
    if output.metrics is not None:
        metrics = servers.enter_context(headrace.Metrics(pipeline, **output.metrics))
        print(f"Metrics at {metrics.url}", file=sys.stderr)


class _Writer:
    def __init__(self, records: Records, videos: "VideoWriter | None", interrupts: status.Interrupts) -> None:
        self._records, self._videos, self._interrupts = records, videos, interrupts
        self._is_troubled = False

    def on_stream_end(self, stream: "StreamStatistics") -> None:
        if stream.state == "failed" or stream.failed:
            self._is_troubled = True
            lost = f"{stream.failed} frames of {stream.source} failed. " if stream.state != "failed" else ""
            status.report(lost + (stream.error or ""))
        with self._interrupts.held_off():
            if self._videos is not None:
                self._videos.finish(stream.name)
            self._records.end(stream)

    def write_all(self, results: Iterator["Result"]) -> bool:
        started, frames = time.perf_counter(), 0
        try:
            for frames, result in enumerate(results, start=1):  # noqa: B007
                with self._interrupts.held_off():
                    self._records.write(result)
                    if self._videos is not None:
                        self._videos.write(result)
        except headrace.HeadraceError as error:  # once frames flow, even a device's error is a failed run
            status.report(error)
            return False
        seconds = time.perf_counter() - started
        self._records.finish(ended_well=not self._is_troubled)
        if frames:
            print(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.1f} frames/s", file=sys.stderr)
        return not self._is_troubled
