"""Any picture that Pillow opens gives Pillow's picture: alone, in a folder and in `predict`."""

import logging
import shutil

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import headrace
from tests.stages.sources.clips import Run, counting, mirror, number_reader, numbered
from tests.stages.sources.worker.recordings import moving

SIZE = (128, 128)
PICTURE = Image.fromarray(
    np.tile(moving(77, (128, 32)), (4, 1, 1)) + np.arange(128, dtype=np.uint8)[:, None, None] // 4
)
SECOND = ImageOps.invert(PICTURE)
STILLS = {
    **{
        f"plain.{suffix}": ("RGB", {})
        for suffix in ("avif", "bmp", "jfif", "jp2", "pcx", "qoi", "sgi", "tga", "webp")
    },
    "cmyk.jpg": ("CMYK", {}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "two views.jpg": ("RGB", {"format": "MPO", "save_all": True, "append_images": [SECOND.copy()]}),
    "pages.tif": ("RGB", {"save_all": True, "append_images": [SECOND.copy()]}),
    "jpeg inside.tif": ("RGB", {"compression": "jpeg"}),
    "fax.tif": ("1", {"compression": "group4"}),
    "palette.gif": ("P", {}),
    "sizes.ico": ("RGBA", {}),
    "misnamed.jpg": ("RGB", {"format": "PNG"}),
    "no suffix": ("RGB", {"format": "JPEG"}),
}
DEEP = ["deep.png", "deep.tif", "deep.pgm", "floats.tif"]
NAMES = [*STILLS, *DEEP, "tiles.HEIC", "turned.heic"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, grey = tmp_path_factory.mktemp("stills"), np.asarray(PICTURE.convert("L"))
    for name, (mode, settings) in STILLS.items():
        PICTURE.convert(mode).save(folder / name, **settings)
    for name in DEEP:
        Image.fromarray(grey / np.float32(255) if "floats" in name else grey * np.uint16(257)).save(
            folder / name
        )
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(PICTURE).save(folder / "tiles.HEIC", tile_size=64)
    pillow_heif.from_pillow(PICTURE).save(folder / "turned.heic", exif=exif.tobytes())
    return folder


@pytest.fixture(scope="module")
def model():
    return mirror(SIZE)


@pytest.fixture(scope="module")
def run(folder, model):
    return Run(model, {"folder": folder, **{name: folder / name for name in NAMES}}, batch=4)


def pillows(path):
    if path.name in DEEP:
        return np.asarray(PICTURE.convert("L").convert("RGB"))
    if path.suffix.lower() == ".heic":
        return np.asarray(pillow_heif.open_heif(path))
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


@pytest.mark.parametrize("name", NAMES)
def test_a_still_is_pillows_picture(name, folder, model, run):
    in_folder = [result for result in run.results["folder"] if result.source == str(folder / name)]
    results = [*run.results[name], *in_folder, model.predict(folder / name, backends=["reference"])]
    assert [(result.width, result.height) for result in results] == [SIZE] * 3
    for result in results:
        np.testing.assert_allclose(result.value, pillows(folder / name), atol=0.01)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_an_animation_gives_each_frame_at_its_time(name, tmp_path):
    first, *rest = (Image.fromarray(numbered(number)) for number in range(4))
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=[50, 200, 30, 50])
    run = Run(number_reader(), {"a": tmp_path / name})
    assert run.numbers("a") == [0, 1, 2, 3] and run.field("a", "time") == pytest.approx([0, 0.05, 0.25, 0.28])


def test_a_video_is_one_whatever_its_name(tmp_path):
    jpegs = counting(tmp_path / "dump", 5, codec="mjpeg", pix_fmt="yuvj420p", container="mjpeg")
    run = Run(
        number_reader(),
        [
            jpegs,
            shutil.copy(counting(tmp_path / "a.mp4", 5), tmp_path / "b.png"),
            counting(tmp_path / "c.m2v", 5, codec="mpeg2video"),
        ],
    )
    assert [run.numbers(name) for name in run.ends] == [list(range(5))] * 3


def test_a_folder_names_what_it_passes_over(folder, tmp_path, caplog):
    for number in range(30):
        (tmp_path / f"{number}.txt").write_text("0 0.5 0.5 0.1 0.1")
    shutil.copy(folder / "pages.tif", tmp_path / "raw.NEF")
    shutil.copy(folder / "cmyk.jpg", tmp_path)
    (tmp_path / "new.jxl").write_bytes(b"\xff\x0a" + bytes(99))
    (tmp_path / "more").mkdir()
    with caplog.at_level(logging.WARNING):
        run = Run(number_reader(), {"a": tmp_path})
    (warning,) = caplog.messages
    assert len(run.results["a"]) == 1 and all(
        name in warning for name in ("raw.NEF", "new.jxl", "more,", "0.txt", "25 more")
    )


@pytest.mark.parametrize("name", ["cmyk.jpg", "plain.webp", "tiles.HEIC"])
def test_a_picture_that_is_cut_short_is_refused(name, folder, model, tmp_path):
    data = (folder / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(headrace.SourceError, match=f"{name}: .*truncated or damaged"):
        model.predict(tmp_path / name, backends=["reference"])


def test_a_tile_is_never_taken_for_the_photo(folder, model, tmp_path):
    with av.open(path := shutil.copy(folder / "tiles.HEIC", tmp_path / "photo.mp4")) as container:
        assert len(container.streams.video) == 4
    with pytest.raises(headrace.SourceError, match="stored in tiles"):
        model.predict(path, backends=["reference"])
