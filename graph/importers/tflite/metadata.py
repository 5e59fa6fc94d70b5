"""Reads the zip archive that Ultralytics appends to a TFLite file."""

import ast
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headrace.errors import ModelError

MAX_METADATA_BYTES = 2**22

_PARSERS: dict[str, Callable[[str], Any]] = {
    "metadata.json": json.loads,
    "temp_meta.txt": ast.literal_eval,  # in older exports
}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def appended_metadata(path: Path) -> dict[str, str]:
    """Its entries as text, just as an ONNX export has them."""
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGE:
        return {}
    with archive:
        name = next((name for name in _PARSERS if name in archive.namelist()), None)
        if name is None:
            return {}
        try:
            with archive.open(name) as file:
                entries = dict(_PARSERS[name](file.read(MAX_METADATA_BYTES).decode()))
        except (*_DAMAGE, MemoryError):
            raise ModelError(
                f"The {name} inside {str(path)!r} is damaged, or over {MAX_METADATA_BYTES} bytes. "
                "Download or export the model again."
            ) from None
    # Another tool's file of that name may mean anything.
    return {str(key): str(value) for key, value in entries.items()} if "names" in entries else {}
