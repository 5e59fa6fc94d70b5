"""`headrace run --config` as a process that is sent signals. The current folder has the files of `fill`."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from PIL import Image

from tests.cli.files import HEADRACE, run
from tests.streaming.watching import wait_for
from tests.watching.running import get

TOP = 'version = 1\nmodel = "blobs.onnx"\n'


class Service:
    def __init__(self, process):
        self.process = process

    def log(self):
        return Path("log").read_text()

    def results(self, stream):
        assert self.process.poll() is None, self.log()
        lines = Path("out").read_text().split("\n")[:-1] if Path("out").exists() else []
        return [each for each in map(json.loads, lines) if each["stream"] == stream]

    def goes_on(self, stream):
        count = len(self.results(stream))
        return wait_for(lambda: self.results(stream)[count + 2 :], 0.1)[-1]

    def reload(self, text):
        """Gives what it says to that."""
        before = len(self.log())
        Path("c.toml").write_text(text)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: re.search("[Rr]eloaded.*\n", self.log()[before:]))
        return self.log()[before:]


@contextlib.contextmanager
def serving(text, *flags, **environment):
    Path("c.toml").write_text(text)
    command = [*HEADRACE, "run", "--config", "c.toml", "-o", "out", *(flags or ["--backends", "reference"])]
    with (
        Path("log").open("w") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | environment) as process,
    ):
        try:
            yield Service(process)
        finally:
            process.terminate()
    assert process.returncode == 130, Path("log").read_text()
    assert "Traceback" not in Path("log").read_text()


def cameras(sources, top=TOP):
    return f"{top}track = true\n[defaults]\nloop = true\nmode = 'live'\n[sources]\n{sources}"


def check_preview_and_reloading(*flags, **environment):
    def picture_size(stream):
        reply = get(f"{url}picture?stream={stream}")
        return reply.status_code == 200 and Image.open(io.BytesIO(reply.content)).size

    with serving(
        cameras("a = 'blobs.mp4'\nb = 'a.mp4'"), *flags, "--preview-port", "0", **environment
    ) as service:
        service.goes_on("b")
        url = re.search(r"Preview at (\S+)", service.log())[1]
        assert [wait_for(lambda: picture_size(x), 0.1) for x in "ab"] == [(256, 256), (64, 48)]  # noqa: B023
        wait_for(lambda: get(f"{url}state").json()["verdict"]["text"], 0.3)
        assert sum(each["kind"] == "device" for each in get(f"{url}state").json()["loads"]) == 2
        assert "restarted b" in service.reload(cameras("a = 'blobs.mp4'\nb = 'blobs.mp4'"))
        wait_for(lambda: picture_size("b") == (256, 256), 0.1)
        service.goes_on("a")
        frames = [each["frame"] for each in service.results("a")]
        assert frames == sorted(set(frames))


def check_resuming(*flags, **environment):
    Path("tapes").mkdir()
    for name in "abc":
        shutil.copy("blobs.mp4", f"tapes/{name}.mp4")
    command = [*HEADRACE, "run", "blobs.onnx", "tapes", "--track", "--resume", "-o", "lines", *flags]
    assert run(".", *command, env=os.environ | environment).returncode == 0
    whole = Path("lines").read_text()
    Path("lines").write_text(whole[:-30])
    assert "2 of 3 recordings are complete" in run(".", *command, env=os.environ | environment).stderr
    assert sorted(Path("lines").read_text().splitlines()) == sorted(whole.splitlines())
    assert whole.count("\n") == 60
