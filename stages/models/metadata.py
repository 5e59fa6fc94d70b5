"""What a model file says about itself."""

import ast
from collections.abc import Mapping
from typing import Any

from headrace.errors import ModelError
from headrace.stages.pictures.transform import Size


def stated_preset(metadata: Mapping[str, str]) -> str | None:
    """The preset that a model's own metadata asks for."""
    if "preset" in metadata:
        return metadata["preset"]
    return "yolo" if {"names", "stride"} <= metadata.keys() or {"names", "task"} <= metadata.keys() else None


def stated_labels(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    """The labels in a model's metadata: one on each line of `labels`, or Ultralytics' `names`."""
    if "labels" in metadata:
        return tuple(metadata["labels"].split("\n"))
    if "names" not in metadata:
        return None
    names = _literal(metadata["names"])
    try:
        if isinstance(names, dict | list) and names:
            return tuple(str(names[class_id]) for class_id in range(len(names)))
    except KeyError:
        pass
    raise ModelError("The class names in the model's metadata are damaged. Give labels, or export it again.")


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
