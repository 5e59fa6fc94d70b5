"""What a model file says about itself."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.stages.pictures.transform import Size

_DAMAGED_NAMES = "The class names in the model's metadata are damaged. Give labels, or export it again."


def stated_preset(metadata: Mapping[str, str]) -> str | None:
    """The preset that a model's own metadata asks for."""
    if "preset" in metadata:
        return metadata["preset"]
    return "yolo" if {"names", "stride"} <= metadata.keys() or {"names", "task"} <= metadata.keys() else None


def stated_labels(network: Graph) -> tuple[str, ...] | None:
    """The labels in a model's metadata: one on each line of `labels`, Ultralytics' `names`, or RF-DETR's."""
    metadata = network.metadata
    if "labels" in metadata:
        return tuple(metadata["labels"].split("\n"))
    if "rfdetr_inference" in metadata and "labels" in network.outputs:
        return _rfdetr_labels(metadata["rfdetr_inference"], network.outputs["labels"].shape[-1])
    if "names" not in metadata:
        return None
    names = _literal(metadata["names"])
    if isinstance(names, dict):  # its keys are text where it went through JSON
        names = {str(key): name for key, name in names.items()}
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if isinstance(names, list) and names and None not in names:
        return tuple(map(str, names))
    raise ModelError(_DAMAGED_NAMES)


def _rfdetr_labels(text: str, count: int) -> tuple[str, ...]:
    """It has more logits than classes, and the spare ones are named by their ids."""
    try:
        names = json.loads(text)["class_id_to_name"]
        return tuple(str(names.get(str(class_id), class_id)) for class_id in range(count))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError(_DAMAGED_NAMES) from None


def stated_suppression(metadata: Mapping[str, str]) -> dict[str, float]:
    """The settings of the suppression that the importer cut off. Empty if it did not."""
    settings = {
        key.removeprefix("suppression/"): _literal(text)
        for key, text in metadata.items()
        if key.startswith("suppression/")
    }
    return {name: value for name, value in settings.items() if isinstance(value, int | float)}


def stated_class_count(metadata: Mapping[str, str]) -> int | None:
    """For a model that gives class ids, so that the shape of its outputs does not tell."""
    match _literal(metadata.get("class_count") or metadata.get("names", "None")):
        case int(count):
            return count
        case dict() | list() as names:
            return len(names)
    return None


def stated_size(metadata: Mapping[str, str]) -> Size | None:
    """The size that Ultralytics exported a model for."""
    match _literal(metadata.get("imgsz", "None")):
        case [int(height), int(width)]:
            return width, height
    return None


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
