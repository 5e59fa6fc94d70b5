"""Pretrained models by name, built from their published weights."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

import attrs

from headrace.errors import ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.zoo import detr, dfine, resnet, vit
from headrace.zoo.hub import download

__all__ = ["NAMES", "build", "download"]


@attrs.frozen
class _Recipe:
    network: Callable[[Path, int, int], Graph]  # from the weights, the height and the width
    weights_repository: str
    labels_repository: str | None
    preset: str
    size: tuple[int, int]


def _resnet(depth: int) -> _Recipe:
    network = functools.partial(resnet.classifier, depth=depth)
    return _Recipe(network, f"timm/resnet{depth}.a1_in1k", "microsoft/resnet-50", "imagenet", (224, 224))


_DETR, _DFINE, _VIT = (
    "facebook/detr-resnet-50",
    "ustc-community/dfine-nano-coco",
    "google/vit-base-patch16-224",
)
_RECIPES = {
    "resnet18": _resnet(18),
    "resnet50": _resnet(50),
    "detr-resnet-50": _Recipe(detr.detector, _DETR, _DETR, "detr", (800, 608)),
    "dfine-nano": _Recipe(dfine.detector, _DFINE, _DFINE, "rtdetr", (640, 640)),
    "vit-base": _Recipe(vit.classifier, _VIT, _VIT, "vit", (224, 224)),
    "dinov2-small": _Recipe(vit.dinov2, "facebook/dinov2-small", None, "embedding", (224, 224)),
}
NAMES = tuple(_RECIPES)


def build(name: str, size: tuple[int, int] | None = None) -> Graph:
    """The model of that name, for pictures of `size` (width, height). The first call downloads it.

    Its metadata names its preset and lists any labels.
    """
    if name not in _RECIPES:
        raise UsageError(f"The zoo has no model {name!r}. Choose one of {', '.join(NAMES)}.")
    recipe = _RECIPES[name]
    width, height = size or recipe.size
    weights = download(f"hf://{recipe.weights_repository}/model.safetensors")
    metadata = {"preset": recipe.preset}
    if recipe.labels_repository is not None:
        metadata["labels"] = "\n".join(_read_labels(download(f"hf://{recipe.labels_repository}/config.json")))
    return attrs.evolve(recipe.network(weights, height, width), metadata=metadata)


def _read_labels(config: Path) -> tuple[str, ...]:
    """The first of each class's names, such as "tabby" for "tabby, tabby cat"."""
    try:
        names = json.loads(config.read_bytes())["id2label"]
        return tuple(names[str(index)].partition(",")[0] for index in range(len(names)))
    except (OSError, ValueError, KeyError) as error:
        raise ModelError(
            f"Cannot read labels from {config}: {error!r}. Delete it to download it again."
        ) from None
