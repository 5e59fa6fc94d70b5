import numpy as np
import pytest

from headrace.gpu.compiler.precision import half_tensors
from headrace.graph.layers.sampling import grid_sample
from headrace.graph.ops.detection import RoiAlign
from headrace.graph.ops.products import MatMul
from tests.gpu.ops.packing import Cases
from tests.support.compare import assert_matches_reference, device_families


def dense(cases, x, features):
    return cases.apply(MatMul(), x, cases.weights(x.shape[-1], features))


@pytest.mark.parametrize("family", device_families())
def test_a_wide_picture_is_sampled_at_the_right_places_between_products(family):
    """Halves would put the points up to a pixel off, where noise has another value altogether."""
    cases = Cases()
    points = cases.map("tanh", cases.variable(1, 8, 8, 2))
    turned = cases.apply(MatMul(), points, cases.constant([[0.61, 0.33], [-0.33, 0.61]], np.float32))
    cases.keep("sampled", dense(cases, grid_sample(cases, cases.variable(1, 2, 3, 4000), turned), 8))
    cases.keep("embedded", dense(cases, turned, 8))
    assert_matches_reference(cases.graph(), family=family, precision="fp16")


def test_boxes_stay_single_although_a_product_reads_them():
    cases = Cases()
    features = dense(cases, cases.variable(5, 16), 16)
    proposals, refined = (cases.map("exp", dense(cases, features, 4)) for _ in range(2))
    images = cases.constant(np.zeros(5), np.int32)
    cases.keep("pooled", cases.apply(RoiAlign((3, 3)), cases.variable(1, 8, 9, 9), proposals, images))
    cases.keep("boxes", cases.map("mul", refined, 640))
    cases.keep("embedded", dense(cases, cases.map("add", proposals, refined), 8))
    halves = half_tensors(cases.graph())
    assert features in halves
    assert halves.isdisjoint([proposals, refined])
