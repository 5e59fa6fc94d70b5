import secrets

import pytest

from headrace.gpu.compiler.tuning_file import FOLDER_VARIABLE
from tests.stages.sources.clips import counting


@pytest.fixture(autouse=True, scope="session")
def _no_tuning_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(FOLDER_VARIABLE, str(tmp_path_factory.mktemp("tuning")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _one_ray_token():
    """Ray keeps the first token that a process reads, whichever test that is in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        yield


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Of 40, 23 and 1 frames, numbered from 0, 100 and 200."""
    folder = tmp_path_factory.mktemp("clips")
    return {
        "a": counting(folder / "a.mp4", 40),
        "b": counting(folder / "b.mkv", 23, 100, size=(160, 90)),
        "c": counting(folder / "c.mp4", 1, 200),
    }
