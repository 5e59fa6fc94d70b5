import pytest

from tests.stages.sources.clips import counting
from tests.stages.sources.live.rtsp import MEDIAMTX, NEEDS_MEDIAMTX, Server


@pytest.fixture(scope="session")
def camera_clip(tmp_path_factory):
    return counting(tmp_path_factory.mktemp("camera") / "clip.mp4", 256, options={"g": "8", "bf": "0"})


@pytest.fixture(scope="session")
def new_server(tmp_path_factory):
    if MEDIAMTX is None:
        pytest.skip(NEEDS_MEDIAMTX)
    return lambda **clips: Server(tmp_path_factory.mktemp("server"), clips)


@pytest.fixture(scope="module")
def server(new_server, camera_clip):
    with new_server(open=camera_clip, locked=camera_clip) as server:
        yield server
