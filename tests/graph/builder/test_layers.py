"""Every layer of Arm's two libraries: against an oracle, and on the device."""

import inspect

import numpy as np
import pytest

from headrace import GraphBuilder
from tests.graph.builder.case import evaluate, seeded
from tests.graph.builder.detection_cases import DETECTION, regions
from tests.graph.builder.float_cases import ELEMENTWISE, PRODUCTS, STATISTICS_CASES
from tests.graph.builder.movement_cases import MOVEMENT, STRUCTURE
from tests.graph.builder.quantized_cases import QUANTIZED
from tests.graph.builder.recurrent_cases import RECURRENT
from tests.support.compare import assert_matches_reference, device_families, random_feed, run_on_device

GROUPS = {
    "products": PRODUCTS,
    "elementwise": ELEMENTWISE,
    "statistics": STATISTICS_CASES,
    "movement": MOVEMENT + STRUCTURE,
    "quantized": QUANTIZED,
    "recurrent": RECURRENT,
    "detection": DETECTION,
}
CASES = [case for group in GROUPS.values() for case in group]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_reference_agrees_with_the_oracle(case):
    graph = case.graph()
    for frame in range(2):
        arrays = case.feed(frame).values()
        case.check(evaluate(graph, *arrays), case.oracle(*arrays))


def assert_device_agrees(cases, **settings):
    """All in one graph, so that the driver starts once. Three frames run in a batch of four."""
    builder = GraphBuilder()
    names = [case.add_to(builder) for case in cases]
    feeds = [{name: x for case in cases for name, x in case.feed(frame).items()} for frame in range(3)]
    results = run_on_device(builder.build(), feeds, **settings)
    wrong = {}
    for case, outputs in zip(cases, names, strict=True):
        graph = case.graph()
        for frame, found in enumerate(results):
            try:
                case.check([found[name] for name in outputs], evaluate(graph, *case.feed(frame).values()))
            except AssertionError as error:
                wrong[case.name] = str(error)
    assert not wrong, "\n".join([", ".join(wrong), *wrong.values()])


@pytest.mark.parametrize("group", GROUPS)
def test_each_layer_on_the_device_agrees_with_the_reference(group):
    assert_device_agrees({case.row: case for case in reversed(GROUPS[group])}.values())


@pytest.mark.slow
@pytest.mark.parametrize("family", device_families())
@pytest.mark.parametrize("group", GROUPS)
def test_every_variant_in_every_kernel_family_agrees_with_the_reference(group, family):
    assert_device_agrees(GROUPS[group], family=family)


@pytest.mark.slow
@pytest.mark.parametrize("family", device_families())
def test_half_precision_keeps_a_second_stage_detector_and_an_lstm_close(family):
    builder = GraphBuilder(lambda _, shape: seeded(*shape, scale=0.1))
    features = builder.convolution(builder.input("x", (2, 3, 7, 8)), 45, 3, pad=1, activation="relu")
    boxes = builder.input("boxes", (8, 5))
    pooled = builder.roi_align(features, boxes, 2, spatial_scale=0.5)
    step = builder.lstm(builder.fully_connected(pooled, 16), 12, layer_norm=True, projection=8)
    corners = builder.add(builder.slice(boxes, (0, 1), (8, 4)), 3000.25)  # a half would round these
    builder.output("boxes", builder.bounding_box_transform(corners, step.hidden, 4000))
    builder.output("features", builder.convolution(features, 3, 1))
    graph, rng = builder.build(), np.random.default_rng(0)
    feed = random_feed(graph, rng) | {"boxes": np.float32(regions(rng, None))}
    assert_matches_reference(graph, [feed], precision="fp16", family=family)
    (found,) = run_on_device(graph, [feed], precision="fp16", family=family)
    np.testing.assert_allclose(found["boxes"], evaluate(graph, *feed.values())[0], atol=0.05)


def test_every_builder_call_has_a_case():
    class Recorder(GraphBuilder):
        def __getattribute__(self, name):
            used.add(name)
            return super().__getattribute__(name)

    used = set()
    for case in CASES:
        case.add_to(Recorder())
    calls = {name for name, _ in inspect.getmembers(GraphBuilder) if not name.startswith("_")}
    assert calls - used == {"build", "carry", "print"}  # test_options.py has these
