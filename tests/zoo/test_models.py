"""The zoo's networks with their real weights. benchmarks/zoo_agreement.py compares whole outputs."""

import numpy as np
import pytest

import headrace
from headrace import zoo

SIZE = (101, 67)
# Seven evenly spaced elements of each output for waves(), from timm 1.0.32 and transformers 5.27.1.
PUBLISHED = {
    "resnet18": {"logits": [-10.5088, -7.78706, -11.9177, -8.81563, -12.7186, -10.0529, -8.73343]},
    "resnet50": {"logits": [-9.80603, -9.22734, -6.83806, -8.14, -6.86748, -8.3372, -10.0871]},
    "vit-base": {"logits": [-1.70092, -0.170151, -0.512188, -0.490874, 0.335176, 1.05035, 0.734264]},
    "dinov2-small": {"embedding": [-2.46121, -3.6337, -2.88698, -1.94656, -0.0467103, -2.22679, -0.783329]},
    "detr-resnet-50": {
        "logits": [-16.8075, -7.98568, -10.508, -8.10146, -7.50975, 0.987466, -5.74394],
        "pred_boxes": [0.0974862, 0.890988, 0.164632, 0.999961, 0.499985, 0.999901, 0.500571],
    },
}


def waves():
    rows, columns = np.indices(SIZE[::-1])
    return np.float32([[np.sin(rows / 3 + c) + np.cos(columns * (c + 1) / 7) for c in range(3)]])


def built(name):
    try:
        return zoo.build(name, SIZE)
    except headrace.ModelError as error:
        if not str(error).startswith("Cannot download"):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("backend", ["reference", pytest.param("opencl", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "vit-base")) for name in PUBLISHED]
)
def test_outputs_are_those_of_the_publishers_code(name, backend):
    outputs = headrace.Engine(built(name), backends=[backend], precision="fp32").run({"images": waves()})
    assert list(outputs) == list(PUBLISHED[name])
    for key, values in outputs.items():
        np.testing.assert_allclose(values.ravel()[:: values.size // 7 + 1], PUBLISHED[name][key], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("name", "preset", "count", "labels"),
    [
        ("resnet18", "imagenet", 1000, {0: "tench", 281: "tabby", 999: "toilet tissue"}),
        pytest.param("vit-base", "vit", 1000, {281: "tabby"}, marks=pytest.mark.slow),
        ("detr-resnet-50", "detr", 91, {1: "person", 17: "cat", 90: "toothbrush"}),
    ],
)
def test_a_name_brings_its_preset_and_labels_at_any_size(name, preset, count, labels):
    model = headrace.load(built(name))
    assert (model.preset, len(model.labels)) == (preset, count)
    assert {index: model.labels[index] for index in labels} == labels
    assert headrace.load(name, size=(96, 64)).graph.inputs[0].shape == (1, 3, 64, 96)


def test_dinov2_gives_one_embedding():
    result = headrace.load(built("dinov2-small")).predict(
        np.zeros((9, 9, 3), np.uint8), backends=["reference"]
    )
    assert {name: each.shape for name, each in result.outputs.items()} == {"embedding": (1, 384)}


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(headrace.UsageError, match="resnet18, resnet50, detr-resnet-50"):
        zoo.build("resnet19")
