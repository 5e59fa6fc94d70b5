"""Zones, events, clips and blurring, from the command line."""

import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import onnx
import pytest

from headrace import Event, Result, UsageError
from headrace.cli.config.reading import ConfigFile
from tests.cli.serving import TOP, serving
from tests.stages.models.networks import blob_detector, blob_frames
from tests.streaming.watching import wait_for
from tests.support.paths import ROOT

EVERYWHERE = "zones = [{ name = 'all', polygon = [[0, 0], [1, 0], [1, 1], [0, 1]] }]\n"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_an_archives_events_are_those_of_its_frames_and_resume(headrace_run, here, capfd):
    Path("tapes").mkdir()
    for name in "ab":
        shutil.copy("blobs.mp4", f"tapes/{name}.mp4")
    Path("c.toml").write_text(
        f"{TOP}track = true\n[sources.t]\ntarget = 'tapes'\nclips = 'clips'\n{EVERYWHERE}"
    )
    assert headrace_run("--config c.toml -o frames --max-open 1") == 0
    assert headrace_run("--config c.toml -o events --max-open 1 --format events") == 0
    whole = lines("events")
    assert len(lines("frames")) == 40
    assert whole == [{"version": 1, **each} for line in lines("frames") for each in line.get("events", ())]
    assert [each["kind"] for each in whole] == ["enter", "enter", "exit", "exit"] * 2
    Path("events").write_text(Path("events").read_text()[:-5])
    assert headrace_run("--config c.toml -o events --format events --resume") == 0
    assert "1 of 2 recordings are complete" in capfd.readouterr().err
    assert lines("events") == whole
    assert {each["clip"] for each in whole} == set(map(str, (here / "clips").iterdir()))
    Path("c.toml").write_text(Path("c.toml").read_text().replace("'clips'", "'tapes/clips'"))
    with pytest.raises(UsageError, match="tapes/clips is inside"):
        headrace_run("--config c.toml")


@pytest.mark.parametrize("format", ["jsonl", "events"])
def test_every_enter_gets_its_exit_through_a_reload_and_a_stop(here, format):
    def config(fps):
        source = f"target = 'blobs.mp4'\nloop = true\nmode = 'live'\nfps = {fps}\n{EVERYWHERE}"
        return f"{TOP}track = true\noutput.format = '{format}'\n[sources.a]\n{source}"

    def events():
        found = lines("out")
        if format == "events":
            return list(map(Event.from_dict, found))
        return [event for each in found for event in Result.from_dict(each).events]

    def inside():
        text = Path("out").read_text() if Path("out").exists() else ""
        return text.count('"enter"') - text.count('"exit"'), text.count('"enter"')

    with serving(config(10)) as service:
        wait_for(lambda: inside()[0])
        service.reload(config(11))
        entered = inside()[1]
        wait_for(lambda: inside()[0] and inside()[1] > entered)
    open_visits = set()
    for event in events():
        assert (event.track_id in open_visits) == (event.kind == "exit")
        open_visits ^= {event.track_id}
    assert open_visits == set()


def test_blurring_hides_the_classes_that_are_named(headrace_run, here):
    assert headrace_run("blobs.onnx blobs.mp4 -o out --video seen --blur ball --no-boxes") == 0
    with av.open("seen/blobs.mp4") as video:
        change = np.abs(
            next(video.decode()).to_ndarray(format="rgb24") - next(blob_frames()).astype(int)
        ).max(-1)
    assert (change[:128] > 80).sum() > 200
    assert (change[128:] > 80).sum() < 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("blobs.onnx a.mp4 --video v --blur Ball", "Cannot blur 'Ball'"),
        ("blobs.onnx a.mp4 --video v --blur ball --classes crate", "Cannot blur 'ball'"),
        ("colours.onnx a.mp4 --video v --blur all", "gives none. Use a detector"),
        ("blobs.onnx a.mp4 --blur ball", "need --video"),
        ("blobs.onnx a.mp4 --format events", "needs zones or lines"),
    ],
)
def test_what_would_come_to_nothing_is_refused(headrace_run, arguments, message):
    with pytest.raises(UsageError, match=message):
        headrace_run(arguments)
    assert not Path("v").exists()


@pytest.mark.parametrize("page", ["docs/config.md"])
def test_a_pages_config_runs(headrace_run, here, monkeypatch, page):
    (text,) = re.findall(r"^```toml\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert text.count("\n") < 40
    onnx.save(blob_detector(("person", "car")), "yolo11n.onnx")
    shutil.copy("colours.onnx", "resnet18")  # a file wins over the zoo's model of the same name
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "password")
    Path("c.toml").write_text(text)
    job = ConfigFile(Path("c.toml")).read()
    text = re.sub(r'rtsp://[^"]+', "blobs.mp4", re.sub(r"(?m)^(preview|metrics) = .*", r"\1.port = 0", text))
    Path("c.toml").write_text(text)
    assert headrace_run("--config c.toml") == 0
    assert {each["stream"] for each in lines(job.output.file)} == job.sources.keys()
