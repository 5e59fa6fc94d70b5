import tempfile

import pytest

from headrace.scaling.ray import internals
from tests.stages.sources.clips import counting


@pytest.fixture(scope="module")
def private_ray():
    """A socket's path must be short, which pytest's folders are not."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("RAY_TMPDIR", folder)
        with internals.on_loopback():
            yield


@pytest.fixture(scope="session")
def long_clips(tmp_path_factory):
    """Four of 120 frames, each numbered from 30 more than the last. They outlast all buffers."""
    folder = tmp_path_factory.mktemp("long")
    return {name: counting(folder / f"{name}.mp4", 120, 30 * place) for place, name in enumerate("abcd")}
