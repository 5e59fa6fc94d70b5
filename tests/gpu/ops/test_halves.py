import numpy as np

from headrace.gpu.ops.products.halves import balanced
from headrace.graph.ops.products import Conv
from headrace.graph.ops.window import Window
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of


def test_balancing_keeps_each_sum_and_stays_within_a_step():
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((200, 27)) * (rng.random((200, 27)) < 0.8)).astype(np.float32)
    halves, nearest = balanced(rows), rows.astype(np.float16)
    assert np.all(np.abs(halves - rows) < np.abs(np.spacing(nearest).astype(np.float32)))
    assert not halves[rows == 0].any()
    assert np.linalg.norm((halves - rows).sum(1)) < 0.3 * np.linalg.norm((nearest - rows).sum(1))


def test_a_sum_that_goes_straight_into_a_depthwise_window_is_not_rounded():
    def stored_dtype(is_rectified):
        cases = Cases()
        x = cases.apply(Conv(Window.square(1)), cases.channels_last(1, 8, 4, 4), cases.weights(8, 8, 1, 1))
        x = cases.map("max", x, 0) if is_rectified else x
        cases.keep("y", cases.apply(Conv(Window.square(3), 8), x, cases.weights(8, 1, 3, 3)))
        launches = launches_of(cases.graph(), precision="fp16", profile=True)  # which keeps them apart
        return launches[-1].views[0].dtype

    assert (stored_dtype(False), stored_dtype(True)) == (np.float32, np.float16)
