"""What a release published and wrote, in the files beside this one, still holds. Never edit those files."""

import ast
import json
import re
from pathlib import Path

import pytest

from headrace import Result
from tests.release.api import command_lines, python_lines

HERE = Path(__file__).parent


def promises(lines):
    """Each name, member, argument with its place and default, and command-line option."""
    for line in lines:
        if line.startswith("headrace "):
            _, command, *words = line.split()
            for place, word in enumerate(words):
                yield command, "option" if word.startswith("-") else place, re.sub(r"[][]", "", word)
                if word.startswith("["):
                    yield command, place, "is optional"
            continue
        if not line.startswith(" "):
            owner = line.partition("(")[0]
        name, bracket, parameters = line.strip().partition("(")
        yield from ((owner, each) for each in ([name] if bracket else name.split()))
        if bracket:
            arguments = ast.parse(f"def f({parameters}: pass").body[0].args
            defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
            places = [*range(len(arguments.args)), *["keyword"] * len(arguments.kwonlyargs)]
            for place, argument, default in zip(
                places, arguments.args + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
            ):
                yield owner, name, place, argument.arg, default and ast.unparse(default)


@pytest.mark.parametrize("path", sorted(HERE.glob("api-*.txt")), ids=lambda path: path.stem)
def test_the_api_has_only_grown(path):
    released = set(promises(path.read_text().splitlines()))
    assert ("Source", "Source", "keyword", "timeout", "10.0") in released
    assert released - set(promises([*python_lines(), *command_lines()])) == set()


@pytest.mark.parametrize("path", sorted(HERE.glob("results-*.jsonl")), ids=lambda path: path.stem)
def test_stored_results_are_read_whole_and_written_as_they_were(path):
    lines = path.read_text().splitlines()
    assert [json.dumps(Result.from_dict(json.loads(line)).to_dict()) for line in lines] == lines
