"""The README's and the manual's snippets run as printed, on small stand-ins for the files that they name."""

import ast
import functools
import inspect
import json
import re
import shlex
import shutil

import numpy as np
import onnx
import pytest
import trio
from PIL import Image

import headrace
from tests.cli.files import HEADRACE, fill, run
from tests.stages.models.exports import graph_of
from tests.stages.models.networks import answering, blob_detector, blob_frames
from tests.support.paths import ROOT

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("cli", "events", "models", "results", "tracking", "watching")),
]
SLOW_COMMANDS = ("demo", "tune")  # each has a test of its own
SHOP = "run --config shop.toml"


def blocks(page, languages):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```(?:{languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [re.sub(r"(?:rtsp|https?)://[^\s\"']+", "blobs.mp4", each) for each in found]


def commands(page):
    lines = "\n".join(blocks(page, "sh|bash|shell|console")).replace("\\\n", " ").splitlines()
    found = [re.match(r"(?:\$ )?(?:\.venv/bin/)?headrace ([^|>#]+)", line) for line in lines]
    return [each[1].strip() for each in found if each and not each[1].startswith(SLOW_COMMANDS)]


def stand_in(path):
    if path.suffix == ".mp4":
        shutil.copy(path.with_name("blobs.mp4"), path)
    elif path.suffix in (".jpg", ".png"):
        Image.fromarray(next(blob_frames())).save(path)
    elif path.suffix == ".txt":
        path.write_text("\n".join(["person", "bicycle", "car", *map(str, range(3, 80))]))
    elif path.name.startswith("yolox"):
        cells = np.zeros((1, 84, 85))
        cells[0, 20, 4:6] = 1
        onnx.save(answering({"output": cells}), path)
    elif path.name.startswith("resnet"):  # a file wins over the zoo's model of the same name
        metadata = {"preset": "imagenet", "labels": "cat\ndog"}
        onnx.save(answering({"global_pool": [[1, 0]]}, metadata=metadata), path)
    elif path.name.startswith("matting"):
        inputs = "float[1,3,64,64] images, float[1] downsample_ratio"
        onnx.save(graph_of("matte = Mul(images, downsample_ratio)", inputs, "float[] matte"), path)
    else:
        onnx.save(blob_detector(("person", "car")), path)


def provide(folder, snippet):
    fill(folder)
    pattern = r"(?<![\w./-])(?:[\w-]+\.(?:onnx|mp4|jpg|png|txt)|resnet\d+|detr-resnet-50)\b"
    for name in set(re.findall(pattern, snippet)) - {path.name for path in folder.iterdir()}:
        stand_in(folder / name)


@pytest.mark.parametrize(
    "page",
    [
        *(page for page in PAGES if blocks(page, "python")),
        pytest.param("docs/scaling.md", marks=pytest.mark.slow),
    ],
)
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for server in (headrace.Preview, headrace.Metrics):  # their usual ports may be in use
        monkeypatch.setattr(server, "__init__", functools.partialmethod(server.__init__, port=0))
    provide(tmp_path, "\n".join(blocks(page, "python")))
    names = {"__name__": "__main__"}
    for snippet in blocks(page, "python"):
        code = compile(snippet, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            trio.run(eval, code, names)
        else:
            exec(code, names)


@pytest.mark.parametrize(
    "command", sorted({command for page in PAGES for command in commands(page)} - {SHOP})
)
def test_a_command_ends_well(command, tmp_path):
    provide(tmp_path, command)
    arguments = shlex.split(re.sub(r"--preview\b(?!-)", "--preview-port 0", command))
    done = run(tmp_path, *HEADRACE, *arguments)
    assert done.returncode == 0, done.stderr
    assert done.stdout or (tmp_path / arguments[arguments.index("-o") + 1]).read_text()


def test_the_shop_runs_from_its_config_file(tmp_path):
    (config,) = blocks("README.md", "toml")
    assert SHOP in commands("README.md") and config.count("\n") < 40
    provide(tmp_path, config)
    (tmp_path / "shop.toml").write_text(config)
    done = run(tmp_path, *HEADRACE, *SHOP.split(), "--preview-port", "0")
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    by_kind = {(each["stream"], each["kind"]): each for each in events}
    assert len(events) == len(by_kind) == 5
    assert by_kind["door", "cross"]["direction"] == "in"
    # The red square's foot crosses 78 pixels of the queue, at 89 pixels a second.
    assert by_kind["till", "exit"]["seconds"] == pytest.approx(0.88, abs=0.1)
    assert (tmp_path / by_kind["yard", "enter"]["clip"]).stat().st_size
