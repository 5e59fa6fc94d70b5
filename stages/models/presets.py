"""Presets: how the well-known families of models are fed and read."""

from collections.abc import Callable

import attrs

from headrace.errors import HeadraceError, ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.stages.models.classes import Classes
from headrace.stages.models.families import detr_family, recognised_preset, starts_with_patches
from headrace.stages.models.heads.classifier import classifier_head
from headrace.stages.models.heads.custom import raw_head
from headrace.stages.models.heads.detr import detr_head, sigmoid_head
from headrace.stages.models.heads.head import Head, MisfitError, Reading
from headrace.stages.models.heads.paddle import paddle_head
from headrace.stages.models.heads.segment import segment_head
from headrace.stages.models.heads.ssd import ssd_head
from headrace.stages.models.heads.yolo import yolo_head
from headrace.stages.models.heads.yolo_rtdetr import is_rtdetr
from headrace.stages.models.heads.yolox import yolox_head
from headrace.stages.pictures.feed import Channels, Levels
from headrace.stages.pictures.transform import Align, Fit, Size

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_PADDLE_DOUBT = (
    "A Paddle export does not say how to normalise, so x / 255 is assumed, as for PP-YOLOE+. Confirm that "
    "with std=255, or give the mean and std of NormalizeImage in its infer_cfg.yml, times 255."
)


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
    doubt: str = ""  # why `mean` and `std` may be wrong for this model


PRESETS = {
    preset.name: preset
    for preset in [
        Preset("imagenet", classifier_head, (224, 224), mean=_IMAGENET_MEAN, std=_IMAGENET_STD, fit="crop"),
        Preset("vit", classifier_head, (224, 224), mean=(127.5,) * 3, std=(127.5,) * 3),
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
        Preset("rtdetr", sigmoid_head, (640, 640)),
        Preset("rfdetr", sigmoid_head, (640, 640), mean=_IMAGENET_MEAN, std=_IMAGENET_STD),
        Preset("paddle", paddle_head, (640, 640)),
        Preset("segment", segment_head, (512, 512), mean=_IMAGENET_MEAN, std=_IMAGENET_STD),
        Preset("embedding", raw_head, (224, 224), mean=_IMAGENET_MEAN, std=_IMAGENET_STD, fit="crop"),
        Preset("raw", raw_head),
    ]
}


def find_preset(name: str) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise UsageError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    return PRESETS[name]


def variant_of(preset: Preset, network: Graph) -> Preset:
    """The preset as this member of its family needs it."""
    match preset.name:
        case "yolo" if network.metadata.get("task") == "classify":
            return attrs.evolve(preset, size=(224, 224), fit="crop")
        case "yolo" if is_rtdetr(network):
            return attrs.evolve(preset, fit="stretch")
        case "detr" if (family := detr_family(network)) != "detr":
            return variant_of(PRESETS[family], network)
        case "rtdetr" if starts_with_patches(network):  # DEIMv2's larger models, which are built on DINOv3
            return attrs.evolve(preset, mean=_IMAGENET_MEAN, std=_IMAGENET_STD)
        case "paddle" if any(output.rank == 3 for output in network.outputs.values()):
            return attrs.evolve(preset, doubt=_PADDLE_DOUBT)
    return preset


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
    # Of the presets that read the same shapes, only the likeliest is named.
    unlikely = {"raw", "embedding", "vit", "detr", "rtdetr", "rfdetr"} - {
        recognised_preset(network) or detr_family(network)
    }
    fitting = [
        repr(name) for name in PRESETS if name not in unlikely and _fits(PRESETS[name], network, input_size)
    ]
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
