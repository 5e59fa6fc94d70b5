"""Describe a decoded frame's planes as they are, or convert the frame where no layout can."""

import ctypes
import functools
import itertools
import math
import re
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
from av.video.plane import VideoPlane

from headrace.stages.pictures.layout import ColourSpace, Component, PictureLayout, check_size
from headrace.stages.sources.worker.gpu_memory import GpuPlanes

_PLANE_ALIGNMENT = 64
_FULL_RANGE = 2
_WIDEST_PIXEL = 8
# By FFmpeg's colour space tag. Untagged video (2) is BT.601 at any size, as it is to FFmpeg.
_MATRICES: dict[int, ColourSpace] = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
_SUBSAMPLING = {"444": (0, 0), "422": (1, 0), "420": (1, 1), "440": (0, 1)}


class _Format(NamedTuple):
    family: str  # "yuv", "rgb" or "grey"
    samples: tuple[tuple[int, int, int], ...]  # of each component: plane, offset, stride
    chroma_shift: tuple[int, int] = (0, 0)
    bits: int = 8


_INTERLEAVED = {
    "nv12": _Format("yuv", ((0, 0, 1), (1, 0, 2), (1, 1, 2)), (1, 1)),
    "nv21": _Format("yuv", ((0, 0, 1), (1, 1, 2), (1, 0, 2)), (1, 1)),
    "yuyv422": _Format("yuv", ((0, 0, 2), (0, 1, 4), (0, 3, 4)), (1, 0)),
    "uyvy422": _Format("yuv", ((0, 1, 2), (0, 0, 4), (0, 2, 4)), (1, 0)),
    # Its ten bits are the high ones of each word, so they read as 16-bit samples.
    "p010le": _Format("yuv", ((0, 0, 2), (1, 0, 4), (1, 2, 4)), (1, 1), 16),
}


class Planes(NamedTuple):
    """A frame's planes, and where each goes in one block of `size` bytes that `layout` describes."""

    layout: PictureLayout
    size: int
    offsets: Sequence[int]
    planes: Sequence[VideoPlane | bytes]

    def copy_into(self, block: memoryview) -> None:
        start = ctypes.addressof((ctypes.c_char * self.size).from_buffer(block))  # raises if it is too small
        for offset, plane in zip(self.offsets, self.planes, strict=False):
            source, size = (
                (plane, len(plane)) if isinstance(plane, bytes) else (plane.buffer_ptr, plane.buffer_size)
            )
            ctypes.memmove(start + offset, source, size)  # which lets other threads run meanwhile


def planes_of(frame: av.VideoFrame, codec: str, aspect: float) -> Planes:
    orientation = _orientation(_without_icc_profile(frame) if codec in ("png", "apng") else frame)
    name, planes = frame.format.name, frame.planes
    if not _is_describable(name, planes[0].line_size, frame.colorspace):
        # Converting a frame to its own format would hand back the same bottom-up rows.
        name = "bgr24" if name == "rgb24" else "rgb24"
        frame = frame.reformat(format=name, threads=1)
        planes = frame.planes
    layout, offsets = _layout(
        name,
        (frame.width, frame.height),
        tuple([plane.buffer_size for plane in planes]),
        tuple([plane.line_size for plane in planes]),
        (frame.colorspace, frame.color_range),
        (*orientation, aspect),
    )
    return Planes(layout, offsets[-1], offsets, planes)


def planes_on_gpu(frame: av.VideoFrame, gpu: int, aspect: float) -> GpuPlanes | None:
    """For a frame on the GPU that the kernel can read. FFmpeg keeps its planes in one allocation."""
    form, planes = frame.sw_format, frame.planes
    if form is None or not _is_describable(name := form.name, planes[0].line_size, frame.colorspace):
        return None
    starts = [plane.buffer_ptr for plane in planes]
    size = starts[-1] + planes[-1].buffer_size - starts[0]
    layout, offsets = _layout(
        name,
        (frame.width, frame.height),
        (*(end - start for start, end in itertools.pairwise(starts)), planes[-1].buffer_size),
        tuple([plane.line_size for plane in planes]),
        (frame.colorspace, frame.color_range),
        (*_orientation(frame), aspect),
    )
    is_as_described = starts == sorted(starts) and offsets[-2] == starts[-1] - starts[0]
    return GpuPlanes(layout, size, gpu, starts[0], frame) if is_as_described else None


def pixel_aspect(tag: Fraction | None) -> float:
    """Pixels count as square where the tag is missing or absurd."""
    return float(tag) if tag and 1 / _WIDEST_PIXEL <= float(tag) <= _WIDEST_PIXEL else 1.0


@functools.lru_cache(maxsize=256)
def _is_describable(name: str, row_stride: int, matrix: int) -> bool:
    form = _known_format(name)
    return form is not None and row_stride >= 0 and (form.family != "yuv" or matrix in _MATRICES)


@functools.cache
def _known_format(name: str) -> _Format | None:
    if re.fullmatch(r"(rgb|bgr)(24|a|0)|[a0](rgb|bgr)", name):
        order = name.removesuffix("24")
        return _Format("rgb", tuple((0, order.index(colour), len(order)) for colour in "rgb"))
    planar = re.fullmatch(r"(?:yuv[aj]?(44[04]|42[02])p|(gbra?p)|gray)(?:(9|1[0246])le)?", name)
    if planar is None:
        return _INTERLEAVED.get(name)
    subsampling, is_rgb, depth = planar.groups()
    family, planes = (
        ("yuv", (0, 1, 2)) if subsampling else ("rgb", (2, 0, 1)) if is_rgb else ("grey", (0, 0, 0))
    )
    samples = tuple((plane, 0, 2 if depth else 1) for plane in planes)
    return _Format(family, samples, _SUBSAMPLING[subsampling or "444"], int(depth or 8))


@functools.lru_cache(maxsize=256)
def _layout(
    name: str,
    size: tuple[int, int],
    plane_bytes: tuple[int, ...],
    row_strides: tuple[int, ...],
    colour_tags: tuple[int, int],
    geometry: tuple[int, bool, float],
) -> tuple[PictureLayout, tuple[int, ...]]:
    """With it, where each plane begins and the last one ends."""
    check_size(*size)
    offsets = (0, *itertools.accumulate(each + -each % _PLANE_ALIGNMENT for each in plane_bytes))
    form = _known_format(name)
    assert form is not None
    first, second, third = (
        Component(
            offsets[plane] + offset, row_strides[plane], stride, *(form.chroma_shift if index else (0, 0))
        )
        for index, (plane, offset, stride) in enumerate(form.samples)
    )
    matrix, colour_range = colour_tags
    space: ColourSpace = (
        _MATRICES[matrix] if form.family == "yuv" else "rgb" if form.family == "rgb" else "grey"
    )
    full_range = form.family != "yuv" or colour_range == _FULL_RANGE or name.startswith("yuvj")
    (width, height), components = size, (first, second, third)
    return PictureLayout(width, height, components, space, full_range, form.bits, *geometry), offsets


def _without_icc_profile(frame: av.VideoFrame) -> av.VideoFrame:
    """A PNG's profile has a name, and PyAV frees the metadata of side data twice once it is looked at."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)),
        graph.add("sidedata", mode="delete", type="ICC_PROFILE"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    return graph.vpull()


def _orientation(frame: av.VideoFrame) -> tuple[int, bool]:
    """Quarter turns and mirroring, from the matrix in which FFmpeg gives rotation tags and EXIF alike."""
    side_data = frame.side_data
    if not side_data or (matrix := side_data.get("DISPLAYMATRIX")) is None:  # a miss is slow
        return 0, False
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    mirrored = a * d < b * c
    return round(-math.atan2(b, -a if mirrored else a) / (math.pi / 2)) % 4, mirrored
