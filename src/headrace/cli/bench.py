"""`headrace bench`: how fast a model runs here, and what limits it."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

import headrace
from headrace.bench import capacity, runs
from headrace.bench.ceilings import measure_ceilings
from headrace.bench.report import Capacity, Layer, Report, check_outputs, write_file
from headrace.cli import bench_tables, options
from headrace.cli.reading import input_shape_option, read_graph
from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.stages.execution.compiled import Execution, bulk_batch, default_batch
from headrace.stages.execution.layer_times import time_layers
from headrace.stages.execution.measuring import Stopwatch
from headrace.stages.execution.settings import ExecutionSettings

_FILE = click.Path(path_type=Path, readable=False)
_POSITIVE = click.FloatRange(0, 86400, min_open=True)


def _counts(text: str) -> tuple[int, ...]:
    if not all(word.strip().isdecimal() and int(word) > 0 for word in text.split(",")):
        raise ValueError(f"{text!r} is not a list of counts. Write 8, or 1,8,32.")
    return tuple(map(int, text.split(",")))


@click.command("bench")
@click.argument("model")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--streams", metavar="N,N", type=_counts, help="Repeat the sources to make so many streams.")
@click.option("--batch", "batches", metavar="N,N", type=_counts, help="Batch sizes to try.")
@click.option("--stages", "stage_counts", metavar="N,N", type=_counts, help="Numbers of stages to try.")
@click.option("--seconds", metavar="S", type=_POSITIVE, default=3, help="For each run.  [default: 3]")
@click.option("--kernels", is_flag=True, help="Time each layer, against the device's measured ceilings.")
@click.option("--capacity", "wants_capacity", is_flag=True, help="Find how many such cameras can be served.")
@click.option("--fps", metavar="N", type=_POSITIVE, help="The frames a second to infer for each stream.")
@click.option("--json", "json_path", metavar="FILE", type=_FILE, help="Also write the results here.")
@click.option("--plot", "plot_path", metavar="FILE", type=_FILE, help="Also draw them: .png, .svg or .pdf.")
@click.option(
    "--backends", metavar="A,B", default="opencl", help="In order of preference.  [default: opencl]"
)
@click.option("--device", metavar="D", help="An index or a name from `headrace devices`.")
@click.option("--precision", metavar="P", default="auto", help="fp32, fp16, or auto: fp16 on a GPU.")
@input_shape_option
@options.model_options
def command(
    model: str,
    sources: Sequence[str],
    streams: Sequence[int] | None,
    batches: Sequence[int] | None,
    stage_counts: Sequence[int | None] | None,
    seconds: float,
    kernels: bool,
    wants_capacity: bool,
    fps: float | None,
    json_path: Path | None,
    plot_path: Path | None,
    input_shapes: Sequence[tuple[str, tuple[int, ...]]],
    model_settings: Mapping[str, Any],
    **placing: Any,
) -> None:
    """Measure MODEL by itself and, with SOURCE, from video to results. Files are looped."""
    if not sources and (streams or wants_capacity or fps):
        raise UsageError("--streams, --capacity and --fps need a SOURCE: a video like those of your cameras.")
    if wants_capacity and fps is None:
        raise UsageError("--capacity needs --fps N: the frames a second to infer for each camera.")
    if sources and input_shapes:
        raise UsageError("--input-shape is for a model by itself. With a SOURCE, use --size.")
    check_outputs(
        json_path, plot_path, [Path(name) for name in (model, *sources, model_settings.get("labels", model))]
    )
    base = ExecutionSettings(**placing)
    options.announce_device(attrs.asdict(base))
    looped = [_looped(headrace.Source(options.as_source(source), fps=fps)) for source in sources]
    loaded = headrace.load(model, **model_settings) if sources else None
    graph = loaded.head.graph if loaded else read_graph(model, dict(input_shapes), model_settings)
    is_bulk = looped and not wants_capacity and not any(each.is_live for each in looped)
    usual = bulk_batch(base, graph) if is_bulk else default_batch(base)
    sweep = [
        attrs.evolve(base, batch=batch, stages=stages)
        for batch, stages in itertools.product(batches or [usual], stage_counts or [None])
    ]
    bench = _Bench(Report(model), graph, loaded, looped, seconds)

    click.echo(bench_tables.RUN_HEADING)
    for settings in sweep:
        bench.measure(settings, streams or [len(sources)])
    best = max(bench.report.runs, key=lambda run: (run.streams > 0, run.frames_per_second))
    click.echo(f"\n{bench_tables.verdict(best)}")
    if kernels:
        bench.measure_layers(bench.settings_of[best])
    if wants_capacity and fps is not None:
        bench.measure_capacity(best, fps)
    if json_path is not None:
        write_file(json_path, bench.report.to_json())
    if plot_path is not None:
        write_file(plot_path, bench.report.to_plot(plot_path.suffix.lower()))


def _looped(source: headrace.Source) -> headrace.Source:
    return attrs.evolve(source, loop=True) if source.kind == "file" else source


@attrs.define
class _Bench:
    report: Report
    graph: Graph
    model: headrace.Model | None
    sources: Sequence[headrace.Source]
    seconds: float
    settings_of: dict[runs.Run, ExecutionSettings] = attrs.field(factory=dict)

    def measure(self, settings: ExecutionSettings, stream_counts: Sequence[int]) -> None:
        execution, is_gpu = Execution(self.graph, settings), False
        if execution.device_model is not None:
            target = execution.device_model.plan.target
            self.report.device, is_gpu = target.device.name, target.device.is_gpu
            self.report.precision = "fp16" if target.half else "fp32"
        alone = runs.run_model(Stopwatch(execution), self.seconds)
        del execution  # so that its memory does not count against the pipeline
        self._add(alone, settings)
        for streams in stream_counts if self.sources else ():
            self._add(runs.end_to_end(self._watch(self.sources, streams, settings), alone, is_gpu), settings)

    def measure_layers(self, settings: ExecutionSettings) -> None:
        execution = Execution(self.graph, attrs.evolve(settings, stages=1, slots=1, profile=True))
        if execution.device is None:
            raise UsageError(
                "--kernels needs a model that runs on an OpenCL device. Add opencl to --backends."
            )
        layers = time_layers(Stopwatch(execution), self.seconds)
        self.report.ceilings = ceilings = measure_ceilings(settings, execution.device.is_gpu)
        self.report.layers = [Layer.of(layer, ceilings) for layer in layers]
        click.echo(f"\n{bench_tables.layers(self.report.layers, ceilings, execution.batch)}")

    def measure_capacity(self, best: runs.Run, fps: float) -> None:
        cameras = [attrs.evolve(source, mode="live") for source in self.sources]

        def serves(count: int) -> bool:
            window = self._watch(cameras, count, self.settings_of[best])
            is_served = capacity.is_served(window, fps)
            click.echo(bench_tables.trial(window, is_served))
            return is_served

        click.echo()
        self.report.capacity = Capacity(fps, capacity.find_capacity(best.frames_per_second / fps, serves))
        click.echo(f"Capacity: {self.report.capacity.cameras} such cameras at up to {fps:g} frames/s each.")

    def _add(self, run: runs.Run, settings: ExecutionSettings) -> None:
        self.report.runs.append(run)
        self.settings_of[run] = settings
        click.echo(bench_tables.run_row(run))

    def _watch(
        self, sources: Sequence[headrace.Source], streams: int, settings: ExecutionSettings
    ) -> runs.Window:
        assert self.model is not None
        chosen = {
            name: getattr(settings, name) for name in ("backends", "device", "precision", "batch", "stages")
        }
        return runs.watch(self.model, sources, streams, self.seconds, **chosen)
