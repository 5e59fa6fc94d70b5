import pytest

from tests.stages.sources.clips import counting


@pytest.fixture(scope="session")
def long_clips(tmp_path_factory):
    """Four of 120 frames, each numbered from 30 more than the last. They outlast all buffers."""
    folder = tmp_path_factory.mktemp("long")
    return {name: counting(folder / f"{name}.mp4", 120, 30 * place) for place, name in enumerate("abcd")}
