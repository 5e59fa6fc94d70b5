import functools

import pytest

from tests.stages.sources.worker import recordings


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return functools.partial(recordings.recording, tmp_path_factory.mktemp("recordings"))
