import numpy as np
import pytest

from headrace.gpu.compiler.target import Target
from headrace.gpu.ops.products.winograd import transforms
from headrace.graph.ops.products import Conv
from headrace.graph.ops.window import Window
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of
from tests.support.compare import assert_matches_reference, device_families


@pytest.mark.parametrize("side", [2, 4])
def test_the_transforms_correlate(side):
    for_weights, for_inputs, for_results = transforms(side)
    x, weights = np.split(np.random.default_rng(0).standard_normal(side + 5), [side + 2])
    found = for_results @ ((for_weights @ weights) * (for_inputs @ x))
    np.testing.assert_allclose(found, np.correlate(x, weights), atol=1e-12)


def convolution(method, channels=45, size=(7, 10)):
    cases = Cases()
    x, op = (
        cases.channels_last(2, channels, *size),
        Conv(Window((3, 3), (1, 1), (1, 1), (1, 0), (2, 1)), method=method),
    )
    y = cases.apply(op, x, cases.weights(32, channels, 3, 3), cases.weights(32))
    cases.keep("y", cases.map("max", y, cases.variable(*y.shape)))
    return cases.graph()


@pytest.mark.parametrize("family", device_families())
@pytest.mark.parametrize("side", ["2", "4"])
def test_winograd_matches_the_reference(side, family):
    graph = convolution("winograd")
    choices = {launches_of(graph, family=family)[0].choices[0].layer: side}
    launches = launches_of(graph, family=family, choices=choices)
    assert launches[-1].template == "product/winograd.cl"
    assert launches[-1].choices[0].chosen == side
    assert_matches_reference(graph, family=family, choices=choices)


@pytest.mark.parametrize(("method", "is_used"), [("default", True), ("gemm", False), ("direct", False)])
def test_the_method_can_rule_winograd_out(method, is_used, monkeypatch):
    monkeypatch.setattr(Target, "units", 2)  # on a larger device, this layer is too small to gain
    launches = launches_of(convolution(method, 128, (40, 40)), family="cpu")
    assert any("winograd" in launch.template for launch in launches) == is_used
