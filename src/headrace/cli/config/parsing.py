"""From a config file's bytes to plain data, with advice for the usual slips in TOML."""

import re
import tomllib
from typing import Any

from headrace.cli.config.places import Place
from headrace.errors import UsageError

VERSION = 1
_MOST_BYTES = 2**24
# By what the line holds. The line itself is never shown, as it may have a password.
_ADVICE = {
    r"[“”„‘’]": "Write straight quotes.",  # noqa: RUF001
    r'"[^"]*\\': "Write / or \\\\ for a backslash.",
    r"=\s*(?:True|False|TRUE|FALSE|yes|no|on|off)\b": "Write true or false.",
    r"=\s*-?\d+,\d+\s*(?:#|$)": "Write a number with a point, and a list in [brackets].",
    r"=\s*\{[^}]*$": "Keep a { table } on one line, or give it a [heading].",
    r"^\s*```": "Take out the lines with ```.",
    r"^\s*[\w-]+\s*:": "Write key = value.",
    r"^\s*[\w-]+\s*=\s*(?!true|false)[A-Za-z/~$.]": "Put text in quotes.",
    r"^\s*\[\[.*\.zones\]\]": "Give that source a [heading] of its own, and no `zones = [...]` as well.",
}


def parsed(place: Place) -> dict[str, Any]:
    """Without its `version`."""
    text = _text(place)
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise place.error(f"it is not valid TOML: {error}. {_advice(text, str(error))}".rstrip()) from None
    version = data.pop("version", None)
    if type(version) is int and version > VERSION:
        raise place.error(f"it has version {version}, and this Headrace reads {VERSION}. Upgrade Headrace.")
    if type(version) is not int or version != VERSION:
        raise place.error(f"its first setting must be `version = {VERSION}`.")
    return data


def _text(place: Place) -> str:
    try:
        with place.file.open("rb") as file:
            if len(content := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise place.error(f"it is over {_MOST_BYTES // 2**20} MB, too large for a config file.")
        return content.decode("utf-8-sig") + "\n"  # so that an error in the last line has its number
    except OSError as error:
        raise UsageError(f"Cannot read {place}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise place.error("it is not UTF-8 text. Save it as UTF-8.") from None


def _advice(text: str, error: str) -> str:
    if not (found := re.search(r"at line (\d+)", error)):
        return ""
    line = text.split("\n")[int(found[1]) - 1].removesuffix("\r")
    if "\r" in line:
        return "Save it with Unix or Windows line endings."
    if unseen := [each for each in line if not each.isprintable() and each != "\t"]:
        return f"Retype the line: it holds U+{ord(unseen[0]):04X}, which editors do not show."
    return next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, line)), "")
