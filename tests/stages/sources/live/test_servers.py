"""What cameras and restreamers really send over HTTP: fragments, bent MJPEG, variants and TLS."""

import contextlib
import functools
import http.server
import re
import ssl
import subprocess
import threading
import time

import pytest

from headrace import Source
from headrace.stages.sources.worker.files import PYAV_VERSION
from tests.pipeline.rig import is_rising
from tests.stages.sources.clips import Run, counting, number_reader
from tests.stages.sources.live.reading import is_unbroken, reading
from tests.stages.sources.live.rtsp import HOST, Server, reserved_port
from tests.stages.sources.live.test_http import jpeg
from tests.streaming.watching import wait_for

MULTIPART, TYPE = "multipart/x-mixed-replace; boundary=frame", b"Content-Type: image/jpeg\r\n"
BENT = {
    "boundary-after": (MULTIPART, lambda data: TYPE + length(data) + data + b"\r\n--frame\r\n"),
    "boundary-after.jpg": (MULTIPART, lambda data: TYPE + length(data) + data + b"\r\n--frame\r\n"),
    "no-type": (MULTIPART, lambda data: b"--frame\r\n" + length(data) + data + b"\r\n"),
    "wrong-length": (MULTIPART, lambda data: b"--frame\r\n" + TYPE + length(data[9:]) + data + b"\r\n"),
    "line-feeds": (MULTIPART, lambda data: b"--frame\nContent-Type: image/jpeg\n\n" + data + b"\n"),
    "bare": ("image/jpeg", lambda data: data),
}
FRAGMENTS = {
    "go2rtc.mp4": "frag_every_frame+empty_moov+default_base_moof+skip_trailer",
    "by-key-frame.mp4": "frag_keyframe+empty_moov+skip_trailer",
    "first-in-header.mp4": "frag_keyframe+skip_trailer",
}


def length(data):
    return b"Content-Length: %d\r\n\r\n" % len(data)


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        way, _, name = self.path.rpartition("/")
        with contextlib.suppress(OSError):
            if name in BENT:
                self._begin(BENT[name][0], 2**40 if way == "/long" else None)
                for number in range(10 if way == "/long" else 250):
                    self.wfile.write(BENT[name][1](jpeg(number)))
                    time.sleep(0.04)
            elif way in ("/drops", "/stalls", "/long"):
                self._begin("video/mp4", 2**31 - 1 if way == "/long" else None)
                self.wfile.write((self.server.folder / name).read_bytes())
                time.sleep(5 if way == "/stalls" else 0)
            else:
                super().do_GET()

    def _begin(self, content_type, made_up_length):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Connection", "close")
        if made_up_length:
            self.send_header("Content-Length", made_up_length)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, certificate=None):
    with http.server.ThreadingHTTPServer((HOST, 0), functools.partial(Handler, directory=folder)) as server:
        server.folder, server.requests, server.handle_error = folder, [], lambda *_: None
        server.url = f"{'https' if certificate else 'http'}://{HOST}:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def playlist(path, frames, size=(64, 48), **settings):
    segments = {"hls_time": "0.4", "hls_list_size": "0", **settings}
    return counting(path, frames, size=size, options={"g": "10"}, container_options=segments)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("tls") / "file.pem" for _ in range(2)]
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=camera"
    )
    files = ["-addext", f"subjectAltName=IP:{HOST}", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return paths


def test_fragmented_mp4_without_a_length_is_a_camera(tmp_path):
    for name, flags in FRAGMENTS.items():
        counting(tmp_path / name, 50, options={"g": "10", "bf": "0"}, container_options={"movflags": flags})
    with serving(tmp_path) as server:
        sources = {
            f"{way} {name}": Source(f"{server.url}/{way}/{name}", timeout=1.5, mode="live")
            for way in ("drops", "stalls")
            for name in FRAGMENTS
        }
        with reading({**sources, "file": f"{server.url}/go2rtc.mp4"}) as watched:
            wait_for(lambda: all(watched.stream(name).received > 70 for name in sources))
            wait_for(lambda: watched.stream("file").state == "finished")
    for name in sources:
        results = watched.results[name]
        assert "reconnecting" in watched.states(name) and is_rising([result.time for result in results])
        # No frame of the second connection is taken for one that has been sent already.
        assert all(result.value == result.frame % 50 for result in results) and results[-1].frame > 50


def test_a_made_up_length_or_duration_does_not_make_a_camera_a_recording(tmp_path):
    counting(tmp_path / "fragments.mp4", 10, container_options={"movflags": FRAGMENTS["go2rtc.mp4"]})
    avi = counting(tmp_path / "a.avi", 10, codec="mjpeg", pix_fmt="yuvj420p").read_bytes()
    frames_at = avi.index(b"strh") + 40  # FFmpeg writes 2**30 there when it cannot go back
    (tmp_path / "a.avi").write_bytes(avi[:frames_at] + (2**30).to_bytes(4, "little") + avi[frames_at + 4 :])
    paths = ["long/fragments.mp4", "long/boundary-after", "drops/a.avi"]
    with serving(tmp_path) as server, reading({path: f"{server.url}/{path}" for path in paths}) as watched:
        wait_for(lambda: all(watched.stream(path).received > 20 for path in paths))


def test_mjpeg_however_it_is_bent(tmp_path):
    with serving(tmp_path) as server:
        sources = {name: Source(f"{server.url}/{name}", timeout=1.5) for name in BENT}
        sources["at once"] = Source(f"{server.url}/boundary-after", retries=0)
        sources["named"] = Source(f"{server.url}/line-feeds", format="mjpeg", retries=0)
        with reading({**sources, "unknown": Source(f"{server.url}/bare", format="motion")}) as watched:
            watched.wait_for_more(10, *sources)
    for name in sources:
        last = watched.results[name][-5:]
        assert is_rising([result.value for result in last]) and (last[0].width, last[0].height) == (64, 48)
    assert "no format 'motion'" in watched.stream("unknown").error


def test_of_a_master_playlist_only_the_largest_variant_is_read(tmp_path):
    master = "#EXTM3U\n"
    for name, (width, height) in {"small": (64, 48), "large": (128, 96), "middle": (96, 64)}.items():
        playlist(tmp_path / f"{name}.m3u8", 250, (width, height))
        master += f"#EXT-X-STREAM-INF:BANDWIDTH={width * 999},RESOLUTION={width}x{height}\n{name}.m3u8\n"
    (tmp_path / "master.m3u8").write_text(master)
    with serving(tmp_path) as server:
        run = Run(number_reader(), [f"{server.url}/master.m3u8"], mode="lossless", batch=8)
    assert run.numbers("master") == list(range(250)) and set(run.field("master", "width")) == {128}
    segments = [re.match(r"/([a-z]+)", path)[1] for path in server.requests if path.endswith(".ts")]
    assert segments.count("large") == 25 and max(map(segments.count, ("small", "middle"))) <= 4


@pytest.fixture(scope="module")
def secure(tmp_path_factory, certificate):
    folder = tmp_path_factory.mktemp("secure")
    counting(folder / "clip.mkv", 30)
    playlist(folder / "list.m3u8", 30)
    with serving(folder, certificate) as server:
        yield [f"{server.url}/clip.mkv", f"{server.url}/list.m3u8"]


def test_https_trusts_the_authorities_that_python_does(secure, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    run = Run(number_reader(), [Source(url, options={"tls_verify": 1}) for url in secure], mode="lossless")
    assert run.numbers("clip") == run.numbers("list") == list(range(30))


def test_a_certificate_of_its_own_is_refused_with_remedies_that_work(secure, certificate):
    checking = {} if PYAV_VERSION >= 19 else {"tls_verify": 1}
    ways = {"refused": checking, "copy": {**checking, "ca_file": certificate[0]}, "any": {"tls_verify": 0}}
    sources = {
        f"{way} {url[-3:]}": Source(url, options=ways[way], retries=0) for way in ways for url in secure
    }
    run = Run(number_reader(), sources, mode="lossless")
    for name, end in run.ends.items():
        if name.startswith("refused"):
            assert not end.delivered and "'ca_file'" in end.error and "'tls_verify': 0" in end.error
        else:
            assert run.numbers(name) == list(range(30)), end.error


@pytest.mark.usefixtures("new_server")
def test_rtsps(certificate, camera_clip, tmp_path, monkeypatch):
    class SecureServer(Server):
        def _settings(self):
            keys = dict(zip(("rtspServerCert", "rtspServerKey"), map(str, certificate), strict=True))
            return super()._settings() | keys | {"rtspEncryption": "optional", "rtspsAddress": address, **udp}

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with reserved_port() as port:
        address, udp = f"{HOST}:{port.getsockname()[1]}", {"rtspTransports": ["tcp"]}
        source = Source(f"rtsps://{address}/open", options={"tls_verify": 1})
        with SecureServer(tmp_path, {"open": camera_clip}), reading({"a": source}) as watched:
            watched.wait_for_more(3, "a")
    assert is_unbroken(watched.results["a"])
