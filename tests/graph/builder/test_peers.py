"""Detection layers against libraries too large to be test dependencies. Each test skips without its own."""

import numpy as np
import pytest

from headrace import GraphBuilder
from tests.graph.builder.case import evaluate
from tests.graph.builder.detection_cases import CELL_ANCHORS, F, random_boxes, regions


def computed(call, *arrays):
    builder = GraphBuilder()
    results = call(builder, *(builder.input(str(index), x.shape) for index, x in enumerate(arrays)))
    for index, tensor in enumerate(results):
        builder.output(f"y{index}", tensor)
    return evaluate(builder.build(), *arrays)


def test_box_transform_is_torchvisions_box_coder():
    torch, detection = pytest.importorskip("torch"), pytest.importorskip("torchvision.models.detection")
    rng, weights = np.random.default_rng(0), (10, 10, 5, 5)
    boxes, deltas = F(random_boxes(rng, 40, 500)), F(rng.normal(0, 12, (40, 12)))
    (found,) = computed(
        lambda b, *xs: [b.bounding_box_transform(*xs, (600, 900), weights=weights)], boxes, deltas
    )
    moved = detection._utils.BoxCoder(weights).decode_single(
        torch.tensor(deltas), torch.tensor(boxes + F([0, 0, 1, 1]))
    )
    np.testing.assert_allclose(found, moved.numpy().clip(0, [899, 599] * 6), 1e-4, 1e-4)


@pytest.mark.parametrize("half_pixel", [False, True])
def test_roi_align_is_torchvisions(half_pixel):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    rng = np.random.default_rng(0)
    x, boxes = F(rng.normal(size=(2, 3, 7, 8))), F(regions(rng, None))
    (found,) = computed(
        lambda b, *xs: [b.roi_align(*xs, (2, 3), spatial_scale=0.5, half_pixel=half_pixel)], x, boxes
    )
    expected = ops.roi_align(torch.tensor(x), torch.tensor(boxes), (2, 3), 0.5, aligned=half_pixel)
    np.testing.assert_allclose(found, expected.numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize("min_size", [0, 12])
def test_proposals_are_openvinos(min_size):
    openvino, opset = pytest.importorskip("openvino"), pytest.importorskip("openvino.opset9")
    rng = np.random.default_rng(0)
    scores, deltas = F(rng.uniform(0.01, 1, (1, 3, 5, 7))), F(rng.uniform(-0.5, 0.5, (1, 12, 5, 7)))
    options = {
        "image_size": (80, 112),
        "spatial_scale": 1 / 16,
        "image_scale": 2,
        "post_nms": 105,
        "nms_threshold": 0.3,
    }
    boxes, kept, (count,) = computed(
        lambda b, *xs: b.generate_proposals(
            *xs, CELL_ANCHORS, min_size=min_size, correct_transform_coords=True, **options
        ),
        scores,
        deltas,
    )

    shifts = 16 * np.tile(np.moveaxis(np.indices((5, 7))[::-1], 0, -1), 2)
    arrays = [F([[80, 112, 2]]), F(shifts[:, :, None] + CELL_ANCHORS), deltas, scores]
    inputs = [opset.parameter(x.shape, F) for x in arrays]
    node = opset.generate_proposals(*inputs, float(min_size), 0.3, 105, 105, normalized=False)
    model = openvino.Core().compile_model(
        openvino.Model(node.outputs(), inputs), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    their_boxes, their_scores, _ = model(arrays).values()
    np.testing.assert_allclose(boxes[:count, 1:], their_boxes[their_scores > 0], 1e-4, 1e-4)
    np.testing.assert_allclose(kept[:count], their_scores[their_scores > 0])
