import sys

import pytest

from tests.graph.backends.packages import install_sample, write_package


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    install_sample(folder)
    return folder


@pytest.fixture
def sample(sample_folder, monkeypatch):
    """Makes the backend `addition` available."""
    monkeypatch.syspath_prepend(sample_folder)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A function that installs a plug-in until the test ends."""
    packages = []

    def install(source, name="theirs", package="their_package"):
        write_package(tmp_path, package, name, source)
        monkeypatch.syspath_prepend(tmp_path)
        packages.append(package)

    yield install
    for package in packages:
        sys.modules.pop(package, None)
