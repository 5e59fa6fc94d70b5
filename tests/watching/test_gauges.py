"""Rates and verdicts from made-up statistics, on a clock of the test's own."""

import types

import pytest

from headrace import StageStatistics, Statistics, StreamStatistics
from headrace.watching import gauges
from headrace.watching.gauges import Gauges

STAGES = ("preprocess", "subgraph 1", "subgraph 2", "collect", "head", "mine")


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, own_cores=0.1)
    clock.monotonic, clock.process_time = lambda: clock.now, lambda: clock.now * clock.own_cores
    monkeypatch.setattr(gauges, "time", clock)
    return clock


def statistics(delivered, busy_seconds={}, dropped=0, unread=0, in_flight=0):  # noqa: B006
    zeros = dict.fromkeys(["skipped", "failed", "damaged", "reconnects"], 0)
    same = {**zeros, "source": "", "state": "running", "total": None, "decoder": None, "error": None}
    streams = {
        name: StreamStatistics(
            name=name,
            received=count + dropped + in_flight,
            delivered=count,
            in_flight=in_flight,
            latency_seconds=count / 4,
            dropped=dropped,
            dropped_by_reason={},
            **same,
        )
        for name, count in delivered.items()
    }
    idle = dict.fromkeys(["queued", "batches", "frames", "failed", "restarts"], 0)
    stages = {
        name: StageStatistics(name=name, busy_seconds=busy_seconds.get(name, 0), **idle) for name in STAGES
    }
    return Statistics(streams=streams, stages=stages, slots=2, free_slots=0, unread_results=unread)


def test_rates_are_steady_although_frames_come_in_batches_and_streams_come_and_go(clock):
    meters, rates = Gauges(), []
    for step in range(120):
        clock.now = step * 0.53
        turn, since = divmod(clock.now, 7)  # a new file every 7 s, and a batch of 8 every 1.6 s
        delivered = {"camera": clock.now // 1.6 * 8, f"file {turn}": since * 10}
        meters.sample(statistics(delivered), delivered)
        rates.append((meters.rate("delivered", "camera"), meters.rate("delivered")))
    assert rates[20:] == [pytest.approx((5, 15), rel=0.06)] * 100
    assert meters.latency("camera") == 0.25


def test_a_pause_or_a_new_stream_of_the_same_name_starts_a_rate_afresh(clock):
    meters = Gauges()
    for samples, rate in [([(0, 100), (1, 110)], 10), ([(2, 1), (3, 3)], 2), ([(9, 3), (10, 8)], 5)]:
        for clock.now, count in samples:
            meters.sample(statistics({"a": count}), ["a"])
        assert meters.rate("delivered", "a") == pytest.approx(rate)


@pytest.mark.parametrize(
    ("home", "busy", "circumstances", "limit"),
    [
        ("gpu", {"collect": 0.95}, {}, "model"),
        ("gpu", {"collect": 0.5}, {}, None),
        ("gpu", {"collect": 0.5}, {"has_lossless": True}, "decoding"),
        ("gpu", {"collect": 0.5, "head": 0.4}, {"has_lossless": True, "own_cores": 1}, "head"),
        ("gpu", {"collect": 0.6, "head": 0.3}, {"drops": 5}, "model"),
        ("gpu", {"collect": 0.2}, {"unread": 2}, "consumer"),
        ("cpu", {"subgraph 1": 0.5, "subgraph 2": 0.45}, {"own_cores": 1}, "model"),
        ("cpu", {"collect": 0.95}, {"own_cores": 0.5, "decoding": 1}, "decoding"),
        ("cpu", {"collect": 0.95}, {"own_cores": 0.5, "decoding": 1, "read_ahead": 100}, "model"),
        ("cpu", {"collect": 0.1, "mine": 0.99}, {}, "mine"),
        ("cpu", {"collect": 0.1}, {"has_lossless": True}, "decoding"),
        ("elsewhere", {"collect": 0.5}, {"has_lossless": True, "own_cores": 1}, "decoding"),
    ],
)
def test_the_verdict_names_what_is_at_its_limit(clock, monkeypatch, home, busy, circumstances, limit):
    meters, get = Gauges(), circumstances.get
    clock.own_cores = get("own_cores", 0.1)
    worker = types.SimpleNamespace(
        pid=1, cmdline=lambda: [gauges.WORKER_MODULE], cpu_times=lambda: (get("decoding", 0) * clock.now, 0)
    )
    monkeypatch.setattr(gauges.psutil.Process, "children", lambda _: [worker])
    for clock.now in range(5):
        seconds = {name: share * clock.now for name, share in busy.items()}
        dropped, ahead = (get(rate, 0) * clock.now for rate in ("drops", "read_ahead"))
        now = statistics({"a": 10 * clock.now}, seconds, dropped, get("unread", 0), ahead)
        meters.sample(now, [])
    verdict = meters.verdict(meters.loads(now, home), home, has_lossless=get("has_lossless", False))
    assert verdict.load == limit
    assert verdict.text.startswith("Limited" if limit else "Keeping up")
