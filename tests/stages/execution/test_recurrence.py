"""A model's state is carried from frame to frame, for each stream apart."""

import itertools

import numpy as np
import pytest

import headrace
from headrace import Source
from tests.stages.models.networks import REFERENCE, blank, everywhere
from tests.stages.sources.clips import Run


def running_total():
    builder = headrace.GraphBuilder()
    picture, total = builder.input("picture", (1, 3, 1, 1)), builder.input("total", (1, 3, 1, 1))
    builder.carry(total, updated := builder.add(picture, total))
    builder.output("sum", builder.add(updated, updated))
    return headrace.load(builder.build(), head=lambda outputs, _: round(outputs["sum"].flat[0] * 255 / 2))


def shades(levels):
    return [blank(4, 4, (level, 0, 0)) for level in levels]


@everywhere
def test_streams_that_share_batches_keep_their_own_state(backends):
    levels = {
        str(count): np.random.default_rng(count).integers(0, 256, count) for count in (1, 9, 20, 21, 30)
    }
    sources = {name: shades(each) for name, each in levels.items()}
    run = Run(running_total(), sources, backends=backends, precision="fp32", batch=4, stages=2)
    for name, each in levels.items():
        assert run.numbers(name) == np.cumsum(each).tolist()


def test_state_starts_anew_with_each_lap_and_for_a_name_used_again():
    with headrace.stream(
        running_total(), {"a": Source(shades([1, 2, 3]), loop=True)}, **REFERENCE
    ) as results:
        assert [result.value for result in itertools.islice(results, 7)] == [1, 3, 6, 1, 3, 6, 1]
        results.remove_stream("a")
        results.add_stream("a", shades([10, 20]))
        assert [result.value for result in results] == [10, 30]


def test_a_quantised_state_starts_at_its_zero_point_however_the_model_is_run():
    builder = headrace.GraphBuilder()
    quantization = headrace.Quantization([0.5], [100])
    picture = builder.input("picture", (1, 3, 1, 1))
    state = builder.input("state", (1, 3, 1, 1), np.uint8, quantization=quantization)
    total = builder.add(picture, builder.dequantize(state))
    builder.carry(state, builder.quantize(total, quantization))
    builder.output("total", total)
    model = headrace.load(builder.build(), head=lambda outputs, _: float(outputs["total"].flat[0]))
    assert model.predict(*shades([255]), **REFERENCE).value == 1
    assert Run(model, {"a": shades([255, 255])}).numbers("a") == [1, 2]


def test_crops_refuse_a_model_with_state():
    with pytest.raises(headrace.UsageError, match="carries state"):
        headrace.Crops(running_total())
