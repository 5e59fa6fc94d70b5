"""The kernels of suppression and RoiAlign against the reference, on ties, extremes and non-numbers."""

import math

import numpy as np
import pytest

from headrace.graph.ops.detection import NonMaxSuppression, RoiAlign
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from tests.graph.builder.case import evaluate, ort
from tests.graph.builder.detection_cases import F, random_boxes
from tests.support.compare import assert_matches_reference, device_families, run_on_device

EXTREMES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 3e38, -3e38, 1e9, -1e9]
BELOW_ZERO = float(np.nextafter(F(0), F(-1)))  # how TFLite's "0 or more" is expressed


def graph_of(calls):
    """From (op, *arrays) tuples, a graph with an input for each array, and its feed."""
    writer, outputs, feed = GraphWriter(), {}, {}
    for number, (op, *arrays) in enumerate(calls):
        named = {f"{number}/in{index}": array for index, array in enumerate(arrays)}
        inputs = [writer.input(name, TensorType(x.shape, x.dtype)) for name, x in named.items()]
        outputs |= {f"{op}/{index}": y for index, y in enumerate(writer.apply_many(op, *inputs))}
        feed |= named
    return writer.finish(outputs), feed


def assert_agrees(make_calls, family):
    (graph, first), (_, second) = (graph_of(make_calls(np.random.default_rng(seed))) for seed in range(2))
    assert_matches_reference(graph, [first, second], family=family)


def spoilt(rng, values, share):
    return np.where(rng.random(values.shape) < share, rng.choice(EXTREMES, values.shape), values).astype(F)


def boxes_of(rng, *shape):
    return F(random_boxes(rng, math.prod(shape))).reshape(*shape, 4)


def suppressions(rng):
    def ties(*shape):
        return F(rng.integers(-2, 3, shape))

    on_a_grid = np.round(8 * boxes_of(rng, 1, 1, 45))  # overlaps that equal the threshold, and empty boxes
    corners = rng.uniform(-50, 400, (1, 1, 700, 2))
    crowd = F(np.concatenate([corners, corners + 4 * 2 ** rng.uniform(0, 5, (1, 1, 700, 2))], -1))
    chain = F([[[[x, 0, x + 4, 4] for x in range(40)]]])  # each box's fate hangs on the one before it
    return [
        (NonMaxSuppression(700, 0.15), crowd, F(rng.random((1, 1, 700)))),
        (NonMaxSuppression(40, 0.5), chain, F(-np.arange(40)).reshape(1, 1, 40)),
        (NonMaxSuppression(4, 0.5), chain[:, :, :4], ties(1, 1, 4)),  # fewer boxes than a vector has lanes
        (NonMaxSuppression(1, 0.5), boxes_of(rng, 1, 1, 1), ties(1, 1, 1)),
        (NonMaxSuppression(3, 0, 9), boxes_of(rng, 2, 1, 3), ties(2, 2, 3)),
        (NonMaxSuppression(45, 0.5, BELOW_ZERO), on_a_grid, ties(1, 3, 45)),
        (NonMaxSuppression(20, 0.3, 0), boxes_of(rng, 2, 3, 45).astype("f2"), ties(2, 3, 45).astype("f2")),
        (NonMaxSuppression(300, 0.2), boxes_of(rng, 1, 1, 300), ties(1, 1, 300), ties(1, 1, 300)),
        (NonMaxSuppression(99, 0.9, -0.5, 0.97), boxes_of(rng, 1, 1, 601), F(rng.normal(size=(1, 2, 601)))),
        (
            NonMaxSuppression(70, 0.4),
            spoilt(rng, boxes_of(rng, 1, 1, 70), 0.1),
            spoilt(rng, ties(1, 2, 70), 0.3),
        ),
    ]


def alignments(rng):
    def call(op, shape, dtype="f4", index_dtype="i8", share=0):
        boxes = spoilt(rng, rng.uniform(-6, 14, (9, 4)), share)  # some are reversed, and some off the map
        boxes[:3] = np.round(boxes[:3])
        images = rng.integers(-1, shape[0] + 1, 9).astype(index_dtype) if share else np.zeros(9, index_dtype)
        return op, rng.normal(-0.5, 1, shape).astype(dtype), boxes, images

    return [
        call(RoiAlign((1, 1), half_pixel=False), (1, 3, 1, 1)),
        call(RoiAlign((2, 3), 0.5), (2, 45, 3, 8), share=0.1),
        call(RoiAlign((3, 2), 0.7, 3), (3, 16, 8, 7), "f2", "u1", share=0.1),
        call(RoiAlign((2, 2), 0.5, 2, mode="max"), (1, 4, 7, 8)),
        call(RoiAlign((2, 1), 0.5, 0, False, "max"), (2, 3, 5, 4), index_dtype="i4", share=0.15),
    ]


@pytest.mark.parametrize("family", device_families())
def test_suppression_keeps_the_references_boxes(family):
    assert_agrees(suppressions, family)


@pytest.mark.parametrize("family", device_families())
def test_roi_align_gives_the_references_maps(family):
    assert_agrees(alignments, family)


@pytest.mark.parametrize("family", device_families())
def test_a_box_of_any_size_or_image_stays_on_the_map(family):
    boxes = F([[-1e30, -1e30, 1e30, 1e30], [0, 0, math.nan, 2], [0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 2]])
    images = np.int64([0, 0, 2**32, -1, 0])
    graph, feed = graph_of([(RoiAlign((1, 1)), np.full((1, 1, 2, 2), 7, F), boxes, images)])
    ((found,),) = (outputs.values() for outputs in run_on_device(graph, [feed], family=family))
    assert found.ravel().tolist() == [0, 0, 0, 0, 7]


@pytest.mark.parametrize("seed", range(20))
def test_the_reference_suppresses_as_onnx_runtime_does(seed):
    rng = np.random.default_rng(seed)
    count, iou, least = rng.integers(1, 200), F(rng.random()), F(rng.normal())
    boxes, scores = boxes_of(rng, 2, count), F(rng.normal(size=(2, 3, count)))
    op = NonMaxSuppression(int(rng.integers(count)) + 1, iou, least)
    graph, feed = graph_of([(op, boxes[:, None], scores)])
    indices, _, counts = evaluate(graph, *feed.values())
    rows = [[*row, index] for row in np.ndindex(2, 3) for index in indices[row][: counts[row]]]
    assert rows == ort("NonMaxSuppression", boxes, scores, [op.capacity], iou, least).tolist()


@pytest.mark.parametrize(("eta", "kept"), [(1, [0, 1, 2]), (0.8, [0, 1])])
def test_eta_lowers_the_threshold_for_boxes_kept_earlier_too(eta, kept):
    # The last box overlaps the first by 0.6: below 0.9 * 0.8, but above 0.9 * 0.8 * 0.8.
    boxes, scores = F([[[[0, 0, 10, 1], [20, 0, 30, 1], [0, 0, 6, 1]]]]), F([[[3, 2, 1]]])
    graph, feed = graph_of([(NonMaxSuppression(3, 0.9, eta=eta), boxes, scores)])
    indices, _, count = evaluate(graph, *feed.values())
    assert indices.ravel()[: count.item()].tolist() == kept
