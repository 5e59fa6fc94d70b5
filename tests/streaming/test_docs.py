"""The snippets in the pages on pipelines run, with small models in place of the zoo's."""

import re

import pytest

import headrace
from tests.stages.models.networks import colour_classifier
from tests.stages.sources.clips import write
from tests.streaming.scenes import COLOURS, colour_finder, scene, square_finder
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PRINTED = {
    "streams": ["door 9 red", "2 frames; [("],
    "embedding": ["yard green", "['red', 'red', 'red', 'red']"],
    "cameras": ["yard True 1", "20"],
    "composition": ["[1, 1, 1,", "yard 1 square (Classification(label='green'", "['1 in red',"],
}


@pytest.mark.parametrize("page", PRINTED)
def test_every_snippet_runs(page, tmp_path, monkeypatch, capsys):
    zoo = {
        "resnet18": headrace.load(colour_classifier(), preset="imagenet", labels=COLOURS, mean=0, std=255),
        "detr-resnet-50": square_finder(),
    }
    if page == "cameras":
        zoo = dict.fromkeys(
            ["detr-resnet-50", "retrained.onnx"], colour_finder(labels=["person", "car", "bus"])
        )
    for colour, name in enumerate(["door.mp4", "yard.mp4"]):
        write(tmp_path / name, [scene([(56, 24, colour)])] * 10, pix_fmt="yuv444p")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(headrace, "load", zoo.get)
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    for snippet, words in zip(snippets, PRINTED[page], strict=True):
        exec(snippet, {"__name__": "snippet"})
        assert words in capsys.readouterr().out
