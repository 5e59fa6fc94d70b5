"""In a forked child, as under gunicorn, Celery or multiprocessing, a call works or is refused at once."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

SCRIPT = """
import json, os, signal, sys
import numpy as np
import headrace
from tests.stages.models.networks import REFERENCE, blank, colour_classifier

network, green = colour_classifier(), blank(8, 8, (0, 255, 0))
model, feed = headrace.load(network, "imagenet"), {"images": np.ones((1, 3, 16, 16))}

def in_child(name, call):
    # The child leaves as a gunicorn worker does, through every `with` and destructor.
    if (child := os.fork()) == 0:
        signal.alarm(120)
        try:
            answer = call()
        except headrace.HeadraceError as error:
            answer = f"{type(error).__name__}: {error}"
        print(json.dumps([name, answer]), flush=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, name

def predict(model=model, **settings):
    return model.predict(green, **settings).classifications[0].class_id

def stream(**settings):
    with headrace.stream(model, headrace.Source([green]), batch=1, **settings) as results:
        return next(results).classifications[0].class_id

def run(engine):
    return engine.run(feed)["logits"].item(0)

in_child("after load", lambda: [predict(), stream()])
engine, host_engine = headrace.Engine(network), headrace.Engine(network, **REFERENCE)
predict(), run(engine)
in_child("predict", predict)
in_child("another model", lambda: predict(headrace.load(network, "imagenet")))
in_child("engine", lambda: run(engine))
in_child("another engine", lambda: headrace.Engine(network))
in_child("another pipeline", stream)
with model._compiled.get().lock, host_engine._lock.get():  # as if other threads were using them
    in_child("host", lambda: [predict(**REFERENCE), stream(**REFERENCE), run(host_engine)])
with headrace.stream(model, headrace.Source([green] * 3), batch=1) as results:
    in_child("open pipeline", lambda: next(results))
    print(json.dumps(["parent", [len(list(results)), predict()]]))
"""


@pytest.fixture(scope="module")
def answers():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


def test_a_model_that_was_only_loaded_runs_in_a_child(answers):
    assert answers["after load"] == [1, 1]


@pytest.mark.parametrize("call", ["predict", "another model", "engine", "another engine", "another pipeline"])
def test_a_device_that_the_parent_started_is_refused_with_the_remedy(answers, call):
    assert answers[call].startswith("DeviceError: This process was forked")
    assert "'spawn'" in answers[call]


def test_host_backends_work_whatever_locks_the_parent_held(answers):
    assert answers["host"] == [1, 1, 10]


def test_an_open_pipeline_stays_its_parents(answers):
    assert answers["open pipeline"].startswith("UsageError: This pipeline runs in the process")
    assert answers["parent"] == [3, 1]
