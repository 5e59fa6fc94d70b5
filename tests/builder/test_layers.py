"""Every layer of Arm's two libraries: against an oracle, and on the device."""

import pytest

from headrace import GraphBuilder
from tests.builder.case import evaluate
from tests.builder.detection_cases import DETECTION
from tests.builder.float_cases import ELEMENTWISE, PRODUCTS, STATISTICS_CASES
from tests.builder.movement_cases import MOVEMENT, STRUCTURE
from tests.builder.quantized_cases import QUANTIZED
from tests.builder.recurrent_cases import RECURRENT

FAMILIES = {
    "products": PRODUCTS,
    "elementwise": ELEMENTWISE,
    "statistics": STATISTICS_CASES,
    "movement": MOVEMENT + STRUCTURE,
    "quantized": QUANTIZED,
    "recurrent": RECURRENT,
    "detection": DETECTION,
}
CASES = [case for family in FAMILIES.values() for case in family]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_reference_agrees_with_the_oracle(case):
    graph = case.graph()
    for frame in range(2):
        arrays = case.feed(frame).values()
        case.check(evaluate(graph, *arrays), case.oracle(*arrays))
