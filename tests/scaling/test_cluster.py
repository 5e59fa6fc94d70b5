"""Pipelines on a real Ray cluster of two nodes, on loopback."""

import asyncio
import ipaddress
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import tomllib

import attrs
import psutil
import pytest
import trio

import headrace
from headrace import Result, Source, Stage, Zone
from headrace.scaling.ray import fleet as ray_fleet
from headrace.scaling.ray import internals
from headrace.scaling.ray import local as ray_local
from headrace.scaling.ray import replicas as ray_replicas
from headrace.scaling.ray import session as ray_session
from headrace.scaling.seat import Seat
from tests.cli.files import HEADRACE, fill, write_frames
from tests.cli.serving import check_preview_and_reloading, check_resuming
from tests.scaling.nodes import Nodes, actors_of, kill_all
from tests.stages.models.networks import REFERENCE, blob_detector, blob_frames, colour_classifier
from tests.stages.sources.clips import counting, number_reader, write
from tests.stages.sources.live.rtsp import reserved_port
from tests.streaming.people import crowd, person_finder, portraits
from tests.streaming.scenes import labels, scene, square_finder
from tests.streaming.watching import is_gone, wait_for
from tests.support.paths import ROOT

FRAMES = 2000  # more than all buffers between a decoder and the consumer hold
pytestmark = pytest.mark.usefixtures("private_ray")


@pytest.fixture(autouse=True)
def _equal_workers(monkeypatch):
    """On a busy machine one may measure twice the other's capacity, and get every stream."""
    monkeypatch.setattr(Seat, "speed", 1e6)


@pytest.fixture(scope="module")
def nodes():
    nodes = Nodes()
    try:
        nodes.head, nodes.other = nodes.add(), nodes.add()
        yield nodes
    finally:
        nodes.close()


def on(nodes, model, sources=(), **settings):
    return headrace.open_cluster(model, sources, address=nodes.address, **REFERENCE | settings)


def by_stream(results):
    return sorted(results, key=lambda result: result.stream)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return counting(tmp_path_factory.mktemp("long") / "long.mp4", FRAMES)


def read_until(cluster, seen, condition):
    while not condition():
        result = next(cluster)
        seen[result.stream].append(result)


def test_nested_and_aligned_crops_equal_those_of_one_process(nodes, tmp_path):
    write_frames(tmp_path / "a.mp4", [crowd([(8 + step, 8, 40 * step)]) for step in range(6)])
    with headrace.stream(person_finder(), tmp_path / "a.mp4", then=portraits(), **REFERENCE) as alone:
        expected = list(alone)
    with on(nodes, person_finder(), tmp_path / "a.mp4", then=portraits(), **REFERENCE) as cluster:
        assert list(cluster) == expected
    assert expected[-1].detections[0].detections[0].outputs["seen"].any()


def test_results_equal_those_of_one_process(nodes, tmp_path):
    frames = list(blob_frames(30))
    for name, clip in {"a": frames, "b": frames[::-1], "c": frames[::2]}.items():
        write_frames(tmp_path / f"{name}.mp4", clip)
    sources = [tmp_path / "a.mp4", Source(tmp_path / "b.mp4", fps=5), tmp_path / "c.mp4"]
    model, second = headrace.load(blob_detector()), headrace.load(colour_classifier(), preset="imagenet")
    tracker = headrace.Tracker(appearance=headrace.load(colour_classifier(), preset="raw"))
    settings = {"backends": ["opencl"], "track": tracker, "then": headrace.Crops(second), "images": True}
    with headrace.stream(model, sources, **settings) as alone:
        expected = by_stream(alone)
    with on(nodes, model, sources, **settings) as cluster:
        assert len(actors_of(nodes.head)) == len(actors_of(nodes.other)) == 1
        found = by_stream(cluster)
        wait_for(lambda: sum(each.frames > 0 for each in heads(cluster)) == 2)
    assert found == expected
    assert found[5].detections[0].track_id and found[5].detections[0].classifications
    assert all((a.image == b.image).all() for a, b in zip(found, expected, strict=True))
    for name, stream in alone.statistics().streams.items():
        assert attrs.evolve(cluster.statistics().streams[name], latency_seconds=0) == attrs.evolve(
            stream, latency_seconds=0
        )
    wait_for(lambda: not actors_of(nodes.head) + actors_of(nodes.other))


def heads(pipeline):
    return [stage for name, stage in pipeline.statistics().stages.items() if name.endswith("1/head")]


def test_files_and_cameras_outlive_their_node(nodes, long_clip):
    camera = Source(long_clip, mode="live", loop=True)
    seen = {name: [] for name in "abxy"}
    try:
        with on(nodes, number_reader(), {"x": camera, "y": camera}, batch=8) as cluster:
            read_until(cluster, seen, lambda: seen["x"] and seen["y"])
            for name in "ab":
                cluster.add_stream(name, long_clip)
            # Unread, neither file can finish while the other is still opening.
            wait_for(lambda: all(cluster.statistics().streams[name].received for name in "ab"))
            assert max(cluster.statistics().streams[name].received for name in "ab") < FRAMES / 2
            kill_all(nodes.other)
            read_until(cluster, seen, lambda: len(seen["a"]) == len(seen["b"]) == FRAMES)
            so_far = {name: len(seen[name]) for name in "xy"}
            read_until(cluster, seen, lambda: all(len(seen[name]) > so_far[name] + 20 for name in "xy"))
            streams = cluster.statistics().streams
    finally:
        if is_gone(nodes.other):
            nodes.other = nodes.add()
    assert streams["a"].reconnects + streams["b"].reconnects == 1
    assert streams["x"].reconnects + streams["y"].reconnects >= 1
    for name in "ab":
        assert [(each.frame, each.value) for each in seen[name]] == [(n, n % 256) for n in range(FRAMES)]
        assert (streams[name].received, streams[name].delivered) == (FRAMES, FRAMES)
    for name in "xy":
        assert all(a.frame < b.frame and a.time < b.time for a, b in itertools.pairwise(seen[name]))


def test_the_command_replaces_its_only_worker_and_prints_only_results(nodes, long_clip, tmp_path):
    command = [*HEADRACE, "run", "colours.onnx", long_clip, "--backends", "reference"]
    with subprocess.Popen(
        [*command, "--ray", nodes.address, "--workers", "1"],
        cwd=fill(tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | ray_local.ENVIRONMENT,
    ) as process:
        lines = [process.stdout.readline()]
        (worker,) = actors_of(nodes.head) + actors_of(nodes.other)
        worker.kill()
        lines += process.stdout
        assert "streams_moved=1" in process.stderr.read()
    assert (process.returncode, [json.loads(line)["frame"] for line in lines]) == (0, list(range(FRAMES)))


def test_own_models_tiles_motion_and_replacements_outlive_a_worker(nodes, tmp_path):
    picture = next(blob_frames())
    write_frames(path := tmp_path / "still.mp4", [picture] * 20)
    old, own, new = (headrace.load(blob_detector((name, name.upper()))) for name in ("old", "own", "new"))
    sources = {
        "usual": Source(path, loop=True, motion=True, classes=0),
        "own": Source(path, loop=True, model=own, tiles=(2, 1), motion=True),
    }

    def until(name, wanted):
        return next(each for each in cluster if each.stream == name and labels(each) == wanted and each.still)

    with on(nodes, old, sources, workers=1) as cluster:
        until("usual", ["old"])
        assert cluster.predict(picture) == old.predict(picture, **REFERENCE)
        cluster.replace_model(new)
        assert cluster.predict(picture) == new.predict(picture, **REFERENCE)
        lock = threading.Lock()
        unsendable = headrace.load(blob_detector(), head=lambda *_: lock, labels=["a"])
        with pytest.raises(headrace.UsageError, match="cannot be sent"):
            cluster.replace_model(unsendable)
        with pytest.raises(headrace.UsageError, match="cannot be sent"):
            cluster.add_stream("bad", Source(path, model=unsendable))
        for worker in actors_of(nodes.head) + actors_of(nodes.other):
            worker.kill()
        next(_ for _ in cluster if cluster.statistics().streams["usual"].reconnects)
        assert labels(cluster.predict(picture)) == ["NEW", "new"]
        list(itertools.islice(cluster, cluster.statistics().unread_results))
        until("usual", ["new"]), until("own", ["OWN", "own"])


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_preview_and_reloading, check_resuming])
def test_the_command_as_a_service(nodes, tmp_path, monkeypatch, check):
    monkeypatch.chdir(fill(tmp_path))
    check("--backends", "reference", "--ray", nodes.address, **ray_local.ENVIRONMENT)


def test_a_consumer_that_does_not_read_stops_the_workers(nodes, long_clip):
    def received_once_still():
        before = cluster.statistics().streams["long"].received
        time.sleep(1)
        return before == cluster.statistics().streams["long"].received and before

    with on(nodes, number_reader(), Source(long_clip, loop=True), workers=1) as cluster:
        assert wait_for(received_once_still) < FRAMES / 2
        assert [each.frame for each in itertools.islice(cluster, FRAMES)] == list(range(FRAMES))


@pytest.mark.parametrize("library", [trio, asyncio])
def test_an_async_program_ships_its_stage_and_hears_of_a_file_that_no_worker_sees(library, nodes, long_clip):
    class Where(Stage[Result, Result]):
        async def process(self, frame):
            return attrs.evolve(frame.value, value=os.getpid())

    async def main():
        async with on(nodes, number_reader(), then=Where(), workers=1) as cluster:
            await cluster.add_stream("short", Source(long_clip, start=79))
            await cluster.add_stream("absent", "absent.mp4")
            async for result in cluster:
                places.append(result.value)

    places = []
    with pytest.raises(
        headrace.SourceError, match=r"worker 0 on 127.0.0.1 sees no file /.*absent.mp4. Put it"
    ):
        trio.run(main) if library is trio else asyncio.run(main())
    assert (len(places), len(set(places)), os.getpid() in places) == (25, 1, False)


def test_without_results_a_sink_on_the_workers_gets_every_frame_and_the_program_the_events(nodes, tmp_path):
    class Sink(Stage[Result, Result]):
        def process(self, frame):
            with (tmp_path / frame.stream).open("a") as file:
                print(frame.value.frame, file=file)
            return frame.value

    clip = write(tmp_path / "walk.mp4", [scene([(step, 20, 0)]) for step in range(100)])
    source = Source(clip, zones=[Zone("middle", [(0.3, 0), (0.6, 0), (0.6, 1), (0.3, 1)])])
    with headrace.stream(square_finder(), {"a": source}, track=True, **REFERENCE) as alone:
        expected = [event for result in alone for event in result.events]
    settings = {"track": True, "then": Sink(), "results": False, "on_event": (events := []).append}
    with on(nodes, square_finder(), {"a": source, "b": source}, **settings) as cluster:
        assert list(cluster) == []
    assert [each for each in events if each.stream == "a"] == expected and len(events) == 4
    for name, stream in cluster.statistics().streams.items():
        assert (tmp_path / name).read_text().split() == [str(frame) for frame in range(100)]
        assert (stream.delivered, stream.counts) == (100, alone.statistics().streams["a"].counts)


def test_a_worker_with_another_version_is_refused(nodes, monkeypatch):
    monkeypatch.setattr(ray_replicas, "version", lambda name: "0.0.7")
    with (
        pytest.raises(
            headrace.UsageError, match=r"This is Headrace 0.0.7, and worker . on \S+ has \d.*pip install"
        ),
        on(nodes, number_reader()),
    ):
        pass


def test_a_cluster_of_another_ray_is_refused(nodes, monkeypatch):
    monkeypatch.setattr("ray.__version__", "2.0.0")
    with (
        pytest.raises(
            headrace.UsageError, match=r"Version mismatch.*2\.0\.0.*Install the cluster's versions"
        ),
        on(nodes, number_reader()),
    ):
        pass


def test_a_stage_that_cannot_travel_is_refused(nodes):
    class Locked(Stage[Result, Result]):
        def process(self, frame):
            return frame.value

    stage = Locked()
    stage.lock = threading.Lock()
    with (
        pytest.raises(headrace.UsageError, match=r"cannot be sent to the workers.*in `start`"),
        on(nodes, number_reader(), then=stage),
    ):
        pass


def test_an_embedded_ray_listens_only_on_loopback_and_leaves_nothing(tmp_path):
    with subprocess.Popen(
        [*HEADRACE, "run", "colours.onnx", "a.mp4", "--loop", "--ray", "local", "--backends", "reference"],
        cwd=fill(tmp_path),
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert json.loads(process.stdout.readline())["classifications"][0]["label"] == "red"
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            commands = " ".join(word for each in family for word in each.cmdline())
            sockets = [found for each in family for found in each.net_connections()]
        finally:
            process.kill()
    assert "gcs_server" in commands and "dashboard/dashboard.py" not in commands
    hosts = {ipaddress.ip_address(end.ip) for found in sockets for end in (found.laddr, found.raddr) if end}
    assert hosts and all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
    wait_for(lambda: all(map(is_gone, family)))


LEFT_OPEN = """
import sys, headrace, headrace.threads
from tests.stages.sources.clips import number_reader
headrace.threads._SECONDS_TO_STOP = 40  # a busy machine must not decide
source = headrace.Source(sys.argv[1], loop=True)
next(headrace.open_cluster(number_reader(), source, address="local", backends=["reference"]).__enter__())
import ray, ray._private.auto_init_hook as hook
hook.auto_init_ray = lambda: ray.is_initialized() or print("a call after the shutdown", flush=True)
"""


def test_a_cluster_that_is_open_at_the_exit_closes_before_ray_does(long_clip):
    environment = {**os.environ, "RAY_ENABLE_AUTO_CONNECT": "0"}
    command = [sys.executable, "-c", LEFT_OPEN, long_clip]
    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0 and "after the shutdown" not in ended.stdout, ended.stderr


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "timed out")])
def test_an_unreachable_cluster_is_named(listens, words, monkeypatch):
    monkeypatch.setattr(ray_session, "_KNOCK_SECONDS", 0.2)
    with reserved_port() as port:
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with (
            pytest.raises(
                headrace.PipelineError, match=f"Cannot reach the Ray cluster at {address}: .*{words}"
            ),
            headrace.open_cluster(number_reader(), address=address),
        ):
            pass


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"address": "ray://head:10001"}, "is not a Ray address"),
        ({"address": "head"}, "HOST:PORT"),
        ({"results": "no"}, "results"),
        ({"workers": 0}, "workers"),
        ({"workers": 5000}, "from 1 to 1024, not 5000"),
        ({"sources": 0}, "exists only here"),
        ({"sources": iter([])}, "exists only here"),
        ({"device": "all"}, "takes one device"),
        ({"trace": "trace.json"}, "follows one process"),
    ],
)
def test_what_cannot_work_is_refused_before_connecting(settings, words):
    with pytest.raises(headrace.UsageError, match=words):
        headrace.open_cluster(number_reader(), **settings)


def test_an_unknown_ray_is_not_embedded(monkeypatch):
    monkeypatch.setattr(internals, "version", lambda name: "2.610.0")
    with pytest.raises(headrace.UsageError, match=r"needs Ray 2\.61, and this is 2\.610\.0.*pip install"):
        headrace.open_cluster(number_reader(), address="local")
    for guard in (internals.without_api_server, internals.on_loopback):
        with pytest.raises(headrace.UsageError):
            guard()
    assert internals.draining_nodes() == set()
    headrace.open_cluster(number_reader(), address="head:6379")  # it connects only when it is entered


def test_the_extra_installs_the_ray_whose_internals_are_known():
    (wanted,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "ray"
    ]
    assert wanted == f"ray=={internals.KNOWN_RELEASE}.*"
    users = {path.name for path in (ROOT / "src").rglob("*.py") if "ray._private" in path.read_text()}
    assert users == {"internals.py"}


def test_without_ray_the_message_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(headrace.UsageError, match=r"pip install 'headrace\[ray\]'"):
        headrace.open_cluster(number_reader())


def test_each_gpu_gets_a_worker_and_more_workers_share_them():
    def node(name, is_alive=True, **resources):
        return {"NodeID": name, "NodeManagerAddress": name, "Alive": is_alive, "Resources": resources}

    def chosen(workers, wants_gpu=True):
        return [(spot.node_id, spot.gpus) for spot in ray_fleet.spots(found, workers, wants_gpu=wants_gpu)]

    found = [
        node("b", CPU=4, GPU=1),
        node("a", CPU=4, GPU=2),
        node("c", CPU=4),
        node("d", False, GPU=8),
        node("e"),
    ]
    assert chosen(None) == [("a", 1), ("b", 1), ("a", 1)]
    assert chosen(4) == [("a", 0.5), ("b", 0.5), ("a", 0.5), ("a", 0.5)]
    assert chosen(None, wants_gpu=False) == [("a", 0), ("b", 0), ("c", 0)]
