"""A model for each stream, and replacing one while streams run."""

import gc
import itertools
import threading
import weakref

import pytest
import trio

import headrace
from headrace import Crops, Fork, Source
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.inference import Inference
from tests.stages.models.networks import REFERENCE, blob_detector, everywhere
from tests.stages.sources.clips import Run, mirror
from tests.streaming.scenes import COLOURS, colour_finder, colour_namer, labels, scene

PICTURE = scene([(4, 4, 0), (40, 4, 1, 0.7), (80, 40, 2, 0.35)])
SHOUTED = [each.upper() for each in COLOURS]


@pytest.fixture
def compiled(monkeypatch):
    """A weak reference to each model that is compiled."""
    made, initialise = [], Inference.__init__

    def noted(self, *arguments):
        initialise(self, *arguments)
        made.append(weakref.ref(self))

    monkeypatch.setattr(Inference, "__init__", noted)
    return made


@pytest.fixture
def hold_compiling(monkeypatch):
    """Calling it makes compiling wait for the event that it returns."""

    def hold():
        go_on, initialise = threading.Event(), Inference.__init__

        def held(*given):
            go_on.wait(60)
            initialise(*given)

        monkeypatch.setattr(Inference, "__init__", held)
        return go_on

    return hold


def camera(**settings):
    return Source(itertools.repeat(PICTURE), **settings)


def next_of(pipeline, name, condition=lambda result: True):
    return next(each for each in itertools.islice(pipeline, 2000) if each.stream == name and condition(each))


@everywhere
def test_each_stream_gets_what_a_pipeline_of_its_own_would_give(backends, compiled):
    usual, classifier, frames = colour_finder(), colour_namer(), [PICTURE] * 5
    own = {
        "usual": ({}, usual),
        "strict": ({"score": 0.8}, colour_finder(score=0.8)),
        "lax": ({"score": 0.3}, colour_finder(score=0.3)),
        "choosy": ({"classes": ["green", 2], "score": 0.3}, colour_finder(classes=[1, 2], score=0.3)),
        "classified": ({"model": classifier}, classifier),
        "classified too": ({"model": classifier}, classifier),
    }
    sources = {name: Source(frames, **settings) for name, (settings, _) in own.items()}
    run = Run(usual, sources, backends=backends, batch=4)
    assert len(compiled) == 2
    for name, (_, model) in own.items():
        assert run.timeless(name) == Run(model, {name: frames}, backends=backends, batch=4).timeless(name)
    assert [len(run.results[name][0].detections) for name in ("strict", "usual", "lax")] == [1, 2, 3]


def test_a_streams_filter_comes_before_tracking():
    run = Run(colour_finder(), {"s": Source([PICTURE] * 3, classes="green")}, track=True)
    assert {(each.label, each.track_id) for (each,) in run.field("s", "detections")[1:]} == {("green", 1)}


def test_a_model_with_other_subgraphs_shares_the_actors():
    deep, frames = headrace.load(blob_detector()), [PICTURE] * 6
    run = Run(mirror(), {"s": Source(frames, model=deep), "t": frames}, backends=["opencl"], stages=3)
    assert run.timeless("s") == Run(deep, {"s": frames}, backends=["opencl"], stages=3).timeless("s")
    assert run.results["s"][0].detections and len(run.results["t"]) == 6


def test_crops_may_name_a_class_of_a_streams_own_model():
    crops = Crops(colour_namer(), classes="RED")
    run = Run(colour_finder(), {"s": Source([PICTURE], model=colour_finder(labels=SHOUTED))}, then=crops)
    assert [bool(each.classifications) for each in run.results["s"][0].detections] == [True, False]


def test_streams_run_on_while_an_added_streams_model_compiles(hold_compiling):
    with headrace.stream(colour_finder(), {"old": camera()}, **REFERENCE) as pipeline:
        go_on = hold_compiling()
        pipeline.add_stream("new", camera(model=colour_finder(labels=SHOUTED)))
        assert {each.stream for each in itertools.islice(pipeline, 100)} == {"old"}
        go_on.set()
        first = next_of(pipeline, "new")
        assert (first.frame, labels(first)) == (0, ["GREEN", "RED"])


@everywhere
def test_a_replacement_keeps_frames_and_tracks_and_frees_the_old_model(backends, compiled):
    results = []
    with headrace.stream(
        colour_finder(), {"s": camera()}, track=True, backends=backends, batch=2
    ) as pipeline:
        for channels in ("bgr", "rgb", "bgr"):  # which numbers the classes the other way round
            results += itertools.islice(pipeline, 5)
            pipeline.replace_model(colour_finder(channels))
            results += itertools.islice(pipeline, 60)
        gc.collect()
        assert [each() is not None for each in compiled] == [False, False, False, True]
    assert [each.frame for each in results] == list(range(len(results)))
    assert {(each.label, each.track_id) for result in results[1:] for each in result.detections} == {
        ("red", 1),
        ("green", 2),
    }
    assert [key for key, _ in itertools.groupby(each.detections[0].class_id for each in results)] == [
        0,
        2,
        0,
        2,
    ]


def test_a_replacement_is_for_the_named_streams_or_for_those_without_a_model():
    def named(prefix):
        return colour_finder(labels=[prefix + each for each in COLOURS])

    def prefixes():
        list(itertools.islice(pipeline, 150))  # those that were under way
        return {name: labels(next_of(pipeline, name))[0][0] for name in pipeline.statistics().streams}

    sources = {"a": camera(), "b": camera(score=0.3), "c": camera(model=named("1"))}
    with headrace.stream(named("0"), sources, **REFERENCE) as pipeline:
        pipeline.replace_model(named("2"), "a")
        assert prefixes() == {"a": "2", "b": "0", "c": "1"}
        pipeline.replace_model(named("3"))
        pipeline.add_stream("d", camera())
        assert prefixes() == {"a": "2", "b": "3", "c": "1", "d": "3"}
        assert len(next_of(pipeline, "b").detections) == 3
        assert labels(pipeline.predict(PICTURE)) == ["3green", "3red"]


def test_the_old_model_runs_on_if_the_new_one_fails(monkeypatch):
    def failing(*arguments):
        raise headrace.DeviceError("out of memory")

    with headrace.stream(colour_finder(), {"s": camera()}, **REFERENCE) as pipeline:
        monkeypatch.setattr(Inference, "__init__", failing)
        with pytest.raises(headrace.DeviceError, match="out of memory"):
            pipeline.replace_model(colour_finder(labels=SHOUTED))
        assert {tuple(labels(each)) for each in itertools.islice(pipeline, 100)} == {("green", "red")}


def test_a_stream_whose_model_fails_costs_the_others_nothing(monkeypatch):
    ends = []
    with headrace.stream(
        colour_finder(), {"s": camera()}, on_stream_end=ends.append, **REFERENCE
    ) as pipeline:
        monkeypatch.setattr(Inference, "__init__", lambda *_: 1 / 0)
        pipeline.add_stream("bad", camera(model=colour_finder()))
        next_of(pipeline, "s", lambda _: ends)
    assert ends[0].state == "failed" and "its model cannot be compiled. ZeroDivisionError" in ends[0].error


@pytest.mark.trio
async def test_a_cancelled_replacement_changes_nothing(hold_compiling):
    async with headrace.open_pipeline(colour_finder(), keep_open=True, **REFERENCE) as pipeline:
        go_on, new = hold_compiling(), colour_finder(labels=SHOUTED)
        with trio.move_on_after(0.05):
            await pipeline.replace_model(new)
        assert labels(await pipeline.predict(PICTURE)) == ["green", "red"]
        go_on.set()
        await pipeline.replace_model(new, [])
        assert labels(await pipeline.predict(PICTURE)) == ["green", "red"]


def test_a_replacement_that_does_not_fit_is_refused():
    classifier = colour_namer()
    sources, crops = {"s": camera(classes="green")}, Crops(classifier, classes="red")
    with headrace.stream(colour_finder(), sources, track=True, then=crops, **REFERENCE) as pipeline:
        for arguments, message in [
            (["model.onnx"], "needs a model, not a str"),
            ([classifier], "Tracking needs boxes"),
            ([colour_finder(labels=SHOUTED)], "no class 'red'"),
            ([colour_finder(labels=SHOUTED), ["s"]], "no class 'green'"),
            ([colour_finder(), ["t"]], "no stream named 't'"),
            ([colour_finder(), 1], "streams must be a list"),
        ]:
            with pytest.raises(headrace.UsageError, match=message):
                pipeline.replace_model(*arguments)
        with pytest.raises(headrace.UsageError, match="no class 'pink'"):
            pipeline.add_stream("t", camera(classes="pink"))
        assert list(pipeline.statistics().streams) == ["s"] and labels(next(pipeline)) == ["green"]
    with pytest.raises(headrace.PipelineError, match="has closed"):
        pipeline.replace_model(colour_finder())


@pytest.mark.parametrize(
    "model, settings, message",
    [
        (colour_finder, {"model": "model.onnx"}, "needs a model, not a str"),
        (colour_finder, {"score": 50}, "score must be"),
        (colour_finder, {"classes": []}, "classes is empty"),
        (lambda: colour_finder(classes="red"), {"classes": "blue"}, "loaded without it"),
        (colour_namer, {"score": 0.5}, "applies to boxes"),
        (lambda: Fork(colour_finder(), colour_finder()), {"score": 0.5}, "a Fork has several"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(model, settings, message):
    with pytest.raises(headrace.UsageError, match=message):
        headrace.stream(model(), camera(**settings))


def test_device_memory_goes_with_its_model_and_waits_for_no_collection():
    model = colour_finder()
    gc.disable()
    try:
        inference = Inference(model.feed, model.head, ExecutionSettings(backends=["opencl"]))
        memory = weakref.ref(inference.execution.device_model.memory)
        del inference
        assert memory() is None
    finally:
        gc.enable()
