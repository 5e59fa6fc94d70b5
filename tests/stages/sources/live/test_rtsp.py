"""Cameras on a real RTSP server."""

import logging
import socket
import time
import traceback

import psutil
import pytest

import headrace
from headrace import Source, Stage
from tests.pipeline.rig import is_rising
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import counting, number_reader
from tests.stages.sources.live.reading import is_unbroken, reading
from tests.stages.sources.live.rtsp import HOST, PASSWORD, USER, Cable, reserved_port, url_of
from tests.streaming.watching import leaving_nothing, wait_for, workers_of


def test_the_server_listens_on_loopback_only(server):
    connections = psutil.Process(server.processes[0].pid).net_connections()
    assert {each.laddr.ip for each in connections} == {HOST}
    assert [each.laddr.port for each in connections if each.status == "LISTEN"] == [server.port]


def test_tcp_udp_sampling_and_lossless(server):
    sources = {
        "tcp": server.url(),
        "udp": Source(server.url(), options={"rtsp_transport": "udp"}),
        "sampled": Source(server.url(), fps=5),
        "lossless": Source(server.url(), mode="lossless"),
    }
    with reading(sources, batch=8) as watched:
        watched.wait_for_more(8, *sources)
    for name, results in watched.results.items():
        assert is_unbroken(results) and is_rising([result.time for result in results]), name
        assert all(abs(result.timestamp - time.time()) < 100 for result in results)
        assert watched.stream(name).decoder == "h264" and watched.stream(name).reconnects == 0
    sampled, lossless = ([each.frame for each in watched.results[name]] for name in ("sampled", "lossless"))
    assert (sampled[-1] - sampled[1]) / (len(sampled) - 2) > 4.5
    assert lossless == list(range(len(lossless)))


def test_under_overload_every_packet_is_decoded_and_every_frame_counted(server):
    class Slow(Stage):
        def process(self, frame):
            time.sleep(0.1)
            return frame.value

    with reading({"a": server.url(), "b": server.url()}, then=Slow()) as watched:
        watched.wait_for_more(10, "a", "b")
    for name, results in watched.results.items():
        stream = watched.stream(name)
        assert is_unbroken(results) and stream.dropped_by_reason["replaced"] > 2 * stream.delivered
        assert stream.received == len(results) + stream.dropped


def test_three_broken_cameras_do_not_disturb_five_good_ones(server, new_server, camera_clip, tmp_path):
    larger = counting(tmp_path / "larger.mp4", 8, size=(128, 96), options={"bf": "0"})
    clips = {"open": camera_clip}
    with (
        new_server(**clips) as mortal,
        reserved_port() as refusing,
        socket.create_server((HOST, 0)) as silent,
        leaving_nothing(),
    ):
        sources = {"refuses": url_of(refusing), "silent": url_of(silent), "dies": mortal.url()}
        with reading(sources | dict.fromkeys("abcde", server.url()), batch=8) as watched:
            watched.wait_for_more(3, "dies", *"abcde")
            mortal.kill()
            wait_for(lambda: watched.stream("dies").reconnects > 1)
            mortal.clips["open"] = larger
            mortal.start()
            wait_for(lambda: watched.results["dies"][-1].width == 128)
    assert all(watched.states(name) == ["connecting", "running", "stopped"] for name in "abcde")
    assert all(is_unbroken(watched.results[name]) for name in "abcde")
    assert watched.states("dies") == ["connecting", "running", "reconnecting", "running", "stopped"]
    assert is_rising([result.frame for result in watched.results["dies"]])
    assert is_rising([result.time for result in watched.results["dies"]])
    assert "Connection refused" in watched.stream("refuses").error
    assert "running" not in watched.states("refuses") + watched.states("silent")


def test_a_camera_that_sends_no_video_is_never_healthy_and_a_pulled_cable_reconnects(server):
    with Cable(server, "no video") as busy, Cable(server) as pulled:
        with reading(
            {"busy": Source(busy.url, timeout=1), "pulled": Source(pulled.url, timeout=2)}
        ) as watched:
            watched.wait_for_more(3, "pulled")
            pulled.carries = "nothing"
            wait_for(lambda: watched.stream("pulled").state == "reconnecting" and busy.connections_made > 1)
            assert watched.states("busy") == ["connecting", "reconnecting"]
            pulled.carries = busy.carries = "all"
            watched.wait_for_more(3, "pulled", "busy")
            wait_for(lambda: pulled.connections_open == busy.connections_open == 1)
        wait_for(lambda: pulled.connections_open == busy.connections_open == 0)


def test_a_removed_camera_is_hung_up_on_and_hundreds_of_removals_crash_nothing(server):
    with Cable(server) as cable, reading({"steady": server.url()}) as watched:
        for _ in range(10):
            names = [str(number) for number in range(20)]
            for name in names:
                watched.pipeline.add_stream(name, cable.url)
            watched.wait_for_more(1, *names[:10])
            for name in names:
                watched.pipeline.remove_stream(name)
        wait_for(lambda: cable.connections_open == 0)
    assert cable.connections_made >= 100
    assert watched.stream("steady").reconnects == 0 and is_unbroken(watched.results["steady"])


def test_64_cameras_all_make_progress(server):
    names = [str(number) for number in range(64)]
    with reading(dict.fromkeys(names, Source(server.url(), fps=5)), batch=16) as watched:
        watched.wait_for_more(4, *names)
    assert all(is_unbroken(watched.results[name]) for name in names)


def test_a_password_works_unescaped_and_shows_nowhere(server, caplog):
    def with_password(url, password):
        return url.replace("//", f"//{USER}:{password}@")

    ends = []
    with reserved_port() as refusing, caplog.at_level(logging.DEBUG):
        sources = [
            Source(with_password(server.url("locked"), PASSWORD)),
            Source(with_password(server.url("locked"), f"not/the:{PASSWORD}")),
            Source(with_password(url_of(refusing), PASSWORD)),
        ]
        with reading(sources, on_stream_end=ends.append) as watched:
            watched.wait_for_more(2, "locked")
            wait_for(lambda: ends and watched.stream("open").reconnects)
            processes = [(worker.cmdline(), worker.environ()) for worker in workers_of()]
        hopeless = Source(sources[2].target, retries=0)
        with (
            pytest.raises(headrace.SourceError) as caught,
            headrace.stream(number_reader(), hopeless, **REFERENCE) as results,
        ):
            next(results)
    assert "Check the user name and password" in ends[0].error
    shown = [sources, watched.results, watched.events, watched.pipeline.statistics(), processes, caplog.text]
    text = repr(shown) + "".join(traceback.format_exception(caught.value))
    assert f"{USER}:***@{HOST}" in text and "w0rd" not in text
