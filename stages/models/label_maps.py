"""Finds the class names in JSON, YAML and TensorFlow's label maps."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.errors import UsageError

MAX_CLASS_ID = 2**20
MAX_YAML_CHARACTERS = 2**20  # PyYAML takes seconds for each of these

# Ultralytics, Transformers, PaddleDetection and COCO, then what people write themselves.
_KEYS = ("names", "id2label", "label_list", "categories", "labels", "classes", "class_names")
_FORMS = f"a list of names or a map from class id to name, alone or under one of the keys {', '.join(_KEYS)}"
_PBTXT_ITEM = re.compile(r"\bitem\s*:?\s*\{")
_PBTXT_FIELD = re.compile(r"""\b(id|name|display_name)\s*:\s*(?:"([^"\n]*)"|'([^'\n]*)'|([0-9]+))""")
_PBTXT_INNER = re.compile(r"\{[^{}]*\}|^\s*#.*", re.MULTILINE)  # keypoints have ids of their own


def stored_names(path: Path, text: str) -> dict[int, str] | None:
    """The names by id in a structured file. None for one that holds plain lines."""
    suffix, text = path.suffix.lower(), text.strip()
    if suffix == ".pbtxt" or _PBTXT_ITEM.match(text):
        return names_by_id(path, [_pbtxt_fields(item) for item in _PBTXT_ITEM.split(text)[1:]])
    if suffix in (".json", ".yaml", ".yml"):
        return names_by_id(path, _parsed(path, text))
    if text[0] + text[-1] not in ("[]", "{}"):
        return None
    try:
        document = _parsed(path, text)
    except UsageError:  # lines such as "[blank]" and "[space]"
        return None
    return names_by_id(path, document)


def names_by_id(source: object, document: Any) -> dict[int, str]:
    if isinstance(document, Mapping):
        document = next(
            (document[key] for key in _KEYS if isinstance(document.get(key), list | dict)), document
        )
    pairs = _pairs(document)
    if not pairs or not all(_is_id(number) and isinstance(name, str) and name for number, name in pairs):
        raise UsageError(f"Cannot find class names in {source}. Give {_FORMS}.")
    names: dict[int, str] = {}
    for number, name in ((number, name.strip() or name) for number, name in pairs):
        if names.setdefault(int(number), name) != name:
            raise UsageError(
                f"{source} names class {number} both {names[int(number)]!r} and {name!r}. Keep one of them."
            )
    return names


def _pairs(document: Any) -> list[tuple[Any, Any]]:
    match document:
        case [{"id": _}, *_] if all(isinstance(each, dict) for each in document):
            return [(each.get("id"), each.get("display_name") or each.get("name")) for each in document]
        case list():
            return list(enumerate(document))
        case Mapping() if all(map(_is_id, document)):
            # Keras lists a WordNet id before each name.
            return [
                (key, name[-1] if isinstance(name, list) and name else name) for key, name in document.items()
            ]
        case Mapping():
            return [(number, name) for name, number in document.items()]
    return []


def _is_id(value: object) -> bool:
    text = "" if isinstance(value, list | dict) else str(value)
    return bool(re.fullmatch(r"[0-9]{1,7}", text)) and int(text) <= MAX_CLASS_ID


def _parsed(path: Path, text: str) -> Any:
    """Every scalar stays text, so that classes may be called 7, no or null."""
    import yaml  # most programs never need it

    is_json = path.suffix.lower() == ".json"
    if not is_json and len(text) > MAX_YAML_CHARACTERS:
        raise UsageError(
            f"{path} has over {MAX_YAML_CHARACTERS} characters. Give the names as JSON or as lines."
        )
    try:
        # YAML also reads a list or a dict as Python prints it.
        return (
            json.loads(text, parse_int=str, parse_float=str) if is_json else yaml.load(text, yaml.BaseLoader)
        )
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(
            f"{path} is not valid {'JSON' if is_json else 'YAML'}: {cause}. Correct it."
        ) from None


def _pbtxt_fields(item: str) -> dict[str, str]:
    return {name: "".join(values) for name, *values in _PBTXT_FIELD.findall(_PBTXT_INNER.sub("", item))}
