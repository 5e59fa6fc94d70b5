"""Recordings and cameras behind an HTTP server."""

import contextlib
import functools
import http.server
import io
import itertools
import re
import threading
import time
from pathlib import Path

import pytest
from PIL import Image

from headrace import Source, Stage
from tests.pipeline.rig import is_rising
from tests.stages.sources.clips import Run, counting, number_reader, numbered
from tests.stages.sources.live.reading import is_unbroken, reading
from tests.stages.sources.live.rtsp import HOST
from tests.streaming.watching import wait_for


def jpeg(number):
    data = io.BytesIO()
    Image.fromarray(numbered(number)).save(data, "JPEG")
    return data.getvalue()


class Handler(http.server.SimpleHTTPRequestHandler):
    snapshots, flaky_requests = itertools.count(), itertools.count()

    def do_GET(self):
        with contextlib.suppress(ConnectionError):
            if self.path == "/camera":
                self._send_twenty_pictures()
            elif self.path == "/snapshot.jpg":
                self._send(jpeg(next(self.snapshots)))
            elif self.path == "/flaky.mkv":
                data = Path(self.directory, "clip.mkv").read_bytes()
                self._send(data, cut_at=None if next(self.flaky_requests) else len(data) * 3 // 4)
            else:
                super().do_GET()

    def _send(self, data, cut_at=None):
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:cut_at])

    def _send_twenty_pictures(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        for number in range(20):
            data = jpeg(number)
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
            self.wfile.write(head.encode() + data + b"\r\n")
            time.sleep(0.02)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    counting(folder / "clip.mkv", 100, options={"g": "10"})
    counting(folder / "clip.mp4", 100, container_options={"movflags": "faststart"})
    segments = {"hls_time": "0.4", "hls_list_size": "0"}
    counting(folder / "recording.m3u8", 100, options={"g": "10"}, container_options=segments)
    playlist = (folder / "recording.m3u8").read_text()
    (folder / "live.m3u8").write_text(re.sub("#EXT-X-ENDLIST", "", playlist))
    with http.server.ThreadingHTTPServer((HOST, 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def test_lossless_recordings_give_a_slow_model_every_frame_even_across_a_broken_connection(site):
    class Slow(Stage):
        def process(self, frame):
            time.sleep(0.003)
            return frame.value

    names = ["recording.m3u8", "clip.mp4", "flaky.mkv"]
    run = Run(number_reader(), {name: f"{site}/{name}" for name in names}, mode="lossless", then=Slow())
    for name in names:
        assert run.numbers(name) == run.field(name, "frame") == list(range(100)), run.ends[name]
        assert run.ends[name].state == "finished"
    assert run.ends["flaky.mkv"].reconnects == 1


def test_live_sources(site):
    sources = {
        "mjpeg": f"{site}/camera",
        "snapshot": f"{site}/snapshot.jpg",
        "hls": f"{site}/live.m3u8",
        "recording": Source(f"{site}/clip.mkv", start=3.5),
        "absent": Source(f"{site}/absent", retries=1),
    }
    with reading(sources) as watched:
        watched.wait_for_more(3, "snapshot", "hls")
        wait_for(lambda: watched.results["mjpeg"] and watched.results["mjpeg"][-1].frame > 20)
        wait_for(lambda: watched.stream("recording").state == "finished")
        wait_for(lambda: watched.stream("absent").state == "failed")
    assert all(result.value == result.frame % 20 for result in watched.results["mjpeg"])
    assert is_unbroken(watched.results["hls"]) and watched.results["recording"][-1].value == 99
    assert is_rising([result.value for result in watched.results["snapshot"]])
    assert all(is_rising([result.time for result in results]) for results in watched.results.values())
    assert "404" in watched.stream("absent").error
