"""Presets: how the well-known families of models are fed and read."""

from collections.abc import Callable, Mapping

import attrs

from headrace.errors import HeadraceError, ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.stages.models.classes import Classes
from headrace.stages.models.heads.classifier import classifier_head
from headrace.stages.models.heads.custom import raw_head
from headrace.stages.models.heads.detr import detr_head
from headrace.stages.models.heads.head import Head, MisfitError, Reading
from headrace.stages.models.heads.segment import segment_head
from headrace.stages.models.heads.ssd import ssd_head
from headrace.stages.models.heads.yolo import yolo_head
from headrace.stages.models.heads.yolox import yolox_head
from headrace.stages.pictures.feed import Channels, Levels
from headrace.stages.pictures.transform import Align, Fit, Size

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@attrs.frozen
class Preset:
    """`size` serves only models that leave theirs open. `mean` and `std` are in the order of `channels`."""

    name: str
    make_head: Callable[[Graph, Reading], Head]
    size: Size | None = None
    channels: Channels = "rgb"
    mean: Levels = (0.0,) * 3
    std: Levels = (255.0,) * 3
    fit: Fit = "stretch"
    align: Align = "center"
    pad: Levels = (0.0,) * 3


PRESETS = {
    preset.name: preset
    for preset in [
        Preset("imagenet", classifier_head, (224, 224), mean=_IMAGENET_MEAN, std=_IMAGENET_STD, fit="crop"),
        Preset("yolo", yolo_head, (640, 640), fit="letterbox", pad=(114.0,) * 3),
        Preset(
            "yolox",
            yolox_head,
            (640, 640),
            "bgr",
            std=(1.0,) * 3,
            fit="letterbox",
            align="top-left",
            pad=(114.0,) * 3,
        ),
        Preset("ssd", ssd_head, (300, 300), mean=(127.5,) * 3, std=(127.5,) * 3),
        Preset("detr", detr_head, (800, 800), mean=_IMAGENET_MEAN, std=_IMAGENET_STD),
        Preset("segment", segment_head, (512, 512), mean=_IMAGENET_MEAN, std=_IMAGENET_STD),
        Preset("raw", raw_head),
    ]
}


def find_preset(name: str, metadata: Mapping[str, str]) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise UsageError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    if name == "yolo" and metadata.get("task") == "classify":
        return attrs.evolve(PRESETS[name], size=(224, 224), fit="crop")
    return PRESETS[name]


def make_head(preset: Preset, network: Graph, reading: Reading) -> Head:
    try:
        return preset.make_head(network, reading)
    except MisfitError as misfit:
        raise ModelError(
            f"The preset {preset.name!r} does not fit this model: it reads {misfit}. "
            + advice(network, reading.input_size)
        ) from None


def advice(network: Graph, input_size: Size) -> str:
    """Names a model's outputs and the presets that could read them."""
    outputs = ", ".join(f"{name!r} {list(tensor.shape)}" for name, tensor in network.outputs.items())
    fitting = [repr(name) for name in PRESETS if name != "raw" and _fits(PRESETS[name], network, input_size)]
    suggestion = (
        f"which fit the preset {' or '.join(fitting)}. Otherwise use"
        if fitting
        else "which fit no preset. Use"
    )
    return f"The model's outputs are {outputs}, {suggestion} 'raw' for the tensors, or your own head=."


def _fits(preset: Preset, network: Graph, input_size: Size) -> bool:
    try:
        preset.make_head(network, Reading(input_size, Classes()))
    except HeadraceError:
        return False
    return True
