"""One timed run: of the model by itself, or from sources to results."""

import gc
import itertools
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import headrace
from headrace.bench.usage import Usage
from headrace.errors import SourceError
from headrace.stages.execution.measuring import Stopwatch
from headrace.streaming.handles import runner_of
from headrace.watching.bottlenecks import NEARLY, Bottleneck

_WARM_UP_SHARE = 0.25
_SAMPLES = 8  # of memory


@attrs.frozen(kw_only=True)
class Run:
    streams: int  # 0 for the model by itself
    batch: int
    stages: int
    frames_per_second: float
    latency_p50_ms: float
    latency_p99_ms: float
    cpu_cores: float
    host_memory_mb: float
    device_memory_mb: float
    bottleneck: Bottleneck


@attrs.frozen
class Window:
    """What a pipeline did between two moments."""

    seconds: float
    delivered: int
    lost: int
    video_seconds: Sequence[float]  # how far each stream came
    latencies: Sequence[float]
    host_share: float  # of the time that the stages spent on the host
    consumer_share: float  # of the time that the consumer had a result, and so did not wait
    own_cores: float
    decoding_cores: float
    peak_bytes: int


def run_model(stopwatch: Stopwatch, seconds: float) -> Run:
    execution, usage = stopwatch.execution, Usage()
    rate = stopwatch.rate(seconds)
    cores = sum(usage.cores())
    usage.sample_memory()
    return Run(
        streams=0,
        batch=execution.batch,
        stages=len(execution.executors),
        frames_per_second=rate.frames_per_second,
        **_percentiles(rate.latencies),
        cpu_cores=cores,
        host_memory_mb=usage.peak_bytes / 1e6,
        device_memory_mb=execution.device_model.plan.nbytes / 1e6 if execution.device_model else 0,
        bottleneck="launch" if rate.enqueueing > NEARLY and _is_gpu(stopwatch) else "device",
    )


def _is_gpu(stopwatch: Stopwatch) -> bool:
    return stopwatch.execution.device is not None and stopwatch.execution.device.is_gpu


def end_to_end(window: Window, alone: Run, is_gpu: bool) -> Run:
    """`alone` is the run of the model by itself, with the same settings."""
    rate = window.delivered / window.seconds
    bottleneck: Bottleneck
    if window.consumer_share > NEARLY:
        bottleneck = "consumer"
    elif not is_gpu:  # the cores are shared, so the larger user of them is the limit
        bottleneck = (
            "device" if rate / alone.frames_per_second * alone.cpu_cores > window.decoding_cores else "decode"
        )
    elif rate > NEARLY * alone.frames_per_second:
        bottleneck = alone.bottleneck
    else:
        bottleneck = "launch" if max(window.host_share, window.own_cores) > NEARLY else "decode"
    return attrs.evolve(
        alone,
        streams=len(window.video_seconds),
        frames_per_second=rate,
        **_percentiles(window.latencies),
        cpu_cores=window.own_cores + window.decoding_cores,
        host_memory_mb=window.peak_bytes / 1e6,
        bottleneck=bottleneck,
    )


def watch(
    model: headrace.Model, sources: Sequence[headrace.Source], streams: int, seconds: float, **settings: Any
) -> Window:
    """Consumes results as `headrace run` does, after every stream has had time to start."""
    named = {str(number): each for number, each in zip(range(streams), itertools.cycle(sources))}
    with headrace.stream(model, named, max_open=streams, on_stream_end=_refuse_end, **settings) as pipeline:
        reached: dict[str, float] = {}
        runner = runner_of(pipeline)
        assert runner is not None
        unread = runner.outbox

        def consume(duration: float) -> float:
            """Returns the seconds for which it waited."""
            asked, waited, must_wait = time.perf_counter(), 0.0, not len(unread)
            deadline = asked + duration
            for result in pipeline:
                if must_wait:
                    waited += time.perf_counter() - asked
                json.dumps(result.to_dict())
                reached[result.stream] = result.time
                asked, must_wait = time.perf_counter(), not len(unread)
                if len(reached) == streams and asked > deadline:
                    break
            return waited

        consume(0)
        gc.freeze()  # as the manual advises: a full collection pauses every thread
        consume(_WARM_UP_SHARE * seconds)
        start, usage, waited = dict(reached), Usage(), 0.0
        before, started = pipeline.statistics(), time.perf_counter()
        for _ in range(_SAMPLES):
            waited += consume(seconds / _SAMPLES)
            usage.sample_memory()
        after, elapsed, cores = pipeline.statistics(), time.perf_counter() - started, usage.cores()

    def gained(part: str, field: str) -> Any:
        return _total(getattr(after, part), field) - _total(getattr(before, part), field)

    delivered = gained("streams", "delivered")
    return Window(
        elapsed,
        delivered,
        gained("streams", "dropped") + gained("streams", "failed"),
        [reached[name] - start[name] for name in named],
        after.recent_latencies[-delivered:],
        gained("stages", "busy_seconds") / elapsed,
        1 - waited / elapsed,
        *cores,
        usage.peak_bytes,
    )


def _total(parts: Mapping[str, object], field: str) -> Any:
    return sum(getattr(each, field) for each in parts.values())


def _refuse_end(stream: headrace.StreamStatistics) -> None:
    raise SourceError(stream.error or f"{stream.source} ended before the time was up. Use fewer --seconds.")


def _percentiles(latencies: Sequence[float]) -> dict[str, Any]:
    middle, high = (np.percentile(latencies, [50, 99]) * 1e3).tolist()
    return {"latency_p50_ms": middle, "latency_p99_ms": high}
