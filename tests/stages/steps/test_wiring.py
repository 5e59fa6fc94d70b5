"""Forks, joins, and what is refused before the first frame."""

import threading
from typing import Any

import attrs
import numpy as np
import pytest

import headrace
from headrace import Crops, Fork, Result, Source, Stage, Tracker, UsageError
from tests.stages.models.networks import REFERENCE, colour_classifier
from tests.stages.sources.clips import Run, number_reader, numbered
from tests.streaming.scenes import COLOURS, scene, square_finder
from tests.streaming.watching import PATIENCE


def typed(takes, gives, function=lambda value: value, name="Typed"):
    def process(self, frame):
        return function(frame.value)

    class Typed(Stage[takes, gives]):
        pass

    return type(name, (Typed,), {"process": process})()


def colours():
    return headrace.load(colour_classifier(), preset="imagenet", labels=COLOURS)


def pair(values):
    return attrs.evolve(values[0], value=(values[0].value, values[1]))


def test_two_models_see_one_decode_and_their_results_merge(clips):
    run = Run(Fork(number_reader(), colours()), clips, batch=4)
    alone = Run(colours(), clips, batch=4)
    assert run.numbers("a") == list(range(40)) and run.numbers("b") == list(range(100, 123))
    assert run.ends["a"].received == 40
    for name in clips:
        assert run.field(name, "classifications") == alone.field(name, "classifications")


def test_a_join_gets_one_frames_values_through_nested_forks(clips):
    number = typed(Result, int, lambda result: result.value)
    inner = Fork(typed(int, int, lambda n: n * 2), [], join=typed(tuple[int, int], int, sum))
    fork = Fork([], [number, inner], join=typed(tuple[Result, int], Result, pair))
    run = Run(number_reader(), clips, then=fork, batch=3)
    assert run.numbers("b") == [(n, 3 * n) for n in range(100, 123)]


def test_branches_work_on_a_frame_at_the_same_time():
    meeting = threading.Barrier(2, timeout=PATIENCE)

    def meet(result):
        meeting.wait()
        return result

    fork = Fork(typed(Result, Result, meet), typed(Result, Result, meet))
    assert Run(number_reader(), {"a": map(numbered, range(5))}, then=fork).numbers("a") == list(range(5))


def test_a_frame_that_fails_in_one_branch_fails_once_and_alone(clips):
    picky = typed(Result, int, lambda result: 1 // (result.value - 5), name="Picky")
    fork = Fork([], picky, join=typed(tuple[Result, int], Result, lambda values: values[0]))
    run = Run(number_reader(), clips, then=fork, batch=8)
    assert run.numbers("a") == [number for number in range(40) if number != 5]
    assert run.ends["a"].failed == 1 and "'Picky' failed at frame 5 of stream 'a'" in run.ends["a"].error


def test_a_merge_keeps_what_passed_through_once_and_refuses_a_clash():
    frames = {"a": [scene([(8, 8, 0)])]}
    (result,) = Run(square_finder(), frames, then=Fork([], [], colours())).in_order
    assert len(result.detections) == 1 and len(result.classifications) == 3
    clash = Run(
        Fork(number_reader(), [number_reader(), typed(Result, Result, lambda r: attrs.evolve(r, value="x"))]),
        frames,
    )
    assert "Two branches give a value" in clash.ends["a"].error


def test_on_a_gpus_path_models_and_crops_share_one_upload(monkeypatch):
    from headrace.gpu.pictures import staging

    frames = [scene([(8 + step, 8, step % 3), (40, 24, 1)]) for step in range(9)]
    sources = {"a": frames, "b": Source(frames[::-1], roi=(0, 0, 32, 32))}

    def run():
        graph = Fork([square_finder(), Crops(colours())], colours())
        return Run(graph, sources, backends=["opencl"], precision="fp32", batch=2).results

    def answers(results):
        found = [each for result in results for each in (result, *result.detections)]
        return [(each.classifications[0].label, round(each.classifications[0].score, 3)) for each in found]

    expected, uploaded, upload = run(), [], staging.StagingArea.upload

    def counted(self, queue, pieces):
        uploaded.extend(piece.size for piece in pieces)
        return upload(self, queue, pieces)

    monkeypatch.setattr(staging, "needs_staging", lambda device: True)
    monkeypatch.setattr(staging.StagingArea, "upload", counted)
    shared = run()
    assert uploaded.count(frames[0].size) == 18
    assert all(answers(shared[name]) == answers(expected[name]) for name in sources)
    assert len(answers(shared["a"])) == 27


class HalfAsync(Stage):
    async def start(self):
        pass

    def process(self, frame):
        return frame.value


TWICE = typed(Any, Any)
MISFITS = {
    "stage 'Count' gives int, but stage 'Shout' takes str": lambda: {
        "then": [typed(Result, int, name="Count"), typed(str, Result, name="Shout")]
    },
    "gives int | str, but the pipeline's consumer takes Result": lambda: {"then": typed(Result, int | str)},
    "the Fork gives tuple[Result, int], but stage 'Join' takes tuple[Result, Result]": lambda: {
        "then": Fork([], typed(Result, int), join=typed(tuple[Result, Result], Result, name="Join"))
    },
    "gives tuple[Result, Result, Result], but stage 'Typed' takes tuple[Result, Result]": lambda: {
        "then": Fork([], [], [], join=typed(tuple[Result, Result], Result))
    },
    "gives int, but a Fork without a join takes Result": lambda: {"then": Fork([], typed(Result, int))},
    "the source gives a picture": lambda: {"model": Fork(colours(), typed(Result, Result))},
    "Use Crops(model) to run it on the boxes": lambda: {"then": colours()},
    "Put it straight after its model": lambda: {"model": Fork(square_finder(), colours()), "track": True},
    "their ids would clash": lambda: {"model": Fork(*[[square_finder(), Tracker()]] * 2)},
    "Tracking needs boxes": lambda: {"model": colours(), "track": True},
    "track is 'yes'": lambda: {"track": "yes"},
    "gives none. Put a detector before it": lambda: {"model": colours(), "then": Crops(colours())},
    "follows no tracker": lambda: {"then": Crops(colours(), refresh=1)},
    "no class 'sqare'. Its nearest label is 'square'": lambda: {"then": Crops(colours(), classes=["sqare"])},
    "gives int, but Crops(": lambda: {"then": [typed(Result, int), Crops(colours())]},
    "Crops needs a model": lambda: {"then": Crops("resnet18")},
    "margin must be a number of box sizes from 0 to 10, not -1": lambda: {
        "then": Crops(colours(), margin=-1)
    },
    "min_size must be a number of pixels from 0 up, not nan": lambda: {
        "then": Crops(colours(), min_size=np.nan)
    },
    "two branches or more": lambda: {"then": Fork([colours(), colours()])},
    "wired in twice": lambda: {"then": Fork(TWICE, TWICE)},
    "make its `process` async too": lambda: {"then": HalfAsync()},
    "is not a stage": lambda: {"then": HalfAsync},
}


@pytest.mark.parametrize("message", MISFITS)
def test_wrong_wiring_is_refused_before_anything_starts(message):
    with pytest.raises(UsageError) as caught:
        headrace.stream(**{"model": square_finder(), **REFERENCE, **MISFITS[message]()})
    assert message in str(caught.value)
