import pytest

from headrace.gpu.tuning_file import FOLDER_VARIABLE


@pytest.fixture(autouse=True, scope="session")
def _no_tuning_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(FOLDER_VARIABLE, str(tmp_path_factory.mktemp("tuning")))
        yield
