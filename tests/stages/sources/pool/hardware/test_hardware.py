"""Decoding on NVIDIA's hardware, against software decoding. Without such a GPU, a stand-in plays it."""

import logging

import av
import numpy as np
import psutil
import pytest

import headrace
from headrace import Crops, Source
from headrace.gpu.driver import direct
from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures import outside, staging
from headrace.stages.sources.pool.hardware import Hardware
from tests.stages.models.networks import colour_classifier
from tests.stages.sources.clips import Run, counting, mirror, number_reader, smooth, write
from tests.stages.sources.pool.hardware.stand_in import FAILS, SECONDS_IN_SOFTWARE
from tests.streaming.people import crowd, person_finder, portraits
from tests.streaming.scenes import COLOURS, scene, square_finder
from tests.streaming.watching import workers_of

SIZE = (320, 180)  # NVDEC refuses tiny video
OPENCL = {"backends": ["opencl"], "precision": "fp32"}
KEPT, THROUGH_HOST = "h264 (cuda)", "h264 (cuda, through the host)"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return counting(tmp_path_factory.mktemp("hardware") / "a.mp4", 120, size=SIZE, options={"g": "10"})


@pytest.fixture
def downloads(monkeypatch):
    sizes, download = [], outside.OutsideMemory.download
    monkeypatch.setattr(
        outside.OutsideMemory,
        "download",
        lambda *arguments: sizes.append(arguments[-1]) or download(*arguments),
    )
    return sizes


def timeline(run, name):
    return [(result.frame, result.time, result.value) for result in run.results[name]]


def test_frames_stay_on_the_device_and_keep_their_numbers_and_times(nvdec, clip, downloads):
    settings = {"all": {}, "sampled": {"fps": 4}, "late": {"start": 2.1}}
    sources = {
        (name, hwaccel): Source(clip, hwaccel=hwaccel, **each)
        for name, each in settings.items()
        for hwaccel in (None, "cuda")
    }
    run = Run(number_reader(), {f"{name} {how}": each for (name, how), each in sources.items()}, **OPENCL)
    assert run.numbers("all cuda") == list(range(120))
    for name in settings:
        assert timeline(run, f"{name} cuda") == timeline(run, f"{name} None")
        assert run.ends[f"{name} cuda"].decoder == KEPT
    assert not downloads


def test_the_model_and_the_image_show_what_software_decodes_in_any_form(nvdec, tmp_path):
    pictures = [np.roll(smooth(SIZE), 40 * step, 1) for step in range(3)]
    forms = {
        "plain": {},
        "709 full": {"tags": (1, 2)},
        "turned": {"prepare": lambda track: track.set_display_rotation(90)},
        "10 bits": {"codec": "libx265", "pix_fmt": "yuv420p10le"},
        "444": {"codec": "libx265", "pix_fmt": "yuv444p"},
        "unknown matrix": {"tags": (7, 1)},
    }
    sources = {
        f"{name} {hwaccel}": Source(path, hwaccel=hwaccel)
        for name, form in forms.items()
        for path in [write(tmp_path / f"{name}.mp4", pictures, **form)]
        for hwaccel in (None, "cuda")
    }
    run = Run(mirror(), sources, images=True, **OPENCL)
    for name in forms:
        assert run.ends[f"{name} cuda"].decoder.endswith("host)" if name == "unknown matrix" else "(cuda)")
        # FFmpeg, which converts that one, treats the chroma of NV12 otherwise than that of planar video.
        most = np.mean if name == "unknown matrix" else np.max
        for ours, theirs in zip(run.results[f"{name} cuda"], run.results[f"{name} None"], strict=True):
            assert most(np.abs(ours.value - theirs.value)) <= 1.01, name
            assert most(np.abs(ours.image.astype(int) - theirs.image)) <= 1.01, name


def test_a_stream_may_change_its_size(nvdec, tmp_path):
    sizes = [SIZE, (640, 360), SIZE]
    parts = [counting(tmp_path / f"{at}.h264", 5, 5 * at, size=size) for at, size in enumerate(sizes)]
    (path := tmp_path / "whole.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    run = Run(number_reader(), {"a": Source(path, hwaccel="cuda")}, **OPENCL)
    assert run.numbers("a") == list(range(15))
    assert run.field("a", "width") == [width for width, _ in sizes for _ in range(5)]
    assert run.ends["a"].decoder == KEPT


def test_crops_read_the_frame_on_the_device_in_a_batch_with_uploads(nvdec, tmp_path, downloads, monkeypatch):
    monkeypatch.setattr(staging, "needs_staging", lambda device: True)
    scenes = [
        scene([(8 + 2 * step, 8, step % 3), (40, 24, 1)]).repeat(4, 0).repeat(4, 1) for step in range(9)
    ]
    path = write(tmp_path / "squares.mp4", scenes)
    sources = {"software": path, "cuda": Source(path, hwaccel="cuda")}
    colours = headrace.load(colour_classifier(), preset="imagenet", labels=COLOURS)
    run = Run(square_finder(), sources, then=Crops(colours), batch=4, **OPENCL)
    ours, theirs = (
        [(box.box, box.classifications) for result in run.results[name] for box in result.detections]
        for name in ("cuda", "software")
    )
    assert ours == theirs and len(ours) >= 18
    assert run.ends["cuda"].decoder == KEPT and not downloads


def test_appearance_reads_the_frame_on_the_device(nvdec, tmp_path, downloads, monkeypatch):
    monkeypatch.setattr(staging, "needs_staging", lambda device: True)
    apart, swapped = [(10, 20, 0), (70, 20, 1)], [(10, 20, 1), (70, 20, 0)]
    frames = [scene(each).repeat(4, 0).repeat(4, 1) for each in [apart] * 3 + [[]] * 12 + [swapped]]
    source = Source(write(tmp_path / "squares.mp4", frames, rate=4), hwaccel="cuda")
    tracker = headrace.Tracker(appearance=headrace.load(colour_classifier(), preset="raw", fit="stretch"))
    run = Run(square_finder(), {"cuda": source}, track=tracker, **OPENCL)
    last = sorted(run.in_order[-1].detections, key=lambda each: each.box)
    first = sorted(run.in_order[1].detections, key=lambda each: each.box)
    assert [each.track_id for each in last] == [each.track_id for each in reversed(first)] != [None, None]
    assert run.ends["cuda"].decoder == KEPT and not downloads


def test_nested_and_aligned_crops_read_the_frame_on_the_device(nvdec, tmp_path, downloads, monkeypatch):
    monkeypatch.setattr(staging, "needs_staging", lambda device: True)
    frames = [crowd([(8 + 2 * step, 8, 40 * step)]).repeat(2, 0).repeat(2, 1) for step in range(6)]
    path = write(tmp_path / "people.mp4", frames)
    sources = {"software": path, "cuda": Source(path, hwaccel="cuda")}
    run = Run(person_finder(), sources, then=portraits(), batch=4, **OPENCL)
    assert run.field("cuda", "detections") == run.field("software", "detections")
    assert all(people[0].detections[0].outputs["seen"].any() for people in run.field("cuda", "detections"))
    assert run.ends["cuda"].decoder == KEPT and not downloads


@pytest.mark.parametrize("failing", ["cuMemCreate", "cuMemImportFromShareableHandle", "OpenCL's import"])
def test_where_memory_cannot_be_shared_frames_go_through_the_host(stand_in, clip, failing, monkeypatch):
    def refuse(*arguments):
        raise headrace.DeviceError("no such extension")

    monkeypatch.setenv(FAILS, failing)
    if failing == "OpenCL's import":
        monkeypatch.setattr(direct, "import_memory", refuse)
    run = Run(number_reader(), {"a": Source(clip, hwaccel="cuda", fps=5)}, **OPENCL)
    assert run.numbers("a") == list(range(0, 120, 5))
    assert run.ends["a"].decoder == THROUGH_HOST


def test_a_codec_that_the_gpu_lacks_is_a_warning_only_for_who_insisted(nvdec, tmp_path, caplog):
    path = counting(tmp_path / "a.mkv", 110, codec="ffv1")
    sources = {"first": Source(path, hwaccel="auto"), "second": Source(path, hwaccel="auto")}
    with caplog.at_level(logging.WARNING):
        run = Run(number_reader(), sources | {"insists": Source(path, hwaccel="cuda")}, **OPENCL)
    for name, end in run.ends.items():
        assert (run.numbers(name), end.decoder, end.reconnects) == (list(range(110)), "ffv1", 0)
    assert ["insists" in record.message for record in caplog.records] == [True]


def test_auto_without_hardware_is_software_decoding_and_no_warning(clip, caplog):
    with caplog.at_level(logging.WARNING):
        run = Run(number_reader(), {name: Source(clip, hwaccel="auto", fps=5) for name in "ab"})
    assert [end.decoder for end in run.ends.values()] == ["h264", "h264"]
    assert run.numbers("b") == list(range(0, 120, 5)) and not caplog.records


def test_auto_moves_files_off_slow_cores_and_loses_no_frame(stand_in, clip, monkeypatch):
    monkeypatch.setenv(SECONDS_IN_SOFTWARE, "0.04")
    run = Run(number_reader(), {name: Source(clip, hwaccel="auto") for name in "abcdefg"}, **OPENCL)
    for name, end in run.ends.items():
        assert timeline(run, name) == [(frame, pytest.approx(frame / 25), frame) for frame in range(120)]
        assert (end.reconnects, end.skipped) == (0, 0)
    assert sum(end.decoder == KEPT for end in run.ends.values()) > 5  # of which five began there


def test_auto_hands_a_damaged_file_to_the_cores(stand_in, clip, tmp_path):
    with av.open(clip) as container:
        start = [packet.pos for packet in container.demux(video=0)][43]
    data = bytearray(clip.read_bytes())
    data[start : start + 4] = b"\xff" * 4
    (path := tmp_path / "damaged.mp4").write_bytes(data)
    sources = {"software": path, "cores": Source(path, hwaccel="auto"), "gpu": Source(path, hwaccel="auto")}
    run = Run(number_reader(), sources, **OPENCL)
    assert timeline(run, "gpu") == timeline(run, "software") == timeline(run, "cores")
    assert {(end.decoder, end.damaged, end.reconnects) for end in run.ends.values()} == {("h264", 1, 0)}


def test_a_pipeline_over_a_list_of_devices_writes_videos_of_such_frames(nvdec, clip, tmp_path):
    run = Run(number_reader(), {"a": Source(clip, hwaccel="cuda", fps=5)}, device=[0], images=True, **OPENCL)
    with headrace.VideoWriter(tmp_path) as writer:
        for result in run.in_order:
            writer.write(result)
    assert run.ends["a"].decoder == KEPT
    assert Run(number_reader(), {"a": tmp_path / "a.mp4"}).numbers("a") == list(range(0, 120, 5))


@pytest.mark.parametrize(
    ("streams", "mode", "room", "workers"),
    [(4, "lossless", 3, 1), (5, "lossless", 3, 2), (9, "lossless", 2, 2), (9, "live", 3, 1)],
)
def test_many_files_get_more_workers_as_far_as_the_gpu_has_room(
    nvdec, clip, streams, mode, room, workers, monkeypatch
):
    monkeypatch.setattr(Hardware, "most_workers", room)
    sources, first_numbers = [Source(clip, hwaccel="cuda", mode=mode, loop=True)] * streams, {}
    with headrace.stream(number_reader(), sources, **OPENCL) as results:
        while len(first_numbers) < streams:
            result = next(results)
            first_numbers.setdefault(result.stream, result.value - result.frame % 120)
        assert sum(each.is_for_gpu for each in results._core.runner._workers._workers) == workers
    assert set(first_numbers.values()) == {0}


def test_a_file_goes_on_after_the_death_of_the_gpus_worker(nvdec, clip):
    numbers = []
    with headrace.stream(number_reader(), Source(clip, hwaccel="cuda"), batch=1, **OPENCL) as results:
        for result in results:
            numbers.append(result.value)
            if result.frame == 5:
                for worker in workers_of():
                    worker.kill()
    assert numbers == list(range(120))


def test_no_descriptor_of_gpu_memory_outlives_its_buffer():
    device = select_device()
    if (gpu := outside.cuda_number(device)) is None:
        pytest.skip("needs an NVIDIA GPU")
    outside.OutsideMemory(device, gpu, 1)
    before = psutil.Process().num_fds()
    for _ in range(100):  # more in all than any GPU has
        outside.OutsideMemory(device, gpu, 2**31)
    assert psutil.Process().num_fds() == before
