import secrets
import tempfile

import pytest

from headrace.scaling.ray import internals
from tests.stages.sources.clips import counting

_TOKEN = secrets.token_hex()  # Ray reads it once in a process


@pytest.fixture(scope="module")
def private_ray():
    """A socket's path must be short, which pytest's folders are not."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for name, value in {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": _TOKEN}.items():
            patch.setenv(name, value)
        with internals.on_loopback():
            yield


@pytest.fixture(scope="session")
def long_clips(tmp_path_factory):
    """Four of 120 frames, each numbered from 30 more than the last. They outlast all buffers."""
    folder = tmp_path_factory.mktemp("long")
    return {name: counting(folder / f"{name}.mp4", 120, 30 * place) for place, name in enumerate("abcd")}
