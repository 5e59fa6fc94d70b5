"""Video as people have it, against PyAV's own conversion."""

from operator import methodcaller

import av
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from tests.stages.sources.clips import Run, counting, mirror, number_reader, numbered, smooth, write
from tests.streaming.scenes import SIDE, scene, square_finder

EVEN, ODD = (320, 240), (321, 241)
LEVELS = 3
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BT709, BT601, BT2020, UNTAGGED = 1, 6, 9, 2
LIMITED, FULL = 1, 2


def raw(pix_fmt, **more):
    return {"codec": "rawvideo", "pix_fmt": pix_fmt, **more}


def ffv1(pix_fmt, **more):
    return {"codec": "ffv1", "pix_fmt": pix_fmt, **more}


FORMS = {
    **{f"h264.{suffix}": {} for suffix in ("mp4", "mkv", "mov", "avi", "ts", "flv", "h264")},
    "hevc.mp4": {"codec": "libx265"},
    "hevc.hevc": {"codec": "libx265"},
    "hevc-10-bit.mkv": {"codec": "libx265", "pix_fmt": "yuv420p10le", "tags": (BT2020, LIMITED)},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mjpeg.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
    **{
        f"{name}.mp4": {"pix_fmt": name} for name in ("yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "gray")
    },
    "planar-rgb.mp4": {"codec": "libx264rgb", "pix_fmt": "rgb24"},
    **{
        f"{name}.nut": raw(name)
        for name in ("nv12", "nv21", "yuyv422", "uyvy422", "rgb24", "bgra", "argb", "rgb565le", "gray16le")
    },
    "bottom-up.avi": raw("bgr24"),
    "palette.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    **{
        f"colour-{space}-{span}.mp4": {"tags": (space, span)}
        for space in (BT601, BT709, UNTAGGED)
        for span in (LIMITED, FULL)
    },
    "colour-smpte240.mp4": {"tags": (7, LIMITED)},
    "a name: 100% café.mp4": {},
    "odd-420.webm": {"codec": "libvpx-vp9"},
    "odd-444.mp4": {"pix_fmt": "yuv444p"},
    # At the default bit rate the gradients come out in blocks, whose edges PyAV blurs at odd sizes alone.
    "odd-mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {"qmin": "1", "qmax": "1"}},
    "odd-nv12.nut": raw("nv12"),
    "odd-422-10-bit.mkv": ffv1("yuv422p10le"),
    "odd-grey.mkv": ffv1("gray"),
}
TURNS = {f"turned-{degrees}.mp4": degrees for degrees in (0, 90, 180, 270)}
STILLS = [f"exif-{orientation}.{suffix}" for orientation in range(1, 9) for suffix in ("jpg", "png")] + [
    f"still.{suffix}" for suffix in ("png", "bmp", "webp", "tiff")
]


def size_of(name):
    return ODD if name.startswith("odd") else EVEN


def pyav_pictures(path):
    with av.open(f"file:{path}") as container:
        return [pyav_picture(frame) for frame in container.decode(video=0)]


def pyav_picture(frame):
    # Going straight from 10 bits to 8, PyAV is itself up to 5 levels darker than the standard's formula.
    is_deep = frame.format.components[0].bits == 10
    return frame.to_ndarray(format="rgb48le") / 257 if is_deep else frame.to_ndarray(format="rgb24")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    for name, settings in FORMS.items():
        write(folder / name, [smooth(size_of(name))] * 3, **settings)
    for name, degrees in TURNS.items():
        stored = np.rot90(smooth(EVEN), -degrees // 90)
        write(folder / name, [stored], prepare=lambda track, by=degrees: track.set_display_rotation(by))
    for name in STILLS:
        exif = Image.Exif()
        exif[0x0112] = orientation = int(name[5]) if name.startswith("exif") else 1
        stored = Image.fromarray(smooth(EVEN[::-1] if orientation > 4 else EVEN))
        stored.save(
            folder / name, exif=exif, icc_profile=SRGB, **({} if name.endswith("tiff") else {"quality": 98})
        )
    return folder


@pytest.fixture(scope="module", params=["reference", "opencl"])
def seen(request, folder):
    results = {}
    for size in (EVEN, ODD):
        sources = {path.name: path for path in folder.iterdir() if size_of(path.name) == size}
        run = Run(mirror(size), sources, backends=[request.param], precision="fp32", batch=4)
        assert {name: end.error for name, end in run.ends.items() if end.error} == {}
        results |= run.results
    return results


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_picture_that_pyav_does(name, folder, seen):
    expected = pyav_pictures(folder / name)
    assert [result.frame for result in seen[name]] == [0, 1, 2]
    assert [result.time for result in seen[name]] == pytest.approx([0, 0.04, 0.08], abs=0.002)
    for result, picture in zip(seen[name], expected, strict=True):
        assert (result.width, result.height) == size_of(name)
        assert np.abs(result.value.round() - picture).max() <= LEVELS


@pytest.mark.parametrize("name", TURNS)
def test_a_rotation_tag_is_applied(name, folder, seen):
    (result,), (stored,) = seen[name], pyav_pictures(folder / name)
    assert (result.width, result.height) == EVEN
    assert np.abs(result.value.round() - np.rot90(stored, TURNS[name] // 90)).max() <= LEVELS
    assert np.abs(result.value - smooth(EVEN)).mean() < LEVELS


@pytest.mark.parametrize("name", STILLS)
def test_a_still_is_upright_as_in_pillow(name, folder, seen):
    (result,) = seen[name]
    with Image.open(folder / name) as image:
        assert np.abs(result.value - np.asarray(ImageOps.exif_transpose(image))).max() <= LEVELS


def test_pictures_with_colour_profiles_are_read_in_folders_animations_and_alone(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    pictures = [Image.fromarray(numbered(number)) for number in range(6)]
    for number, (picture, mode) in enumerate(
        zip(pictures, ["RGB", "RGBA", "P", "L", "1", "LA"], strict=True)
    ):
        picture.convert(mode).save(folder / f"{number}.png", icc_profile=SRGB)
    pictures[0].save(tmp_path / "moving.png", icc_profile=SRGB, save_all=True, append_images=pictures[1:])
    run = Run(number_reader(), [folder, tmp_path / "moving.png"])
    assert run.numbers("folder") == run.numbers("moving") == list(range(6))
    assert [end.reconnects for end in run.ends.values()] == [0, 0]
    assert number_reader().predict(folder / "5.png", backends=["reference"]).value == 5


@pytest.mark.parametrize("backend", ["reference", "opencl"])
def test_colour_patches_follow_the_formulas(backend, tmp_path):
    patches = np.array([(100, 90, 200), (180, 160, 100), (60, 140, 120), (235, 128, 128), (16, 128, 128)])
    weights = {BT601: (0.299, 0.114), BT709: (0.2126, 0.0722), UNTAGGED: (0.299, 0.114)}
    sources = {f"{space} {span}": tmp_path / f"{space}{span}.mp4" for space in weights for span in (1, 2)}
    for name, path in sources.items():
        with av.open(path, "w") as output:
            track = output.add_stream("libx264", rate=25, width=16, height=16, options={"qp": "0"})
            track.codec_context.colorspace, track.codec_context.color_range = map(int, name.split())
            for patch in patches:
                planes = np.repeat(patch.astype(np.uint8), [256, 64, 64]).reshape(24, 16)
                output.mux(track.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            output.mux(track.encode())
    run = Run(mirror(EVEN), sources, backends=[backend], precision="fp32", batch=4)
    for name in sources:
        space, span = map(int, name.split())
        scale = [1, 1, 1] if span == FULL else [255 / 219, 255 / 224, 255 / 224]
        y, u, v = ((patches - [0 if span == FULL else 16, 128, 128]) * scale).T
        kr, kb = weights[space]
        red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
        expected = np.clip([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue], 0, 255).T
        assert np.abs([picture[8, 8] for picture in run.numbers(name)] - expected).max() < 0.5, name


def with_another_track_first(path, clip, add_first):
    with av.open(clip) as source, av.open(path, "w") as output:
        packets = add_first(output)
        track = output.add_stream_from_template(source.streams.video[0])
        output.mux(packets())
        for packet in source.demux():
            if packet.size:
                packet.stream = track
                output.mux(packet)
    return path


def sound(output):
    track = output.add_stream("aac", rate=8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    return lambda: track.encode(silence) + track.encode()


def cover_art(output):
    track = output.add_stream("png", width=200, height=200, pix_fmt="rgb24")
    track.disposition = av.stream.Disposition.attached_pic
    return lambda: track.encode(av.VideoFrame.from_ndarray(smooth((200, 200)), "rgb24")) + track.encode()


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


SIZES = [(1280, 720), (640, 360), (1920, 1080)]
TICKS = [0, 1, 2, 10, 11, 40, 41, 45]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    plain = counting(folder / "plain.mp4", 10)
    parts = [counting(folder / f"{at}.ts", 3, 3 * at, size) for at, size in enumerate(SIZES)]
    late, early = counting(folder / "late.ts", 5, ticks=range(500, 505)), counting(folder / "early.ts", 5, 5)
    sources = [
        with_another_track_first(folder / "sound.mp4", plain, sound),
        with_another_track_first(folder / "longer-sound.mkv", plain, sound),
        with_another_track_first(folder / "cover.mp4", plain, cover_art),
        joined(folder / "sizes.ts", *parts),
        joined(folder / "backward.ts", late, early),
        counting(folder / "variable.mkv", len(TICKS), ticks=TICKS),
        counting(folder / "untimed.h264", 10, rate=10),
    ]
    return Run(number_reader(), sources, batch=8)


@pytest.mark.parametrize("name", ["sound", "longer-sound", "cover"])
def test_the_video_is_found_behind_another_track(name, awkward):
    assert awkward.numbers(name) == list(range(10))
    assert awkward.ends[name].state == "finished"


def test_each_frame_keeps_its_own_size_through_changes(awkward):
    assert awkward.numbers("sizes") == list(range(9))
    sizes = [(result.width, result.height) for result in awkward.results["sizes"]]
    assert sizes == [size for size in SIZES for _ in range(3)]


def test_boxes_use_each_frames_own_size_and_are_upright(tmp_path):
    def enlarged(factor):
        return scene([(40, 8, 1)]).repeat(factor, 0).repeat(factor, 1)

    factors = [10, 5, 15]
    parts = [write(tmp_path / f"{factor}.ts", [enlarged(factor)] * 3) for factor in factors]
    sources = {"sizes": joined(tmp_path / "sizes.ts", *parts)}
    for name, degrees in TURNS.items():
        stored, turn = np.rot90(enlarged(4), -degrees // 90), methodcaller("set_display_rotation", degrees)
        sources[name] = write(tmp_path / name, [stored], prepare=turn)
    run, box = Run(square_finder(), sources, batch=8), np.array([40, 8, 40 + SIDE, 8 + SIDE])
    for name, scales in {"sizes": np.repeat(factors, 3), **dict.fromkeys(TURNS, (4,))}.items():
        assert [found.box for (found,) in run.field(name, "detections")] == [tuple(box * by) for by in scales]


def test_variable_missing_and_backward_timestamps(awkward):
    assert awkward.field("variable", "time") == pytest.approx([tick / 25 for tick in TICKS])
    assert awkward.field("untimed", "time") == pytest.approx([number / 10 for number in range(10)])
    assert awkward.field("backward", "time") == pytest.approx([number / 25 for number in range(10)])
    assert awkward.numbers("backward") == list(range(10))
