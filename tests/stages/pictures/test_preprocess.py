"""The kernel in both its shapes, and its NumPy twin, against PyAV's conversion and OpenCV's resizing."""

import functools

import attrs
import av
import cv2
import numpy as np
import pyopencl as cl
import pytest

from headrace import Result, UsageError
from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures.preprocess import Preprocessor
from headrace.gpu.pictures.sampling import InputFormat
from headrace.stages.pictures.feed import Feed
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.preprocess import plan_row, sample
from headrace.stages.pictures.transform import fit_into
from headrace.stages.sources.worker.pixels import planes_of

WAYS = ["numpy", "in place", "staged"]
FLOAT = np.dtype(np.float32)
MAX_ROWS = 48


def make_feed(size, *, channels="rgb", last=False, dtype=FLOAT, fit="stretch", align="center", **levels):
    target = InputFormat(*size, 1 if channels == "grey" else 3, last, np.dtype(dtype))
    levels = {"pad": (114.0, 20.0, 200.0), "gain": (1.0,) * 3, "bias": (0.0,) * 3, **levels}
    return Feed("images", (), target, channels, fit, align, **levels)


@functools.cache
def preprocessor(target, staged):
    device = select_device(None)
    size = MAX_ROWS * target.width * target.height * target.channels * target.dtype.itemsize
    buffers = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size) for _ in range(2)]
    return Preprocessor(device, target, buffers, staged=staged), buffers


def preprocess(way, feed, rows):
    """The model's input for each (picture, rectangle), as (height, width, channels)."""
    target = feed.target
    jobs = [(picture.data, plan_row(feed, picture.layout, rectangle)[1]) for picture, rectangle in rows]
    if way == "numpy":
        batch = np.stack([sample(*job, target) for job in jobs])
    else:
        runner, buffers = preprocessor(target, way == "staged")
        sides = (target.height, target.width)
        shape = (*sides, target.channels) if target.channels_last else (target.channels, *sides)
        batch = np.empty((len(rows), *shape), target.dtype)
        event, _in_use = runner.enqueue(1, jobs)
        cl.enqueue_copy(runner.queue, batch, buffers[1], wait_for=[event])
    return batch if target.channels_last else batch.transpose(0, 2, 3, 1)


def picture_of(frame):
    planes = planes_of(frame, "", 1.0)
    data = np.zeros(planes.size, np.uint8)
    planes.copy_into(data.data)
    return Picture(data, planes.layout)


def smooth_frame(width, height, format, space=None, full_range=False):
    y, x = np.mgrid[:height, :width] / 100
    rgb = 128 + 100 * np.stack([np.sin(x + y), np.cos(1.2 * x - y), np.sin(y - x / 2 + 2)], -1)
    frame = av.VideoFrame.from_ndarray(rgb.astype(np.uint8), "rgb24")
    if space is None:
        return frame.reformat(format=format)
    return frame.reformat(format=format, dst_colorspace=space, dst_color_range=2 if full_range else 1)


def pyav_rgb(frame):
    """At even widths FFmpeg makes 8 bits of deep samples with tables that are up to 4 levels dark."""
    if frame.format.components[0].bits > 8 and not frame.format.is_rgb and frame.width % 2 == 0:
        return frame.to_ndarray(format="rgb48le") / 257
    return frame.to_ndarray(format="rgb24").astype(float)


def noise(random, width, height):
    return random.integers(0, 256, (height, width, 3), np.uint8)


def resized(rgb, size):
    return cv2.resize(np.ascontiguousarray(rgb, np.float32), size, interpolation=cv2.INTER_LINEAR)


FORMS = [
    *((format, None) for format in ["yuv420p", "yuvj420p", "nv12", "nv21", "yuv422p", "yuv444p", "yuv411p"]),
    *((format, None) for format in ["yuyv422", "gray", "gray12le", "rgb24", "bgra", "gbrp", "gbrp10le"]),
    *((format, None) for format in ["yuv420p10le", "yuv444p12le", "yuv422p16le", "p010le"]),
    *(("yuv420p", space, full) for space in ["ITU601", "ITU709", "BT2020"] for full in [False, True]),
    ("yuv420p10le", "BT2020", False),
    ("yuv444p10le", "ITU709", True),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [(322, 180), (321, 179)])
def test_every_pixel_format_matches_pyav(way, size):
    frames = [smooth_frame(*size, *form) for form in FORMS]
    batch = preprocess(way, make_feed((200, 150)), [(picture_of(frame), None) for frame in frames])
    for form, frame, actual in zip(FORMS, frames, batch, strict=True):
        assert np.abs(actual - resized(pyav_rgb(frame), (200, 150))).max().round(3) <= 3, form


@pytest.mark.parametrize("size", [(322, 180), (321, 179)])
def test_a_results_image_matches_pyav_in_every_pixel_format(size):
    for index, form in enumerate(FORMS):
        frame, turns, mirrored = smooth_frame(*size, *form), index % 4, bool(index & 4)
        picture = picture_of(frame)
        layout = attrs.evolve(picture.layout, quarter_turns=turns, mirrored=mirrored)
        expected = np.rot90(pyav_rgb(frame), turns)[:, :: -1 if mirrored else 1]
        image = Result(image=Picture(picture.data, layout)).image
        assert np.abs(image - expected).max() <= 3, form


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("tags", "rgb"),
    [
        ((2, 0), (212.7, 54.2, 21.2)),
        ((1, 1), (226.9, 67.5, 17.5)),
        ((1, 2), (213.39, 73.41, 29.49)),
        ((9, 1), (218.7, 58.1, 16.4)),
    ],
)
def test_a_colour_patch_follows_the_published_coefficients(way, tags, rgb):
    frame = av.VideoFrame.from_ndarray(np.full((3, 4, 4), [[[100]], [[90]], [[200]]], np.uint8), "yuv444p")
    frame.colorspace, frame.color_range = tags
    (actual,) = preprocess(way, make_feed((37, 21)), [(picture_of(frame), None)])
    np.testing.assert_array_equal(actual, np.broadcast_to(np.round(rgb), actual.shape))


@pytest.mark.parametrize("way", WAYS)
def test_saturated_pixels_are_clamped_before_they_are_resized(way):
    yuv = np.random.default_rng(5).choice(np.uint8([0, 60, 128, 200, 255]), (3, 240, 320))  # over 128 KiB
    y, u, v = (yuv - np.reshape([16, 128, 128], (3, 1, 1))) * 255 / np.reshape([219, 224, 224], (3, 1, 1))
    rgb = np.stack([y + 1.402 * v, y - 0.344136 * u - 0.714136 * v, y + 1.772 * u], -1).clip(0, 255).round()
    picture = picture_of(av.VideoFrame.from_ndarray(yuv, "yuv444p"))
    whole, crop = preprocess(way, make_feed((200, 150)), [(picture, None), (picture, (9, 20, 70, 55))])
    np.testing.assert_allclose(whole, resized(rgb, (200, 150)), atol=0.02)
    np.testing.assert_allclose(crop, resized(rgb[20:55, 9:70], (200, 150)), atol=0.02)


@pytest.mark.parametrize("way", WAYS)
def test_a_batch_of_any_sizes_turns_and_crops_matches_opencv(way):
    random = np.random.default_rng(1)
    rows, expected = [], []
    for index in range(MAX_ROWS):
        stored = noise(random, *random.integers(1, 90 if index > 8 else 3, 2))
        turns, mirrored = index % 4, bool(index & 4)
        upright = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]
        x1, x2 = sorted(random.choice(upright.shape[1] + 1, 2, replace=False).tolist())
        y1, y2 = sorted(random.choice(upright.shape[0] + 1, 2, replace=False).tolist())
        picture = Picture.from_rgb(stored)
        picture = Picture(picture.data, attrs.evolve(picture.layout, quarter_turns=turns, mirrored=mirrored))
        rows.append((picture, (x1, y1, x2, y2) if index & 8 else None))
        expected.append(resized(upright[y1:y2, x1:x2] if index & 8 else upright, (37, 21)))
    np.testing.assert_allclose(preprocess(way, make_feed((37, 21)), rows), expected, atol=0.02)


@pytest.mark.parametrize("way", WAYS)
def test_letterbox_and_crop_place_the_picture(way):
    rgb = noise(np.random.default_rng(2), 80, 30)
    rows = [(Picture.from_rgb(rgb), None)]
    for align, top in [("center", 12), ("top-left", 0)]:
        expected = np.full((40, 40, 3), (114, 20, 200), np.float32)
        expected[top : top + 15] = resized(rgb, (40, 15))
        (actual,) = preprocess(way, make_feed((40, 40), fit="letterbox", align=align), rows)
        np.testing.assert_allclose(actual, expected, atol=0.02)
    (actual,) = preprocess(way, make_feed((40, 40), fit="crop"), rows)
    np.testing.assert_allclose(actual, resized(rgb, (107, 40))[:, 33:73], atol=0.02)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("channels", "last", "dtype", "tolerance"),
    [("bgr", True, "uint8", 0.52), ("grey", False, "int8", 0.52), ("rgb", False, "float16", 0.15)],
)
def test_channel_orders_layouts_and_dtypes(way, channels, last, dtype, tolerance):
    rgb = noise(np.random.default_rng(3), 50, 41)
    gain, bias = (2.0, 1.0, 0.5), (-200.0, 3.0, 7.0)
    feed = make_feed((37, 21), channels=channels, last=last, dtype=dtype, gain=gain, bias=bias)
    (actual,) = preprocess(way, feed, [(Picture.from_rgb(rgb), None)])
    levels = resized(rgb, (37, 21))
    if channels == "grey":
        grey = cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2GRAY).round()
        expected = resized(grey, (37, 21))[..., None] * gain[0] + bias[0]
    else:
        expected = levels[..., :: -1 if channels == "bgr" else 1] * gain + bias
    if dtype != "float16":
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("way", WAYS[1:])
def test_the_kernel_equals_its_twin_on_noisy_subsampled_pictures(way):
    random = np.random.default_rng(4)
    rows = []
    for index in range(MAX_ROWS // 2):
        format = ["yuv420p", "nv12", "yuv420p10le"][index % 3]
        layout = picture_of(smooth_frame(*random.integers(1, 70, 2), format)).layout
        layout = attrs.evolve(layout, quarter_turns=index % 4, mirrored=bool(index & 4))
        # No byte to spare, so that a memory checker sees any read past the end.
        extent = plan_row(make_feed((37, 21)), layout, None)[1].extent
        data = random.integers(0, 256, extent, np.uint8)
        data[1::2] &= 3 if layout.bits == 10 else 255
        rows += [(Picture(data, layout), None), (Picture(data, layout), (-3.0, 0.2, 20.6, 9.0))]
    feed = make_feed((37, 21), fit="letterbox")
    np.testing.assert_allclose(preprocess(way, feed, rows), preprocess("numpy", feed, rows), atol=0.02)


def test_staging_grows_and_shares_large_batches_among_threads():
    random = np.random.default_rng(5)
    for side in (8, 900, 20):
        pictures = [noise(random, side, side) for _ in range(5)]
        batch = preprocess(
            "staged", make_feed((37, 21)), [(Picture.from_rgb(each), None) for each in pictures]
        )
        np.testing.assert_allclose(batch, [resized(each, (37, 21)) for each in pictures], atol=0.1)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_a_mark_in_the_input_maps_back_to_where_it_was_drawn(fit):
    random = np.random.default_rng(6)
    cases = [((3775, 1571), 1280)] + [(tuple(random.integers(300, 900, 2).tolist()), 416) for _ in range(6)]
    for (width, height), side in cases:
        x, y = width / 2 + random.uniform(-20, 20), height / 2 + random.uniform(-20, 20)
        across, down = (
            np.exp(-(((np.arange(n) + 0.5 - at) / 30) ** 2)) for n, at in [(width, x), (height, y)]
        )
        picture = Picture.from_rgb(
            np.outer(down, across * 255).round().astype(np.uint8)[..., None].repeat(3, 2)
        )
        feed = make_feed((side, side), fit=fit, pad=(0.0,) * 3)
        seen = preprocess("numpy", feed, [(picture, None)])[0, ..., 0]
        centre = [np.average(np.arange(side) + 0.5, weights=seen.sum(axis)) for axis in (0, 1)]
        transform = plan_row(feed, picture.layout, None)[0]
        np.testing.assert_allclose(transform.to_frame(centre), (x, y), atol=0.05)


@pytest.mark.parametrize("rectangle", [(100, 0, 120, 10), (5, 5, 5, 9), (0, 0, float("nan"), 4)])
def test_a_region_without_pixels_is_refused(rectangle):
    with pytest.raises(UsageError, match="no part of the 100x50 picture"):
        fit_into((100, 50), rectangle, (8, 8), "stretch", "center")
