"""A real RTSP server on loopback, and a cable to it that can be made to fail."""

import contextlib
import json
import selectors
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

HOST = "127.0.0.1"
MEDIAMTX = shutil.which("mediamtx")
NEEDS_MEDIAMTX = "mediamtx is not on PATH: `micromamba install -c conda-forge mediamtx`"
USER, PASSWORD = "admin", "p@ss#w0rd!$*+"  # mediamtx allows no slash or colon
_SWITCHED_OFF = ("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt")


def reserved_port():
    """Bound but not listening: it refuses connections, and no other program can be given its number."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((HOST, 0))
    return reservation


def url_of(listener, path="open"):
    return f"rtsp://{HOST}:{listener.getsockname()[1]}/{path}"


def _free_udp_pair():
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as other:
            one.bind((HOST, 0))
            with contextlib.suppress(OSError):
                other.bind((HOST, one.getsockname()[1] ^ 1))
                return sorted([one.getsockname()[1], other.getsockname()[1]])


class Server:
    """Serves each clip, which has no B-frames, under its name. Only USER may read the name "locked"."""

    def __init__(self, folder, clips):
        self._folder, self.clips = folder, clips
        self._reservation = reserved_port()
        self.port = self._reservation.getsockname()[1]
        self.processes = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._reservation.close()

    def url(self, path="open"):
        return url_of(self._reservation, path)

    def start(self):
        settings = self._folder / f"mediamtx-{self.port}.yml"
        settings.write_text(json.dumps(self._settings()))
        self._launch([MEDIAMTX, settings], "listener opened")
        for name, clip in self.clips.items():
            self._launch(
                [sys.executable, Path(__file__).with_name("publisher.py"), clip, self.url(name)], "ready"
            )

    def kill(self):
        while self.processes:
            with self.processes.pop(0) as process:
                process.kill()

    def _settings(self):
        rtp, rtcp = _free_udp_pair()
        readable = [{"action": "read", "path": name} for name in self.clips if name != "locked"]
        return {
            **dict.fromkeys(_SWITCHED_OFF, False),
            "rtspTransports": ["tcp", "udp"],
            "rtspAddress": f"{HOST}:{self.port}",
            "rtpAddress": f"{HOST}:{rtp}",
            "rtcpAddress": f"{HOST}:{rtcp}",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}, *readable]},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }

    def _launch(self, command, sign_of_readiness):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.processes.append(process)
        said = ""
        while sign_of_readiness not in said:
            line = process.stdout.readline()
            if not line:
                self.kill()
                raise RuntimeError(f"{command} ended: {said}")
            said += line
        threading.Thread(target=_drain, args=(process.stdout,), daemon=True).start()


def _drain(pipe):
    with contextlib.suppress(ValueError):  # closed
        for _ in pipe:
            pass


class Cable:
    """Relays connections to a server. `carries` is "all", "no video" or "nothing"; sockets stay open."""

    def __init__(self, server, carries="all"):
        self.carries, self.connections_made = carries, 0
        self._port, self._listener = server.port, socket.create_server((HOST, 0))
        self._peers = {}
        self._is_closed = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self.url = url_of(self._listener)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self._thread.join()
        for each in (self._listener, self._selector, *self._peers):
            each.close()

    @property
    def connections_open(self):
        return len(self._peers) // 2

    def _relay(self):
        while not self._is_closed:
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj in self._peers:
                    self._pass_on(key.fileobj, from_server=key.data)

    def _accept(self):
        client, server = self._listener.accept()[0], socket.create_connection((HOST, self._port))
        self._peers |= {client: server, server: client}
        self._selector.register(client, selectors.EVENT_READ, False)
        self._selector.register(server, selectors.EVENT_READ, True)
        self.connections_made += 1

    def _pass_on(self, end, from_server):
        with contextlib.suppress(OSError):
            if data := end.recv(2**16):
                if from_server and self.carries == "no video":
                    data = data.partition(b"\r\n\r\n$")[0] + b"\r\n\r\n" if b"\r\n\r\n$" in data else data
                    data = data if data.startswith(b"RTSP/") else b""
                if self.carries != "nothing" or not from_server:
                    self._peers[end].sendall(data)
                return
        for each in (end, self._peers[end]):
            del self._peers[each]
            self._selector.unregister(each)
            each.close()
