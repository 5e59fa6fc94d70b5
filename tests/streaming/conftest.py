import pytest

from tests.video.clips import counting


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Of 40, 23 and 1 frames, numbered from 0, 100 and 200."""
    folder = tmp_path_factory.mktemp("clips")
    return {
        "a": counting(folder / "a.mp4", 40),
        "b": counting(folder / "b.mkv", 23, 100, size=(160, 90)),
        "c": counting(folder / "c.mp4", 1, 200),
    }
