"""What the comparisons share: the models, taking turns, and the table of ratios."""

import statistics
import time

import numpy as np

from headrace.graph.importers import read_model
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.measuring import Stopwatch
from headrace.stages.execution.settings import ExecutionSettings

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "yolov8n")
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
SETTLING_SECONDS = 0.1  # for the idle threads of the last contender to stop spinning


def model_file(folder, name):
    """Exported with seeded weights, unless it is there already."""
    path = folder.resolve() / f"{name}.onnx"
    if not path.exists():
        from benchmarks.export_models import export

        folder.mkdir(parents=True, exist_ok=True)
        export(name, path, dynamo=False, opset=None)
    return path


def headrace_stopwatch(path, pictures, **settings):
    """Untuned. `pictures` has the batch as its first axis."""
    graph = read_model(path)
    execution = Execution(graph, ExecutionSettings(batch=len(pictures), choices={}, **settings))
    return Stopwatch(execution, {graph.inputs[0].name: pictures[:, np.newaxis]})


def require_agreement(name, found, expected, precision):
    """A detector's boxes and scores are compared apart, or the boxes would hide the scores."""
    found, expected = np.reshape(found, expected.shape).astype(float), expected.astype(float)
    parts = [np.s_[:, :4], np.s_[:, 4:]] if expected.ndim == 3 else [np.s_[:]]
    error = max(
        np.linalg.norm(found[part] - expected[part]) / np.linalg.norm(expected[part]) for part in parts
    )
    if not error <= TOLERANCES[precision]:
        raise SystemExit(f"{name} is past the {precision} limit: relative error {error:.2g}")
    return error


def calls_per_second(call, seconds, finish=lambda: None):
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        call()
        calls += 1
    finish()
    return calls / (time.perf_counter() - started)


def each_turn(contenders, rounds, pause=SETTLING_SECONDS):
    """What each function returns in each round."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            time.sleep(pause)
            figures[name].append(measure())
    return figures


def in_turns(contenders, rounds):
    """The median of what each function returns."""
    return {name: statistics.median(values) for name, values in each_turn(contenders, rounds).items()}


def print_ratios(title, ours, theirs, rates):
    """`rates` has a dict of frames a second for each model."""
    ratios = {model: each[ours] / max(each[peer] for peer in theirs) for model, each in rates.items()}
    print(f"{title}: {statistics.geometric_mean(ratios.values()):.2f}x")
    for model, each in rates.items():
        shown = ", ".join(f"{name} {each[name]:.1f}" for name in (ours, *theirs))
        print(f"  {model}: {ratios[model]:.2f}x ({shown} frames/s)", flush=True)
