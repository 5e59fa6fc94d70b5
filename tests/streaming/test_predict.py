"""Single pictures that share a pipeline with its streams."""

import asyncio
import itertools
import threading

import PIL.Image
import pytest
import trio
import trio.testing

import headrace
from headrace import Crops, Fork, Result, Source, Stage
from headrace.pipeline import requests
from tests.stages.models.networks import REFERENCE, everywhere
from tests.stages.sources.clips import echo, number_reader, numbered
from tests.streaming.scenes import COLOURS, colour_finder, colour_namer, labels, scene


class Gated:
    """A model that gives a picture's red level, once it is let."""

    def __init__(self):
        self.is_open, self.seen = threading.Event(), []
        self.model = headrace.load(echo([1, 3, 1, 1]), head=self._read)

    def _read(self, outputs, context):
        self.is_open.wait(60)
        self.seen.append(level := round(outputs["seen"][0, 0, 0, 0] * 255))
        return 255 // level


def flat(level):
    return scene([]) + level


@everywhere
def test_callers_share_batches_and_get_the_models_own_answers(backends):
    model, pictures = colour_finder(), [scene([(x, 5, x % 3), (x, 30, 0, 0.3)]) for x in range(64)]

    async def serve():
        async with headrace.open_pipeline(model, backends=backends, batch=16, track=True) as pipeline:
            return await asyncio.gather(*map(pipeline.predict, pictures)), pipeline.statistics()

    results, statistics = asyncio.run(serve())
    assert results == [model.predict(each, backends=backends) for each in pictures]
    assert statistics.stages["preprocess"].batches < 32 and not statistics.streams


def test_a_file_is_named_in_its_result(tmp_path):
    PIL.Image.fromarray(scene([(9, 9, 1)])).save(path := tmp_path / "door.png")
    model = colour_finder()

    async def serve():
        async with headrace.open_pipeline(model, **REFERENCE) as pipeline:
            with pytest.raises(headrace.SourceError, match=r"nothing\.png"):
                await pipeline.predict(tmp_path / "nothing.png")
            return await pipeline.predict(path)

    assert trio.run(serve) == model.predict(path, **REFERENCE)


def test_a_consumer_that_reads_no_results_is_still_answered_and_the_stream_loses_nothing():
    with headrace.stream(number_reader(), map(numbered, range(200)), batch=4, **REFERENCE) as pipeline:
        assert [pipeline.predict(numbered(each)).value for each in range(100)] == list(range(100))
        assert pipeline.statistics().unread_results < 100
        assert [each.value for each in pipeline] == list(range(200))


def test_crops_apply_and_stages_do_not():
    class Refusing(Stage[Result, Result]):
        def process(self, frame):
            raise AssertionError("a stage saw the picture")

    crops = Crops(colour_namer(), refresh=9)
    with headrace.stream(colour_finder(), track=True, then=[Refusing(), crops], **REFERENCE) as pipeline:
        for colour, name in enumerate(COLOURS):
            (found,) = pipeline.predict(scene([(9, 9, colour)])).detections
            assert (found.track_id, found.classifications[0].label) == (None, name)


def test_the_branches_of_a_fork_are_merged():
    fork = Fork(colour_finder(), colour_namer())
    with headrace.stream(fork, **REFERENCE) as pipeline:
        result = pipeline.predict(scene([(9, 9, 2)]))
    assert labels(result) == [result.classifications[0].label] == ["blue"]


def test_an_error_is_its_callers_alone():
    gated = Gated()
    gated.is_open.set()
    with headrace.stream(gated.model, itertools.repeat(flat(5)), **REFERENCE) as pipeline:
        for _ in range(120):  # more than would end a pipeline whose stream's frames failed
            with pytest.raises(ZeroDivisionError):
                pipeline.predict(flat(0))
        with pytest.raises(headrace.UsageError, match="RGB uint8"):
            pipeline.predict(flat(0)[0])
        assert (pipeline.predict(flat(85)).value, next(pipeline).value) == (3, 51)


@pytest.mark.trio
async def test_the_queue_is_bounded_and_cancelled_pictures_leave_it(monkeypatch):
    monkeypatch.setattr(requests, "MAX_REQUESTS", 100)
    gated = Gated()
    async with headrace.open_pipeline(gated.model, batch=1, **REFERENCE) as pipeline:
        async with trio.open_nursery() as nursery:
            for _ in range(100):
                nursery.start_soon(pipeline.predict, flat(1))
            await trio.testing.wait_all_tasks_blocked()
            with pytest.raises(headrace.PipelineError, match="100 pictures are waiting"):
                await pipeline.predict(flat(1))
            nursery.cancel_scope.cancel()
        await pipeline.replace_model(gated.model)  # by now the pipeline's thread has heard of them all
        gated.is_open.set()
        assert (await pipeline.predict(flat(51))).value == 5
    assert len(gated.seen) < 20


def test_closing_ends_the_wait():
    gated, errors = Gated(), []

    def ask():
        with pytest.raises(headrace.PipelineError, match="has closed") as raised:
            pipeline.predict(flat(1))
        errors.append(raised.value)

    with headrace.stream(gated.model, **REFERENCE) as pipeline:
        (asking := threading.Thread(target=ask)).start()
    asking.join()
    gated.is_open.set()
    ask()
    assert len(errors) == 2


def test_a_stage_cannot_wait_for_an_answer():
    class Asking(Stage[Result, Result]):
        def process(self, frame):
            return pipeline.predict(flat(1))

    with headrace.stream(colour_finder(), then=Asking(), keep_open=False, **REFERENCE) as pipeline:
        pipeline.add_stream("s", Source([flat(1)]))
        with pytest.raises(headrace.PipelineError, match="A stage cannot wait for predict"):
            list(pipeline)
