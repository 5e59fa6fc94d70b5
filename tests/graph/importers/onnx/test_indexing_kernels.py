"""The kernels of the indexing ops against the reference, which test_ops.py holds to ONNX Runtime."""

import itertools

import numpy as np
import pytest

from headrace.graph.ops.indexing import Accumulate, GatherElements, ScatterElements, TopK
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from tests.support.compare import assert_matches_reference, device_families

each_family = pytest.mark.parametrize("family", device_families())
SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-42, -1e-42, 2e-42])
WILD = [2**31, -(2**31) - 1, 2**32, 2**63 - 1, -(2**63)]


class Bench:
    """Gathers ops into one graph. Each input is drawn anew for each of two frames."""

    def __init__(self):
        self.rng, self.writer = np.random.default_rng(0), GraphWriter()
        self.feeds, self.outputs = [{}, {}], {}

    def fed(self, draw):
        name = f"x{len(self.feeds[0])}"
        for feed in self.feeds:
            feed[name] = draw()
        return self.writer.input(name, TensorType(feed[name].shape, feed[name].dtype))

    def numbers(self, shape, dtype="f4", special=False):
        """Few distinct values, so that ties are common."""

        def draw():
            values = self.rng.integers(-90, 90, shape).astype(dtype)
            if special:
                values.flat[self.rng.choice(values.size, 2 * len(SPECIAL), replace=False)] = [*SPECIAL] * 2
            return values

        return self.fed(draw)

    def indices(self, shape, size, dtype="i8"):
        """Some are negative, some repeat, and some are out of range, slightly or wildly."""

        def draw():
            values = self.rng.integers(-size - 2, size + 2, shape)
            values.flat[: min(len(WILD), values.size // 2)] = WILD
            return values.astype(dtype)

        return self.fed(draw)

    def add(self, op, *inputs):
        for output in self.writer.apply_many(op, *inputs):
            self.outputs[f"{len(self.outputs)} {op} of {inputs[0].type}"] = output

    def check(self, family):
        assert_matches_reference(self.writer.finish(self.outputs), self.feeds, family=family)


@each_family
def test_gather_reads_zero_for_an_index_out_of_range(family):
    bench = Bench()
    bench.add(GatherElements(1), bench.numbers((3, 7, 8)), bench.indices((3, 45, 1), 7))
    bench.add(GatherElements(1), bench.numbers((1, 5), "i1"), bench.indices((9, 3), 5, "i4"))
    bench.add(GatherElements(0), bench.writer.constant([True, True, False]), bench.indices((20,), 3))
    bench.check(family)


@each_family
def test_scatter_keeps_the_order_of_updates_and_skips_those_out_of_range(family):
    bench = Bench()
    for reduction, dtype, count in (("none", "i2", 9), ("none", "f4", 300), ("add", "f2", 20)):
        x, updates = bench.numbers((2, 11, 3), dtype), bench.numbers((2, count, 3), dtype)
        bench.add(ScatterElements(1, reduction), x, bench.indices(updates.shape, 11), updates)
    bench.check(family)


@each_family
def test_top_k_orders_ties_by_index_and_nan_above_all(family):
    bench = Bench()
    bench.add(TopK(1, 300), bench.numbers((1, 1100), special=True))
    bench.add(TopK(0, 40, largest=False), bench.numbers((40, 3), special=True))
    bench.add(TopK(1, 2, largest=False), bench.numbers((2, 5), "u1"))
    bench.check(family)


@each_family
def test_running_totals_of_short_and_long_lines(family):
    bench = Bench()
    bench.add(Accumulate("sum", 1), bench.numbers((2, 700)))
    bench.add(Accumulate("prod", 0), bench.numbers((4, 45), "i8"))
    bench.check(family)


@each_family
def test_a_partial_batch_does_not_index_by_what_the_arena_held(family):
    bench = Bench()
    huge = bench.writer.apply(Accumulate("sum", 0), bench.fed(lambda: np.full((1, 9000), 2**30, np.int32)))
    bench.add(TopK(0, 1), huge)  # its scratch and input are now free, and full of wild indices
    bench.add(TopK(1, 20), bench.numbers((1, 80)))
    bench.add(ScatterElements(0), bench.numbers((5,)), bench.indices((300,), 5), bench.numbers((300,)))
    assert_matches_reference(bench.writer.finish(bench.outputs), bench.feeds[:1], family=family, batch=4)


@pytest.mark.slow
@each_family
def test_every_dtype_and_awkward_length(family):
    bench = Bench()
    dtypes = itertools.cycle(["f4", "u8", "f2", "i8", "u2", "i4", "i1"])
    for length, k in ((1, 1), (64, 64), (65, 1), (513, 513), (8400, 300), (7, 0)):
        bench.add(TopK(0, k, largest=length % 2 == 0), bench.numbers((length, 2), next(dtypes)))
    for reduction, count in itertools.product(("none", "add", "max", "min"), (0, 257)):
        x = bench.numbers((3, 5), next(dtypes))
        updates = bench.numbers((3, count), x.dtype)
        if x.dtype != "f2":
            bench.add(ScatterElements(1, reduction), x, bench.indices((3, count), 5), updates)
    bench.add(ScatterElements(0, "mul"), bench.numbers((9,)), bench.indices((12,), 9), bench.numbers((12,)))
    for length in (0, 1, 256, 257, 5000):
        bench.add(Accumulate("sum", 1), bench.numbers((3, length, 2), next(dtypes)))
    bench.check(family)
