import shlex

import pytest

from headrace.cli import run, status
from tests.cli.files import fill


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder, with the files of `fill`."""
    monkeypatch.chdir(fill(tmp_path))
    monkeypatch.setattr(status, "_secrets", {})
    return tmp_path


@pytest.fixture
def headrace_run(here):
    """Runs the command in this process, which is quicker. It gives the status, and raises usage errors."""

    def call(arguments):
        words = [*shlex.split(arguments), "--backends", "reference"]
        return run.command.main(words, obj=status.Interrupts(), standalone_mode=False) or 0

    return call
