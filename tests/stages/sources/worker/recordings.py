"""Recordings of every build that matters to cutting and to skipping. Each frame depends on its references."""

import av
import numpy as np
import pytest

from tests.stages.sources.clips import numbered, write

FRAMES = 300
_TEXTURE = np.random.default_rng(0).integers(0, 90, (12, 200, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def moving(number, size=(64, 48)):
    return numbered(number, size) // 2 + _TEXTURE[: size[1], number : number + size[0]]


def x264(parameters):
    fixed = "keyint=30:scenecut=0:bframes=3:b-adapt=0:ref=3:"
    return {"options": {"x264-params": fixed + parameters, "crf": "24"}}


def x265(parameters):
    fixed = "log-level=none:pools=none:frame-threads=1:keyint=30:scenecut=0:bframes=3:"
    return {"codec": "libx265", "options": {"x265-params": fixed + parameters}}


BUILDS = {
    **{f"closed.{suffix}": x264("") for suffix in ("mp4", "mkv", "ts", "avi", "flv", "h264")},
    **{f"open.{suffix}": x264("open-gop=1") for suffix in ("mp4", "ts", "h264")},
    "camera.mp4": x264("bframes=0"),
    "camera.avi": x264("bframes=0"),
    "fragments.mp4": x264("") | {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "no-index.mkv": x264("") | {"container_options": {"live": "1"}},
    "edited.mp4": x264("") | {"ticks": range(-40, FRAMES)},
    "variable.mkv": x264("") | {"ticks": [number + number // 7 * 3 for number in range(FRAMES)]},
    "turned.mp4": x264("sar=2/1") | {"prepare": lambda track: track.set_display_rotation(90)},
    "interlaced.ts": x264("interlaced=1"),
    "refresh.mp4": x264("intra-refresh=1:bframes=0:ref=1"),
    "one-key.mp4": x264("keyint=infinite"),
    "open-hevc.mp4": x265("open-gop=1"),
    "open-hevc.ts": x265("open-gop=1"),
    "layers-hevc.mkv": x265("open-gop=0:temporal-layers=3"),
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "30"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "30"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "30", "bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
}
_ALWAYS = {"open.mp4", "closed.h264", "camera.avi", "edited.mp4", "refresh.mp4", "open-hevc.mp4", "joined.ts"}
NAMES = [
    pytest.param(name, marks=() if name in _ALWAYS else pytest.mark.slow)
    for name in [*BUILDS, "joined.ts", "midway.ts", "cut-short.ts", "cut-short.mkv", "untimed.mp4"]
]


def recording(folder, name):
    path = folder / name
    if path.exists():
        return path
    if name in BUILDS:
        return write(path, list(map(moving, range(FRAMES))), **BUILDS[name])
    if name == "untimed.mp4":
        return _with_decoding_times_only(path, recording(folder, "closed.mp4"))
    data = recording(folder, f"closed{path.suffix}").read_bytes()
    if name == "joined.ts":  # the size changes, and time jumps back
        smaller = [moving(number, (48, 32)) for number in range(100)]
        data += write(folder / "smaller.ts", smaller, **x264("")).read_bytes() + data
    path.write_bytes(
        data
        if name == "joined.ts"
        else data[188 * 25 :]
        if name == "midway.ts"
        else data[: len(data) * 9 // 10]
    )
    return path


def _with_decoding_times_only(path, original):
    """As `ffmpeg -c copy` makes of a raw stream with B-frames."""
    with av.open(original) as source, av.open(path, "w") as output:
        track = output.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(each for each in source.demux() if each.size):
            packet.pts = packet.dts = number * packet.duration
            packet.stream = track
            output.mux(packet)
    return path


def scratched(path, original, packets):
    """Overwrite each of those packets from a share of its length on."""
    with av.open(original) as container:
        contents = [bytes(packet) for packet in container.demux() if packet.size]
    data = original.read_bytes()
    for index, share in packets.items():
        kept = int(len(content := contents[index]) * share)
        data = data.replace(content, content[:kept] + b"\xff" * (len(content) - kept))
    path.write_bytes(data)
    return path
