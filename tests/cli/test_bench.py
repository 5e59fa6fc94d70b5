import itertools
import json
import os
import time

import attrs
import pytest
from PIL import Image

import headrace
from headrace.bench.capacity import find_capacity, is_served
from headrace.bench.runs import Run, Window, end_to_end, watch
from headrace.gpu.driver.devices import select_device
from tests.cli.files import HEADRACE, fill, run
from tests.stages.sources.clips import echo, numbered

WINDOW = Window(10.0, 1000, 0, [10.0] * 4, [0.01], 0.1, 0.0, 0.3, 3.0, 10**8)
ALONE = Run(
    streams=0,
    batch=8,
    stages=1,
    frames_per_second=1000,
    latency_p50_ms=1,
    latency_p99_ms=2,
    cpu_cores=4,
    host_memory_mb=1,
    device_memory_mb=1,
    bottleneck="device",
)


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path)


def test_a_sweep_is_printed_stored_and_drawn(folder):
    options = [
        "--streams",
        "1,3",
        "--batch",
        "1,2",
        "--seconds",
        "0.2",
        "--json",
        "b.json",
        "--plot",
        "b.png",
    ]
    done = run(folder, *HEADRACE, "bench", "blobs.onnx", "blobs.mp4", "--kernels", *options)
    assert done.returncode == 0, done.stderr
    report = json.loads((folder / "b.json").read_text())
    assert (report["version"], report["device"]) == (1, select_device().name)
    assert [(each["batch"], each["streams"]) for each in report["runs"]] == [
        (batch, streams) for batch in (1, 2) for streams in (0, 1, 3)
    ]
    for each in report["runs"]:
        assert f"{each['frames_per_second']:.1f}" in done.stdout
        assert 0 < each["latency_p50_ms"] <= each["latency_p99_ms"]
    assert report["layers"]
    assert all(layer["node"] in done.stdout and layer["microseconds"] > 0 for layer in report["layers"])
    assert min(report["ceilings"].values()) > 0
    assert len(Image.open(folder / "b.png").getcolors(2**16)) > 10


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--capacity", "a.mp4"], 2, "--capacity needs --fps"),
        (["--streams", "4"], 2, "need a SOURCE"),
        (["--batch", "1,x"], 2, "not a list of counts"),
        (["--json", "colours.onnx"], 2, "would overwrite"),
        (["--json", "nowhere/b.json"], 2, "folder that exists"),
        (["--plot", "b.txt"], 2, ".png"),
        (["missing.mp4"], 1, "no such file"),
    ],
)
def test_bad_usage_is_explained(folder, arguments, status, complaint):
    done = run(
        folder, *HEADRACE, "bench", "colours.onnx", "--backends=reference", "--seconds=0.05", *arguments
    )
    assert (done.returncode, complaint in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize(
    ("changes", "is_gpu", "bottleneck"),
    [
        ({}, True, "decode"),
        ({"own_cores": 1.0}, True, "launch"),
        ({"delivered": 9500}, True, "device"),
        ({"consumer_share": 0.9}, True, "consumer"),
        ({}, False, "decode"),
        ({"delivered": 8000, "decoding_cores": 0.5}, False, "device"),
    ],
)
def test_the_verdict(changes, is_gpu, bottleneck):
    assert end_to_end(attrs.evolve(WINDOW, **changes), ALONE, is_gpu).bottleneck == bottleneck


@pytest.mark.parametrize(("slow", "is_blamed"), [("consumer", True), ("source", False)])
def test_the_consumer_is_blamed_only_if_it_never_waits(slow, is_blamed, monkeypatch):
    def bursts():
        for frame in itertools.count():
            time.sleep(0.3 * (slow == "source" and frame % 12 == 0))
            yield numbered(0)

    monkeypatch.setattr(headrace.Result, "to_dict", lambda _: time.sleep(0.04 * (slow == "consumer")))
    model = headrace.load(echo([1, 3, 8, 8]), "raw")
    window = watch(model, [headrace.Source(bursts())], 1, 0.4, backends=["reference"], batch=1)
    assert (end_to_end(window, attrs.evolve(ALONE, batch=1), False).bottleneck == "consumer") == is_blamed


def test_cameras_are_not_served_if_one_falls_behind_or_frames_are_dropped():
    assert is_served(WINDOW, 25)
    assert not is_served(attrs.evolve(WINDOW, video_seconds=[10, 10, 10, 8]), 25)
    assert not is_served(attrs.evolve(WINDOW, lost=50), 25)


@pytest.mark.parametrize("truth", [0, 1, 7, 100, 1024])
@pytest.mark.parametrize("estimate", [0.2, 9, 5000])
def test_the_capacity_is_found_from_any_estimate(truth, estimate):
    assert 0.95 * truth <= find_capacity(estimate, lambda cameras: cameras <= truth) <= truth


def test_tuning_is_stored_for_the_device(folder):
    environment = {**os.environ, "HEADRACE_TUNING_DIR": str(folder / "tuning")}
    done = run(folder, *HEADRACE, "tune", "blobs.onnx", "--seconds", "1", env=environment)
    assert done.returncode == 0, done.stderr
    (path,) = (folder / "tuning").iterdir()
    layers = len(json.loads(path.read_text())["choices"])
    assert layers > 0
    first_device = run(folder, *HEADRACE, "devices", env=environment).stdout.splitlines()[1]
    assert select_device().name in first_device
    assert str(layers) in first_device.removeprefix(" 0").split("  ")


def test_without_a_driver_the_packages_are_named(folder):
    done = run(folder, *HEADRACE, "devices", env={**os.environ, "OCL_ICD_VENDORS": str(folder)})
    if done.returncode == 0:
        pytest.skip("the `cpu` extra brings a driver that cannot be hidden")
    assert "intel-opencl-icd" in done.stderr
