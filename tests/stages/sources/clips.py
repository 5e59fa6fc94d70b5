"""Clips whose every frame can be told from what a model saw of it, and the models that tell."""

import itertools
from fractions import Fraction

import attrs
import av
import numpy as np
from onnx import helper

import headrace
from tests.stages.models.networks import REFERENCE, onnx_model

SIZE = (64, 48)
_BITS = 8
_QUICK = {
    "libx264": {"preset": "superfast", "crf": "12"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12"},
}


def numbered(number, size=SIZE):
    """Black and white bars that spell the number, modulo 256."""
    width, height = size
    bars = (number >> (np.arange(width) * _BITS // width) & 1) * 255
    return np.broadcast_to(bars[None, :, None], (height, width, 3)).astype(np.uint8)


def smooth(size=SIZE):
    """Gradients that look different after any turn or flip."""
    y, x = np.mgrid[0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
    return np.stack([150 + 50 * x, 60 + 40 * y, 110 - 20 * x - 25 * y], axis=-1).astype(np.uint8)


def echo(shape):
    """Its output `seen` is its input. An Identity would fold away, and leave a device nothing to do."""
    return onnx_model([helper.make_node("Relu", ["images"], ["seen"])], shape, ["seen"])


def _read_number(outputs, context):
    return int((outputs["seen"][0, 1, 0] > 0.5) @ (1 << np.arange(_BITS)))


def number_reader():
    """A model whose `result.value` is the number that `numbered` drew."""
    return headrace.load(echo([1, 3, 1, _BITS]), head=_read_number)


def mirror(size=SIZE):
    """A model whose `result.value` is the picture that it was fed, in levels from 0 to 255."""
    network = echo([1, 3, size[1], size[0]])
    return headrace.load(network, head=lambda outputs, _: outputs["seen"][0].transpose(1, 2, 0) * 255)


def write(
    path,
    pictures,
    *,
    codec="libx264",
    pix_fmt="yuv420p",
    rate=25,
    ticks=None,
    options=None,
    container=None,
    container_options=None,
    tags=None,
    prepare=lambda track: None,
):
    """`ticks` are times in units of 1 / rate. `tags` are FFmpeg's numbers for the colour space and range."""
    with av.open(f"file:{path}", "w", format=container, options=container_options) as output:
        track = output.add_stream(codec, rate=rate, options={**_QUICK.get(codec, {}), **(options or {})})
        encoder = track.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pix_fmt, 1
        if tags:
            encoder.colorspace, encoder.color_range = tags
        prepare(track)
        for picture, tick in zip(pictures, ticks or itertools.count(), strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24").reformat(
                format=pix_fmt
            )
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            if tags:
                frame.colorspace, frame.color_range = tags
            output.mux(track.encode(frame))
        output.mux(track.encode())
    return path


def counting(path, count, first=0, size=SIZE, **settings):
    return write(path, [numbered(number, size) for number in range(first, first + count)], **settings)


class Run:
    """All that came of some sources: each stream's results, and its statistics at its end."""

    def __init__(self, model, sources, **settings):
        self.ends, self.results = {}, {}

        def on_stream_end(stream):
            self.ends[stream.name] = stream

        with headrace.stream(model, sources, on_stream_end=on_stream_end, **REFERENCE | settings) as results:
            self.in_order = list(results)
        for name in self.ends:
            self.results[name] = [result for result in self.in_order if result.stream == name]

    def field(self, name, field):
        return [getattr(result, field) for result in self.results[name]]

    def timeless(self, name):
        """Without the clock's time, in which two runs differ."""
        return [attrs.evolve(result, timestamp=None) for result in self.results[name]]

    def numbers(self, name):
        return self.field(name, "value")
