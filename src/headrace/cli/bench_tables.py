"""The text of `headrace bench`. Runs are printed as they finish, so their columns have fixed widths."""

from collections.abc import Sequence

from headrace.bench.ceilings import Ceilings
from headrace.bench.report import Layer
from headrace.bench.runs import Run, Window
from headrace.cli.inspect_report import table
from headrace.watching.bottlenecks import ADVICE

_ROW = "{:>10} {:>5} {:>6} {:>9} {:>8} {:>8} {:>5} {:>7} {:>9}  {}"
RUN_HEADING = _ROW.format(
    "streams",
    "batch",
    "stages",
    "frames/s",
    "p50 ms",
    "p99 ms",
    "cores",
    "host MB",
    "device MB",
    "bottleneck",
)


def run_row(run: Run) -> str:
    figures = (run.frames_per_second, run.latency_p50_ms, run.latency_p99_ms, run.cpu_cores)
    return _ROW.format(
        run.streams or "model only",
        run.batch,
        run.stages,
        *(f"{figure:.1f}" for figure in figures),
        round(run.host_memory_mb),
        round(run.device_memory_mb),
        run.bottleneck,
    )


def verdict(run: Run) -> str:
    return f"At best {run.frames_per_second:.1f} frames/s, limited by {ADVICE[run.bottleneck]}"


def trial(window: Window, is_served: bool) -> str:
    cameras = len(window.video_seconds)
    rate = window.delivered / window.seconds / cameras
    outcome = "served" if is_served else "not served"
    return f"{cameras:>10} cameras: {rate:.1f} frames/s each, {window.lost} frames dropped, {outcome}"


def layers(timed: Sequence[Layer], ceilings: Ceilings, batch: int) -> str:
    total = sum(layer.microseconds for layer in timed)
    title = (
        f"Layers: {total / 1e3:.3f} ms for a batch of {batch}. "
        f"Ceilings: {ceilings.gigaflops:.0f} GFLOP/s, {ceilings.gigabytes_per_second:.0f} GB/s."
    )
    rows = (
        (
            layer.node,
            f"{layer.microseconds:.1f}",
            f"{layer.microseconds / total:.1%}",
            f"{layer.gigaflops:.0f}",
            f"{layer.gigabytes_per_second:.0f}",
            f"{layer.share_of_ceiling:.0%}",
            " ".join([*layer.kernels, layer.variant or ""]),
        )
        for layer in timed
    )
    return table(title, ("node", "us", "share", "GFLOP/s", "GB/s", "of ceiling", "kernels"), rows)
