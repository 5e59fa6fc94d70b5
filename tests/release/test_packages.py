"""Each way to get Headrace gives the whole of it, and works beside a user's own pipeline.py."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.cli.files import fill, run
from tests.support.paths import ROOT

FOLDERS = ("pipeline", "graph", "gpu", "stages")


def build(source, kind, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder / kind]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (built,) = (folder / kind).iterdir()
    return built


def wheel(folder):
    return build(ROOT, "wheel", folder)


def wheel_from_sdist(folder):
    with tarfile.open(build(ROOT, "sdist", folder)) as archive:
        archive.extractall(folder / "source", filter="data")
    return build(next((folder / "source").iterdir()), "wheel", folder)


def git_url(folder):
    return ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips insist on a host


def users_folder(folder):
    folder.mkdir()
    for name in FOLDERS:
        (folder / f"{name}.py").write_text("raise SystemExit('a script of the user was imported')")
    return folder


@pytest.mark.parametrize("make", [wheel, wheel_from_sdist])
def test_a_wheel_has_every_file_and_runs_outside_the_checkout(make, tmp_path):
    homes = {ROOT / "src" / "headrace": Path("headrace")} | {
        ROOT / name: Path("headrace", name) for name in FOLDERS
    }
    expected = {
        (place / Path(parent, name).relative_to(home)).as_posix()
        for home, place in homes.items()
        for parent, _, names in os.walk(home)
        for name in names
        if not name.endswith(".pyc")
    }
    with zipfile.ZipFile(make(tmp_path)) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        archive.extractall(tmp_path / "site")
    script = "import sys, headrace.cli; print(headrace.__file__, file=sys.stderr); headrace.cli.main()"
    done = run(
        fill(users_folder(tmp_path / "work")),
        *(sys.executable, "-c", script, "run", "colours.onnx", "b.mp4"),
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path[1:]])},
    )
    assert done.stderr.startswith(str(tmp_path / "site"))
    assert [json.loads(line)["classifications"][0]["label"] for line in done.stdout.splitlines()] == [
        "blue"
    ] * 5


@pytest.mark.slow
@pytest.mark.parametrize("make", [wheel, wheel_from_sdist, git_url])
def test_a_fresh_install_runs_the_demo(make, tmp_path):
    """Needs the network. The git URL gives the last commit."""
    source, programs = make(tmp_path), tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    url = source.as_uri() if isinstance(source, Path) else source
    subprocess.run([programs / "pip", "install", "--quiet", f"headrace[cpu,demo] @ {url}"], check=True)
    (tmp_path / "no-drivers").mkdir()
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path / "no-drivers")}  # but the extra's
    done = run(users_folder(tmp_path / "work"), programs / "headrace", "demo", "--fps", "2", env=environment)
    assert (done.returncode, "bow tie" in done.stdout) == (0, True), done.stderr
