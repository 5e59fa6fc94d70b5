"""Which of a source's FFmpeg options nothing has a use for.

FFmpeg hands back the options that it did not use, but PyAV throws them away. So we ask FFmpeg's own tables.
"""

import ctypes
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import av

from headrace.system import native

_SEARCH_A_CLASS, _SEARCH_CHILDREN = 2, 1  # AV_OPT_SEARCH_FAKE_OBJ and AV_OPT_SEARCH_CHILDREN
_FOR_DECODING = 2  # AV_OPT_FLAG_DECODING_PARAM


class _InputFormat(ctypes.Structure):
    """The public start of AVInputFormat."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("long_name", ctypes.c_char_p),
        ("flags", ctypes.c_int),
        ("extensions", ctypes.c_char_p),
        ("codec_tag", ctypes.c_void_p),
        ("priv_class", ctypes.c_void_p),
    )


def unused_options(names: Iterable[str], track: av.VideoStream, *, is_file: bool) -> tuple[str, ...]:
    """A URL may lead through any protocol, so for one the options of them all count as used."""
    demuxer = _ffmpeg("av_find_input_format")(track.container.format.name.partition(",")[0].encode())
    tables = [
        _ffmpeg("avformat_get_class")(),
        demuxer.contents.priv_class if demuxer else None,
        *map(_ffmpeg("avio_protocol_get_class"), [b"file"] if is_file else _protocols()),
    ]

    def is_in(table: int | None, name: str, flags: int = 0, search: int = 0) -> bool:
        owner = ctypes.byref(ctypes.c_void_p(table))
        find = _ffmpeg("av_opt_find")
        return bool(table and find(owner, name.encode(), None, flags, _SEARCH_A_CLASS | search))

    return tuple(
        name
        for name in names
        if not any(is_in(table, name) for table in tables)
        and not is_in(_ffmpeg("avcodec_get_class")(), name, _FOR_DECODING, _SEARCH_CHILDREN)
        and name != "rw_timeout"  # of the wrapper around every protocol, whose table is private
    )


def _protocols() -> Iterator[bytes]:
    place = ctypes.c_void_p()
    while name := _ffmpeg("avio_enum_protocols")(ctypes.byref(place), 0):
        yield name


@functools.cache
def _ffmpeg(name: str) -> Any:
    """Through one of PyAV's modules, so that it is the very FFmpeg that PyAV uses."""
    function: Any = ctypes.CDLL(native.library_with(name, av.format.__file__))[name]
    results = {"av_find_input_format": ctypes.POINTER(_InputFormat), "avio_enum_protocols": ctypes.c_char_p}
    function.restype = results.get(name, ctypes.c_void_p)
    return function
