import socket
import time

import httpx
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import headrace
from tests.stages.models.networks import blob_frames
from tests.watching.running import AWKWARD, get, pipeline_of


def test_a_scrape_holds_the_statistics_and_names_stay_text():
    sources = {AWKWARD: blob_frames(7), "b\udcff": headrace.Source("missing.mp4")}
    pipeline = pipeline_of(sources, on_stream_end=lambda stream: None)
    with headrace.Metrics(pipeline, port=0) as metrics:
        assert "headrace_" not in get(metrics.url).text
        with pipeline:
            assert len(list(pipeline)) == 7
            text, statistics = get(metrics.url).text, pipeline.statistics()
    found = {
        (sample.name.removeprefix("headrace_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["frames_received_total", AWKWARD] == found["frames_delivered_total", AWKWARD] == 7
    assert found["latency_seconds_sum", AWKWARD] == statistics.streams[AWKWARD].latency_seconds > 0
    assert found["frames_dropped_total", "stale", AWKWARD] == found["stream_up", "b\\udcff"] == 0
    assert (found["streams", "finished"], found["streams", "failed"]) == (1, 1)
    assert found["stage_frames_total", "head"] == 7
    assert found["slots_free",] == statistics.slots
    with pytest.raises(httpx.ConnectError):
        get(metrics.url)


def test_zones_and_lines_have_their_counts():
    left = headrace.Zone(AWKWARD, [(0, 0), (0.5, 0), (0.5, 1), (0, 1)], classes="ball")
    places = [left, headrace.Line("middle", (0.5, 0), (0.5, 1), classes="ball")]
    registry = CollectorRegistry()
    with pipeline_of({"a": headrace.Source(list(blob_frames()), zones=places)}, track=True) as pipeline:
        registry.register(headrace.Metrics(pipeline))
        (seconds,) = [each.seconds for result in pipeline for each in result.events if each.kind == "exit"]
    found = {
        (sample.name, sample.labels.get("direction")): sample.value
        for family in text_string_to_metric_families(generate_latest(registry).decode())
        for sample in family.samples
        if sample.labels.get("zone") == AWKWARD or sample.labels.get("line") == "middle"
    }
    assert found == {
        ("headrace_zone_inside", None): 0,
        ("headrace_zone_entries_total", None): 1,
        ("headrace_zone_exits_total", None): 1,
        ("headrace_zone_visit_seconds_total", None): seconds,
        ("headrace_line_crossings_total", "in"): 1,
        ("headrace_line_crossings_total", "out"): 0,
    }


def test_a_program_can_use_its_own_registry():
    registry = CollectorRegistry()
    with pipeline_of({"a": blob_frames(3)}) as pipeline:
        registry.register(headrace.Metrics(pipeline))
        list(pipeline)
    assert registry.get_sample_value("headrace_frames_delivered_total", {"stream": "a"}) == 3


def test_several_pipelines_share_a_registry_and_each_name_is_listed_once():
    registry, elsewhere = CollectorRegistry(auto_describe=True), CollectorRegistry(auto_describe=True)

    def delivered(**labels):
        return registry.get_sample_value("headrace_frames_delivered_total", {"stream": "a", **labels})

    with pipeline_of({"a": blob_frames(1)}) as one, pipeline_of({"a": blob_frames(2)}) as two:
        assert len([*one, *two]) == 3
        registry.register(first := headrace.Metrics(one))
        registry.register(headrace.Metrics(two))
        registry.register(headrace.Metrics(one, name="yard"))
        elsewhere.register(headrace.Metrics(two))
        with pytest.raises(headrace.UsageError, match="named 'yard' already"):
            registry.register(headrace.Metrics(two, name="yard"))
    assert [delivered(), delivered(pipeline="2"), delivered(pipeline="yard")] == [1, 2, 1]
    assert elsewhere.get_sample_value("headrace_frames_delivered_total", {"stream": "a"}) == 2
    lines = [line.rpartition(" ")[0] for line in generate_latest(registry).decode().splitlines()]
    assert len(lines) == len(set(lines))
    registry.unregister(first)
    assert [delivered(), delivered(pipeline="2")] == [None, 2]


def test_removed_streams_leave_after_a_minute_and_never_pile_up(monkeypatch):
    def streams():
        (up,) = (each for each in headrace.Metrics(pipeline).collect() if each.name == "headrace_stream_up")
        return {sample.labels["stream"] for sample in up.samples}

    with pipeline_of({"kept": blob_frames(1)}) as pipeline:
        list(pipeline)
        for number in range(120):
            pipeline.add_stream(str(number), blob_frames(50))
            pipeline.remove_stream(str(number))
    assert streams() == {"kept", *map(str, range(20, 120))}
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert streams() == {"kept"}


@pytest.mark.parametrize("server", [headrace.Metrics, headrace.Preview])
def test_a_port_in_use_is_named(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(headrace.UsageError, match=f"port {port}: .*in use. Choose another"):
            server(pipeline_of([]), port=port).__enter__()
