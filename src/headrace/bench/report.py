"""The results of `headrace bench`, as JSON and as a plot."""

import importlib.util
import io
import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import attrs

from headrace.bench.ceilings import Ceilings
from headrace.bench.runs import Run
from headrace.errors import UsageError
from headrace.stages.execution.layer_times import LayerTime

VERSION = 1
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@attrs.frozen
class Layer:
    node: str
    kernels: Sequence[str]
    variant: str | None
    microseconds: float
    gigaflops: float
    gigabytes_per_second: float
    share_of_ceiling: float  # of the nearer one; above 1 when caches or a cheaper algorithm help

    @classmethod
    def of(cls, layer: LayerTime, ceilings: Ceilings) -> "Layer":
        nanoseconds = max(layer.seconds * 1e9, 1)
        gigaflops, gigabytes = layer.flops / nanoseconds, layer.nbytes / nanoseconds
        share = max(gigaflops / ceilings.gigaflops, gigabytes / ceilings.gigabytes_per_second)
        variant = layer.choices[-1].chosen if layer.choices else None
        return cls(layer.node, layer.kernels, variant, nanoseconds / 1e3, gigaflops, gigabytes, share)


@attrs.frozen
class Capacity:
    fps: float
    cameras: int


@attrs.define
class Report:
    model: str
    device: str | None = None
    precision: str | None = None
    runs: list[Run] = attrs.field(factory=list)
    ceilings: Ceilings | None = None
    layers: list[Layer] = attrs.field(factory=list)
    capacity: Capacity | None = None

    def to_json(self) -> bytes:
        return json.dumps({"version": VERSION, **attrs.asdict(self)}, indent=1).encode()

    def to_plot(self, suffix: str) -> bytes:
        from matplotlib.figure import Figure

        figure = Figure((10, 1.4 + 0.32 * len(self.runs)), dpi=120, layout="constrained")
        rates, latencies = figure.subplots(1, 2, sharey=True)
        labels = [
            f"streams={run.streams} " * bool(run.streams) + f"batch={run.batch} stages={run.stages}"
            for run in self.runs
        ]
        rows, colours = range(len(labels)), ["tab:blue" if run.streams else "tab:gray" for run in self.runs]
        bars = rates.barh(
            rows, [run.frames_per_second for run in self.runs], color=colours, tick_label=labels
        )
        rates.bar_label(bars, [f" {run.frames_per_second:.0f} ({run.bottleneck})" for run in self.runs])
        rates.set(xlabel="frames/s (bottleneck); grey is the model by itself", xmargin=0.35)
        rates.invert_yaxis()
        latencies.barh(rows, [run.latency_p99_ms for run in self.runs], color="moccasin", label="p99")
        latencies.barh(rows, [run.latency_p50_ms for run in self.runs], color="tab:orange", label="p50")
        latencies.set(xlabel="latency, ms")
        latencies.legend()
        figure.suptitle(f"{Path(self.model).name} on {self.device or 'the host'}", parse_math=False)
        picture = io.BytesIO()
        figure.savefig(picture, format=suffix.removeprefix("."))
        return picture.getvalue()


def check_outputs(json_path: Path | None, plot_path: Path | None, inputs: Sequence[Path]) -> None:
    """Before the measuring, so that its time is not lost."""
    if plot_path is not None and plot_path.suffix.lower() not in _PLOT_SUFFIXES:
        raise UsageError(f"--plot {plot_path} has an unknown suffix. Use one of {', '.join(_PLOT_SUFFIXES)}.")
    if plot_path is not None and importlib.util.find_spec("matplotlib") is None:
        raise UsageError('--plot needs matplotlib. Install it: pip install "headrace[plot]"')
    outputs = [path for path in (json_path, plot_path) if path is not None]
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"Cannot write {path}. Name a file in a folder that exists.")
    for path, other in itertools.product(outputs, [*inputs, *outputs]):
        is_same = (
            path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()
        )
        if is_same and path is not other:
            raise UsageError(f"Writing to {path} would overwrite {other}. Choose another name.")


def write_file(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
