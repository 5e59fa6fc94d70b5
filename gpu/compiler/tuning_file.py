"""Stores the kernel variants that `headrace tune` found fastest, in one file for each device and driver."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from headrace.errors import UsageError
from headrace.gpu.driver.devices import Device
from headrace.log import get_logger

VERSION = 1
FOLDER_VARIABLE = "HEADRACE_TUNING_DIR"

_log = get_logger(__name__)


def tuning_path(device: Device) -> Path:
    folder = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_data_path("headrace") / "tuning"
    digest = hashlib.sha256(f"{device.name}\n{device.driver}".encode()).hexdigest()
    return Path(folder, f"{digest[:16]}.json")


def read_choices(device: Device) -> dict[str, str]:
    """Each tuned layer's variant. A file that cannot be used is reported and ignored."""
    path = tuning_path(device)
    try:
        return _parse(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        _log.warning("tuning file ignored", path=str(path), reason=str(error), remedy="run headrace tune")
        return {}


def _parse(data: bytes) -> dict[str, str]:
    match json.loads(data):
        case {"version": int(version)} if version != VERSION:
            raise ValueError(f"its version is {version}, and this release reads version {VERSION}")
        case {"version": int(), "choices": dict(choices)} if all(
            isinstance(v, str) for v in choices.values()
        ):
            return choices
    raise ValueError("it is not a tuning file")


def add_choices(device: Device, choices: Mapping[str, str]) -> Path:
    """Merge into the device's file, atomically. A file that cannot be used is kept beside it."""
    path = tuning_path(device)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = read_choices(device)
        if path.exists() and not earlier:
            path.replace(path.with_suffix(".ignored"))
        content = {"version": VERSION, "device": device.name, "driver": device.driver}
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_text(json.dumps({**content, "choices": {**earlier, **choices}}, indent=1), "utf-8")
            draft.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot write {str(path)!r}: {error.strerror}. Set {FOLDER_VARIABLE} to another folder."
        ) from None
    return path
