"""Decode workers: they wait for the consumer, and their death costs a file nothing."""

import gc
import os
import signal
import time

import psutil

import headrace
from headrace import Source
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import counting, number_reader
from tests.stages.sources.live.rtsp import reserved_port, url_of
from tests.streaming.watching import leaving_nothing, wait_for, workers_of


def received(results):
    return sum(stream.received for stream in results.statistics().streams.values())


def test_a_stalled_consumer_stops_64_decoders_and_memory_stays_flat(tmp_path):
    clip = counting(tmp_path / "clip.mp4", 50, size=(640, 360))
    sources = {str(number): Source(clip, loop=True) for number in range(64)}
    with headrace.stream(number_reader(), sources, batch=4, **REFERENCE) as results:
        wait_for(lambda: all(stream.received >= 3 for stream in results.statistics().streams.values()))
        processes = [psutil.Process(), *workers_of()]

        def use(ignored):
            threads = [each for process in processes[1:] for each in process.threads()]
            return [each for each in threads if each.id not in ignored], received(results)

        def has_been_still(ignored=()):
            before = use(ignored)
            time.sleep(1)
            return use(ignored) == before

        wait_for(has_been_still)
        memory = sum(process.memory_info().rss for process in processes)
        # A worker's main thread looks for its parent once a second, which now and then costs a clock tick.
        assert has_been_still(ignored={process.pid for process in processes})
        assert sum(process.memory_info().rss for process in processes) < memory + 2**20
        assert received(results) <= 64 * 4 + results.statistics().unread_results

        frames = {name: [] for name in sources}
        while min(map(len, frames.values())) < 6:
            result = next(results)
            frames[result.stream].append(result.value)
    assert all(numbers == [at % 50 for at in range(len(numbers))] for numbers in frames.values())


def test_with_workers_killed_every_frame_still_arrives_once(tmp_path):
    clip = counting(tmp_path / "clip.mp4", 250, options={"g": "30"})
    sources = {"a": clip, "b": clip, "sampled": Source(clip, fps=5), "late": Source(clip, start=2)}
    seen = {name: [] for name in sources}
    with leaving_nothing(), headrace.stream(number_reader(), sources, batch=4, **REFERENCE) as results:
        for result in results:
            seen[result.stream].append((result.value, round(result.time * 25)))
            if result.stream == "a" and result.frame in (20, 120):
                for worker in workers_of():
                    worker.kill()
        streams = results.statistics().streams
        del results
    expected = {"a": range(250), "b": range(250), "sampled": range(0, 250, 5), "late": range(50, 250)}
    assert seen == {name: [(number, number) for number in numbers] for name, numbers in expected.items()}
    assert streams["a"].reconnects == 2 and streams["sampled"].skipped == 200


def test_a_frozen_worker_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.stages.sources.pool.decoded._CLOSING_SECONDS", 0.2)
    source, numbers = Source(counting(tmp_path / "clip.mp4", 200), timeout=2, retries=20), []
    with headrace.stream(number_reader(), source, **REFERENCE) as results:
        for result in results:
            numbers.append(result.value)
            if result.frame == 0:
                (frozen,) = workers_of()
                os.kill(frozen.pid, signal.SIGSTOP)
        wait_for(lambda: not frozen.is_running())
    assert numbers == list(range(200))


def test_a_long_run_holds_no_more_than_a_short_one(clips):
    def use():
        processes = [psutil.Process(), *workers_of()]
        counts = [(each.num_fds(), each.num_threads(), each.memory_info().rss / 2**20) for each in processes]
        return [sum(column) for column in zip(*counts, strict=True)]

    def play(results, files):
        for _ in range(files // 2):
            for name in "ab":
                results.add_stream(name, clips[name])
            assert sum(1 for _ in results) == 63

    with headrace.stream(number_reader(), batch=8, **REFERENCE) as results:
        play(results, 20)
        descriptors, threads, megabytes = use()
        play(results, 120)
        wait_for(lambda: use()[0] <= descriptors + 2 and use()[1] <= threads)
        assert use()[2] < megabytes + 8


def test_a_thousand_refused_connections_leave_nothing(monkeypatch):
    monkeypatch.setattr("headrace.pipeline.readers.LONGEST_BACKOFF", 0.001)

    def use_after(attempts):
        wait_for(lambda: sum(each.reconnects for each in results.statistics().streams.values()) > attempts)
        processes = [psutil.Process(), *workers_of()]
        return sum(each.num_fds() for each in processes), sum(each.memory_info().rss for each in processes)

    with (
        reserved_port() as port,
        headrace.stream(number_reader(), [url_of(port)] * 2, **REFERENCE) as results,
    ):
        (descriptors, memory), (later_descriptors, later_memory) = use_after(200), use_after(1200)
    assert later_descriptors <= descriptors + 16 and later_memory < memory + 4 * 2**20


def test_a_closed_pipeline_holds_no_shared_memory(clips):
    def mapped():
        gc.collect()
        return sum("headrace-frames" in each.path for each in psutil.Process().memory_maps(grouped=False))

    before = mapped()
    with headrace.stream(number_reader(), [Source(clips["a"], loop=True)] * 2) as results:
        wait_for(lambda: results.statistics().unread_results >= 16 and not results.statistics().free_slots)
        assert mapped() >= before + 2
    wait_for(lambda: mapped() <= before)
    assert results.statistics().streams["a"].state == "stopped"
