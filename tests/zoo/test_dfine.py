"""D-FINE on a slim, seeded checkpoint. benchmarks/dfine_agreement.py wrote it, with Transformers' outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import headrace
from headrace import zoo
from headrace.cli import demo

SLIM = Path(__file__).with_name("slim_dfine.safetensors")
SIZE = (320, 256)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Stands in for the download, and gives the file of weights."""
    (tmp_path / "model.safetensors").write_bytes(SLIM.read_bytes())
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(["cat", "dog", "bird"]))}))
    monkeypatch.setattr(zoo, "download", lambda url: tmp_path / url.rpartition("/")[2])
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("backend", ["reference", pytest.param("opencl", marks=pytest.mark.slow)])
def test_outputs_are_those_of_transformers(published, backend):
    rows, columns = np.indices(SIZE[::-1])
    waves = np.float32(
        [[np.sin(rows * columns / 999 + c) + np.cos(columns * (c + 1) / 17) for c in range(3)]]
    )
    outputs = headrace.Engine(zoo.build("dfine-nano", SIZE), backends=[backend]).run({"images": waves})
    expected = load_file(SLIM)
    # Queries with near-equal scores may swap places.
    order = np.abs(expected["pred_boxes"][0, :, None] - outputs["pred_boxes"]).sum(2).argmin(1)
    for name in ("logits", "pred_boxes"):
        assert np.linalg.norm(outputs[name][:, order] - expected[name]) < 1e-4 * np.linalg.norm(
            expected[name]
        )


def test_the_tied_heads_may_have_either_name(published):
    weights = load_file(SLIM)
    save_file(
        {
            key.removeprefix("model.decoder.") if "_embed." in key else key: value
            for key, value in weights.items()
        },
        published,
    )
    model = headrace.load("dfine-nano", size=SIZE)
    assert (model.preset, model.labels, model.feed.gain[0]) == ("rtdetr", ("cat", "dog", "bird"), 1 / 255)


@pytest.mark.parametrize("size", [(640, 272), (224, 224)])
def test_a_size_that_it_cannot_take_is_refused(published, size):
    with pytest.raises(headrace.UsageError, match="multiples of 32, for at least 256x256"):
        headrace.load("dfine-nano", size=size)


def test_the_demo_tracks_with_it(published):
    assert demo._detector().name == "dfine-nano"
