"""Options that several commands share. Each group reaches the command as one dict."""

import functools
import logging
import typing
from collections.abc import Callable, Mapping
from typing import Any

import click

from headrace.cli.job import Format

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


def _numbers(text: str) -> tuple[float, ...] | float:
    try:
        numbers = tuple(map(float, _words(text)))
    except ValueError:
        raise ValueError(f"{text!r} is not one number, or three with commas between them.") from None
    return numbers[0] if len(numbers) == 1 else numbers


def _size(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.lower().split("x")))
    except ValueError:
        raise ValueError(f"{text!r} is not a size. Write 640 or 640x384.") from None


def _blurred(text: str) -> tuple[str, ...] | bool:
    if not _words(text):
        raise ValueError("name some classes, or all.")
    return text == "all" or _words(text)


def _tiles(text: str) -> tuple[int, int]:
    try:
        columns, rows = map(int, text.lower().split("x"))
    except ValueError:
        raise ValueError(f"{text!r} is not columns and rows. Write them as 3x2.") from None
    return columns, rows


def _devices(text: str) -> tuple[str, ...] | str:
    """Some devices' names have commas, so only indices make a list."""
    return _words(text) if "," in text and all(map(str.isdecimal, _words(text))) else text


def _group(parameter: str, options: Mapping[str, Mapping[str, Any]]) -> Decorator:
    """The command gets the options that were given, by their Python names, as its argument `parameter`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def gather(*arguments: Any, **values: Any) -> Any:
            given = {name: value for name in options if (value := values.pop(name)) is not None}
            return command(*arguments, **values, **{parameter: given})

        decorated: Callable[..., Any] = gather
        for name, settings in reversed(list(options.items())):
            decorated = click.option(f"--{name.replace('_', '-')}", **settings)(decorated)
        return decorated

    return decorate


def _option(metavar: str, type: Any, help: str) -> dict[str, Any]:
    return {"metavar": metavar, "type": type, "help": help}


def _flag(help: str) -> dict[str, Any]:
    return {"is_flag": True, "default": None, "help": help}


# Arguments for `headrace.load`.
model_options = _group(
    "model_settings",
    {
        "preset": _option(
            "NAME",
            str,
            "How to feed and read the model: imagenet, vit, yolo, yolox, ssd, detr, rtdetr, rfdetr, paddle, "
            "segment, embedding or raw.",
        ),
        "labels": _option("FILE", str, "Class names: one on each line, or as JSON or YAML."),
        "score": _option("S", float, "The lowest score to report."),
        "iou": _option("IOU", float, "Of two boxes of one class that overlap by more, keep the better."),
        "max_detections": _option("N", int, "The most boxes, or classes, to report for a frame."),
        "classes": _option("A,B", _words, "Report only these classes, by name or id."),
        "size": _option("WxH", _size, "The input's size, for a model that leaves it open."),
        "channels": _option("ORDER", str, "rgb, bgr or grey."),
        "mean": _option("M[,M,M]", _numbers, "Subtracted from pixels, which run from 0 to 255."),
        "std": _option("S[,S,S]", _numbers, "Divides pixels, after --mean."),
        "fit": _option("FIT", str, "stretch, letterbox or crop."),
        "align": _option("WHERE", str, "center or top-left."),
        "pad": _option("P[,P,P]", _numbers, "The letterbox's level, from 0 to 255."),
        "outputs": _option("A,B", _words, "Report these tensors, inner ones included, unread."),
    },
)

# Arguments for `headrace.stream`, `headrace.Engine` and ExecutionSettings.
execution_options = _group(
    "execution_settings",
    {
        "backends": _option("A,B", _words, "Backends in order of preference.  [default: opencl]"),
        "device": _option(
            "D",
            _devices,
            "An index or a name from `headrace devices`. To run streams, also a list of indices, or all.  "
            "[default: the best]",
        ),
        "precision": _option("P", str, "fp32, fp16, or auto: fp16 on a GPU.  [default: auto]"),
        "batch": _option("N", int, "The most frames to run at once."),
        "stages": _option("N", int, "How many subgraphs to cut the model into.  [default: 1, or 2 on a GPU]"),
    },
)


# The second model of `run`, and the arguments of `headrace.Crops`.
cascade_options = _group(
    "cascade_settings",
    {
        "then": _option("MODEL", str, "Run this model on each box that the first one finds."),
        "then_preset": _option("NAME", str, "Its preset."),
        "then_labels": _option("FILE", str, "Its class names."),
        "then_size": _option("WxH", _size, "Its input's size, if it leaves that open."),
        "then_classes": _option("A,B", _words, "Give it only boxes of these classes."),
        "then_margin": _option("SHARE", float, "Widen each box by this share of its size first."),
        "then_min_size": _option("PIXELS", float, "Give it only boxes of at least this width and height."),
        "then_refresh": _option("SECONDS", float, "With --track, reuse a track's answer for so long."),
    },
)

# Settings of each `headrace.Source`.
source_options = _group(
    "source_settings",
    {
        "fps": _option("N", float, "Sample at most N frames for each second of video."),
        "start": _option("SECONDS", float, "Begin so far into each recording."),
        "end": _option("SECONDS", float, "Stop so far into each recording."),
        "absolute_frames": _flag("Number frames from the file's first, and not from --start."),
        "loop": _flag("Play files again and again."),
        "motion": _flag("Run the model only when the picture has changed."),
        "tiles": _option(
            "CxR", _tiles, "Also run it on so many columns and rows of tiles, for small objects."
        ),
        "hwaccel": _option("TYPE", str, "Decode on this hardware, such as cuda; auto adds it to the cores."),
    },
)

# What `run` writes.
output_options = _group(
    "output_settings",
    {
        "format": {
            "type": click.Choice(typing.get_args(Format)),
            "help": "A line for each frame or each event, MOTChallenge files, or COCO.  [default: jsonl]",
        },
        "resume": _flag("Keep what -o holds, and read only the recordings that are not complete in it."),
        "video": _option("DIR", str, "Write an annotated video of each stream here."),
        "blur": _option("A,B", _blurred, "In those videos, hide the objects of these classes, or all."),
        "no_boxes": _flag("Draw nothing on those videos."),
    },
)

# The servers of `run`.
watching_options = _group(
    "watching_settings",
    {
        "preview": _flag("Serve a page with the annotated streams."),
        "preview_port": _option("PORT", int, "Serve the page on this port.  [default: 8080]"),
        "metrics_port": _option("PORT", int, "Serve Prometheus metrics on this port."),
        "host": _option("ADDRESS", str, "Where both listen, without a password.  [default: 127.0.0.1]"),
    },
)

# Arguments for `headrace.open_cluster`.
cluster_options = _group(
    "cluster_settings",
    {
        "ray": _option("ADDRESS", str, "Run on this Ray cluster: HOST:PORT, auto, or local to embed one."),
        "workers": _option("N", int, "Pipelines on the cluster.  [default: one for each GPU, or node]"),
    },
)


def as_source(text: str) -> str | int:
    """A SOURCE argument. A bare number is a camera."""
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 3 else text


def announce_device(execution_settings: Mapping[str, Any]) -> None:
    """Choose the device before anything slow, so that it fails early or is named in the first log line."""
    backends = execution_settings.get("backends", ("opencl",))
    if "opencl" in backends:
        from headrace.gpu.driver.devices import select_devices

        wanted = execution_settings.get("device", "auto")
        select_devices(wanted if wanted == "all" or isinstance(wanted, tuple | list) else [wanted])
    else:
        logging.getLogger(__name__).info("device name=host backends=%s", ",".join(backends))
