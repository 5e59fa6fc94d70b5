"""Recognises deformable attention: samples of several maps, joined, weighted and summed."""

import itertools

from headrace.graph.ops.movement import Concat
from headrace.graph.ops.reduction import Reduce
from headrace.graph.ops.sampling import DeformableSample, GridSample
from headrace.graph.passes.matching import behind_reshape, either_way, operands
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor


def _find_deformable(writer: Rewriter, op: Reduce, terms: Tensor) -> Tensor | None:
    if op != Reduce("sum", [3]) or terms.rank != 4:
        return None
    images, _, queries, points = terms.shape
    for samples, weights in either_way(operands(writer, terms, "mul")):
        if samples.shape != terms.shape or weights.shape != (images, 1, queries, points):
            continue
        joined = behind_reshape(writer, samples)  # the maps may have been stacked, and then flattened
        concat = writer.source(joined, Concat)
        parts = concat[1] if concat and concat[0].axis == 3 else (joined,)
        unshaped = [behind_reshape(writer, part) for part in parts]
        maps = [found for part in unshaped if (found := writer.source(part, GridSample))]
        fit = all(each.shape[:3] == terms.shape[:3] for each in (joined, *unshaped))
        if fit and len(maps) == len(parts) and len({sampling for sampling, _ in maps}) == 1:
            inputs = itertools.chain.from_iterable(pair for _, pair in maps)
            return writer.apply(DeformableSample(maps[0][0]), weights, *inputs)
    return None


RULES = (Rule(Reduce, _find_deformable),)
