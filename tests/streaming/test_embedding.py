"""The same program under trio and under asyncio. AnyIO lets one text serve both."""

import functools
import itertools
import random
import threading

import anyio
import attrs
import pytest

import headrace
from headrace import Frame, Result, Source, Stage
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import Run, number_reader, numbered
from tests.streaming.watching import PATIENCE, leaving_nothing

NUMBERS = {"a": list(range(40)), "b": list(range(100, 123)), "c": [200]}


def on_both_loops(test):
    @pytest.mark.parametrize("loop", ["trio", "asyncio"])
    @functools.wraps(test)
    def run(loop, **arguments):
        async def main():
            with anyio.fail_after(PATIENCE):
                await test(loop=loop, **arguments)

        with leaving_nothing():
            anyio.run(main, backend=loop)

    return run


def opened(sources=(), **settings):
    return headrace.open_pipeline(number_reader(), sources, **REFERENCE | settings)


async def numbers_from(pipeline):
    numbers = {}
    async for result in pipeline:
        numbers.setdefault(result.stream, []).append(result.value)
    return numbers


class Camera:
    """An async source that knows where it ran and whether it was closed."""

    def __init__(self, frames=None):
        self.frames, self.threads, self.is_closed = frames, set(), False

    async def __aiter__(self):
        try:
            for number in itertools.islice(itertools.count(), self.frames):
                self.threads.add(threading.current_thread())
                await anyio.sleep(0)
                yield numbered(number)
            await anyio.sleep_forever()
        finally:
            self.is_closed = True


class Changes(Stage[Result, Result]):
    def __init__(self):
        self.previous = {}

    def open_stream(self, stream):
        self.previous[stream] = None

    def process(self, frame: Frame[Result]):
        before, self.previous[frame.stream] = self.previous[frame.stream], frame.value.value
        return attrs.evolve(frame.value, value=(before, frame.value.value))


def test_a_stage_of_ten_lines_keeps_state_for_each_stream(clips):
    run = Run(number_reader(), clips, then=Changes(), batch=4)
    for name, numbers in NUMBERS.items():
        assert run.numbers(name) == list(itertools.pairwise([None, *numbers]))


def test_a_head_that_raises_on_one_frame_spares_its_batch(clips):
    model = number_reader()
    read = model.head.function
    picky = attrs.evolve(model.head, function=lambda *given: 1 // (read(*given) != 5) * read(*given))
    run = Run(attrs.evolve(model, head=picky), clips, batch=8)
    assert run.numbers("a") == [number for number in range(40) if number != 5]
    assert "Stage 'head' failed at frame 5 of stream 'a': ZeroDivisionError" in run.ends["a"].error


@on_both_loops
async def test_two_pipelines_run_side_by_side(loop, clips):
    found = []

    async def run(batch):
        async with opened(clips, batch=batch) as pipeline:
            found.append(await numbers_from(pipeline))

    async with anyio.create_task_group() as group:
        group.start_soon(run, 1)
        group.start_soon(run, 7)
    assert found == [NUMBERS, NUMBERS]


@on_both_loops
async def test_async_sources_stages_and_callbacks_run_on_the_users_loop(loop):
    threads, ends = set(), []

    class Waits(Stage):
        async def process(self, frame):
            await anyio.sleep(0)
            threads.add(threading.current_thread())
            return frame.value

    async def on_stream_end(stream):
        await anyio.sleep(0)
        ends.append((stream.name, stream.state))

    camera = Camera(5)
    async with opened({"a": camera}, then=Waits(), on_stream_end=on_stream_end) as pipeline:
        assert [(await anext(pipeline)).value for _ in range(5)] == [0, 1, 2, 3, 4]
        await pipeline.remove_stream("a")
        assert await numbers_from(pipeline) == {}
        assert camera.is_closed
    assert threads == camera.threads == {threading.current_thread()}
    assert ends == [("a", "removed")]


@pytest.mark.parametrize("way_out", ["break", "exception", "cancellation"])
@on_both_loops
async def test_leaving_closes_sources_and_cancels_stages(loop, way_out, clips):
    notes = []

    class Hangs(Stage):
        async def process(self, frame):
            if notes:
                try:
                    notes.append("hangs")
                    await anyio.sleep_forever()
                finally:
                    notes.append("cancelled")
            return frame.value

        async def stop(self):
            notes.append("stopped")

    camera = Camera()
    sources = {"camera": camera, "file": Source(clips["a"], loop=True)}
    with anyio.CancelScope() as scope, pytest.raises(KeyError):
        async with opened(sources, then=Hangs()) as pipeline:
            while (await anext(pipeline)).stream != "camera":
                pass
            notes.append("seen")
            while "hangs" not in notes:
                with anyio.move_on_after(0.01):
                    await anext(pipeline)
            if way_out == "exception":
                raise KeyError
            if way_out == "cancellation":
                scope.cancel()
                await anyio.sleep_forever()
        raise KeyError
    assert notes == ["seen", "hangs", "cancelled", "stopped"] and camera.is_closed
    statistics = pipeline.statistics()
    assert {(stream.state, stream.in_flight) for stream in statistics.streams.values()} == {("stopped", 0)}
    assert statistics.free_slots == statistics.slots


@on_both_loops
async def test_a_cancelled_entry_leaves_nothing(loop, clips):
    with anyio.move_on_after(0.001) as scope:
        async with opened(clips):
            await anyio.sleep_forever()
    assert scope.cancelled_caught


@on_both_loops
async def test_a_cancelled_wait_loses_no_result(loop, clips):
    numbers, waits = [], random.Random(0)
    async with opened({"a": clips["a"]}) as pipeline:
        while len(numbers) < 40:
            with anyio.move_on_after(waits.choice([0, 0.0002, 0.002])):
                numbers.append((await anext(pipeline)).value)
    assert numbers == NUMBERS["a"]


@on_both_loops
async def test_errors_arrive_bare(loop, tmp_path):
    class Broken(Stage):
        def process(self, frame):
            raise ValueError("always")

    with pytest.raises(headrace.PipelineError, match=r"'Broken' failed at frame \d+ of stream 'a'") as caught:
        async with opened({"a": Camera()}, then=Broken()) as pipeline:
            await numbers_from(pipeline)
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(headrace.PipelineError, match="has closed"):
        await pipeline.add_stream("late", Camera())
    with pytest.raises(headrace.HeadraceError, match="no such backend"):
        async with opened(backends=["no such backend"]):
            pass


@on_both_loops
async def test_states_are_published_as_events(loop, clips, tmp_path):
    async with opened({"a": clips["c"], "b": tmp_path / "absent.mp4"}) as pipeline:
        events = [event async for event in pipeline.events()]
    assert [event.state for event in events if event.stream == "a"] == ["connecting", "running", "finished"]
    connecting, failed = (event for event in events if event.stream == "b")
    assert (connecting.state, failed.state) == ("connecting", "failed") and "no such file" in failed.error


@on_both_loops
async def test_streams_come_and_go_from_other_tasks_under_load(loop, clips):
    rng, playing, steady, ends = random.Random(loop), {}, [], []

    async def churn(name):
        for _ in range(15):
            playing[name] = rng.choice("ab")
            mode = rng.choice(["live", "lossless"])
            await pipeline.add_stream(name, Source(clips[playing[name]], loop=True, mode=mode))
            await anyio.sleep(rng.expovariate(50))
            await pipeline.remove_stream(name)
            del playing[name]

    async def churn_then_stop():
        async with anyio.create_task_group() as churners:
            for name in "wxyz":
                churners.start_soon(churn, name)
        while len(steady) < 100:
            await anyio.sleep(0.01)
        await pipeline.remove_stream("steady")

    sources = {"steady": Source(clips["a"], loop=True)}
    async with opened(sources, batch=8, on_stream_end=ends.append) as pipeline:
        async with anyio.create_task_group() as group:
            group.start_soon(churn_then_stop)
            async for result in pipeline:
                numbers = NUMBERS[playing[result.stream] if result.stream != "steady" else "a"]
                assert result.value == numbers[result.frame % len(numbers)]
                if result.stream == "steady":
                    steady.append(result.frame)
        assert pipeline.statistics().free_slots == pipeline.statistics().slots
    assert steady == list(range(len(steady)))
    assert [(end.state, end.in_flight) for end in ends] == [("removed", 0)] * 61


def test_a_blocking_pipeline_is_fed_from_another_thread(clips):
    with leaving_nothing(), headrace.stream(number_reader(), keep_open=True, **REFERENCE) as results:
        threading.Timer(0.05, results.add_stream, ["late", clips["b"]]).start()
        assert [result.value for result in itertools.islice(results, 23)] == NUMBERS["b"]
        assert next(results.events()).stream == "late"
        del results
