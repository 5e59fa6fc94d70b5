"""Searches for the fastest kernel variant of each layer.

A round builds the whole model with every layer's next variant, so each is timed among its real neighbours,
and one program serves all the layers.
"""

import collections
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import attrs
import numpy as np

from headrace.cores import usable_cores
from headrace.errors import DeviceError, UsageError
from headrace.gpu.building import Programs
from headrace.gpu.plan import DevicePlan
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.log import get_logger
from headrace.stages.execution.compiled import Blueprint, Execution
from headrace.stages.execution.layer_times import sample_layers, time_layers
from headrace.stages.execution.measuring import Stopwatch, sample_inputs
from headrace.stages.execution.settings import ExecutionSettings

_SECONDS_TO_TIME = 0.3
_WORTH_A_CHANGE = 0.97  # a smaller gain may be noise

_log = get_logger(__name__)

Choices = Mapping[str, str]


class Tuner:
    """Making one builds and times the defaults."""

    def __init__(self, graph: Graph, settings: ExecutionSettings) -> None:
        self._graph = graph
        self._settings = attrs.evolve(settings, stages=1, slots=1, profile=True, choices={})
        execution = Execution(graph, self._settings)
        if execution.device_model is None:
            raise UsageError("No part of the model runs on an OpenCL device. Put opencl first in --backends.")
        self._target, self._inputs = execution.device_model.plan.target, sample_inputs(execution)
        self.device = self._target.device
        self._expected = sample_layers(execution, self._inputs)
        launches = (
            launch for subgraph in execution.device_model.subgraphs for launch in subgraph.plan.launches
        )
        self._variants = {each.layer: each.variants for launch in launches for each in launch.choices}
        self._seconds: dict[str, dict[str, float]] = collections.defaultdict(dict)
        self._default = Stopwatch(execution, self._inputs)
        self._record(self._default, set())
        self.rounds = max(map(len, self._variants.values()), default=1) - 1

    def search(self, seconds: float, on_round: Callable[[], object]) -> None:
        """Stops before a round that would end after the time is up."""
        deadline, longest = time.monotonic() + seconds, 0.0
        rounds = [
            {layer: variants[rank] for layer, variants in self._variants.items() if rank < len(variants)}
            for rank in range(1, self.rounds + 1)
        ]
        for choices in self._compiled_ahead(rounds):
            started = time.monotonic()
            if started + longest > deadline:
                break
            try:
                stopwatch, wrong = self._checked(choices)
                self._record(stopwatch, wrong)
            except DeviceError as error:
                _log.warning("variants skipped", reason=str(error).splitlines()[0])
            longest = max(longest, time.monotonic() - started)
            on_round()

    def conclude(self) -> tuple[Choices, float, float]:
        """The best choices, and the frames a second without and with them, measured in turns."""
        defaults = {layer: variants[0] for layer, variants in self._variants.items()}
        best = dict(defaults)
        for layer in defaults:
            times = self._seconds[layer]
            fastest = min(times, key=times.__getitem__)
            if times[fastest] < _WORTH_A_CHANGE * times[defaults[layer]]:
                best[layer] = fastest
        tuned, wrong = self._checked(best)
        turns = [
            [each.rate(_SECONDS_TO_TIME).frames_per_second for each in (self._default, tuned)]
            for _ in range(5)
        ]
        before, after = np.median(turns, axis=0).tolist()
        return (defaults, before, before) if wrong or after <= before else (best, before, after)

    def _compiled_ahead(self, rounds: Sequence[Choices]) -> Iterator[Choices]:
        if not self.device.is_gpu:  # compiling would take the cores that are being timed
            yield from rounds
            return
        pool = ThreadPoolExecutor(max(1, usable_cores() - 2))
        try:
            ready: list[Future[None]] = [pool.submit(self._precompile, choices) for choices in rounds]
            for choices, future in zip(rounds, ready, strict=True):
                future.result()
                yield choices
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _precompile(self, choices: Choices) -> None:
        blueprint = Blueprint(self._graph, attrs.evolve(self._settings, choices=choices))
        plan: DevicePlan | None = blueprint.device_plan(blueprint.subgraphs())
        if plan:
            Programs(plan).precompile()

    def _checked(self, choices: Choices) -> tuple[Stopwatch, set[str]]:
        """The model with those variants, and the nodes whose output then differs from the default's."""
        execution = Execution(self._graph, attrs.evolve(self._settings, choices=choices))
        found = sample_layers(execution, self._inputs)
        tolerance = 1e-2 if self._target.half else 1e-4
        wrong = {node for node in found if not _agree(found[node], self._expected[node], tolerance)}
        if wrong:
            _log.warning("variants rejected", reason="their output differs", layers=len(wrong))
        return Stopwatch(execution, self._inputs), wrong

    def _record(self, stopwatch: Stopwatch, wrong: set[str]) -> None:
        totals: dict[tuple[str, str], float] = collections.defaultdict(float)
        for layer in time_layers(stopwatch, _SECONDS_TO_TIME):
            for choice in layer.choices:
                totals[choice.layer, choice.chosen] += np.inf if layer.node in wrong else layer.seconds
        for (name, variant), seconds in totals.items():
            self._seconds[name].setdefault(variant, seconds)


def _agree(found: Array, expected: Array, tolerance: float) -> bool:
    finite = np.isfinite(expected)
    error = np.linalg.norm(found[finite] - expected[finite])
    return bool(error <= tolerance * np.linalg.norm(expected[finite]))
