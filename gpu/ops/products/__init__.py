"""Convolutions and matrix products: each is brought into one form, and given to a kernel family."""

import functools

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.precision import GEOMETRY_DEPTH
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import Order, View
from headrace.gpu.ops.products import cpu, depthwise, portable, tensor_cores, winograd
from headrace.gpu.ops.products.halves import fits_half
from headrace.gpu.ops.products.product import Product
from headrace.graph.graph import Node
from headrace.graph.ops.products import Conv, MatMul


@lowers(Conv, fuses=True)
def _convolution(lowering: Lowering, node: Node, op: Conv) -> None:
    x, weights, *biases = map(lowering.view, node.inputs)
    result = lowering.result(_moved_last(x.rank, 2)).rearranged(lambda view: _last(view, 2))
    for bias in biases:
        result = result.after_adding(bias)
    if result.output.size == 0:
        return
    is_depthwise = op.groups == x.shape[2] == weights.shape[1]
    if is_depthwise and op.window.size[-1] <= depthwise.MAX_WINDOW:
        by_channel = weights.transposed([0, *range(3, weights.rank), 1])
        depthwise.convolve(lowering, _last(x, 2), by_channel, result, op)
        return

    def by_group(view: View) -> View:
        """From [frames, batch, *spatial, channels] to [frames, batch, group, *spatial, its channels]."""
        last = view.rank - 1
        return view.split(last, op.groups).transposed([0, 1, last, *range(2, last), last + 1])

    weights = _last(weights.split(1, op.groups), 3)
    weights = weights.broadcast((*x.shape[:2], *weights.shape[1:]))
    product = Product(by_group(_last(x, 2)), weights, result.rearranged(by_group), op.window, op.zero_point)
    sides = (
        [winograd.DIRECT]
        if _uses_tensor_cores(lowering, product)
        else winograd.tile_sides(product, op, lowering.target)
    )
    layer = f"winograd {lowering.target.family} {x.dtype} {x.shape} features={product.features}"
    side = lowering.choose(layer, sides) if len(sides) > 1 else sides[0]
    if side == winograd.DIRECT:
        _multiply(lowering, product)
    else:  # transformed values need the range and the digits of singles
        multiply = cpu.multiply if lowering.target.is_cpu else portable.multiply
        winograd.convolve(lowering, product, side, functools.partial(multiply, lowering))


@lowers(MatMul, fuses=True)
def _matrix_product(lowering: Lowering, node: Node, op: MatMul) -> None:
    left, right = map(lowering.view, node.inputs)
    result = lowering.result()
    *leading, features = result.shape
    if result.output.size == 0 or left.shape[-1] == 0:
        lowering.each_element("each_element.cl", result, {})
        return
    right = _last(right, right.rank - 2)
    weights = right.split(right.rank - 2, 1).broadcast((*leading, features, left.shape[-1]))
    x = left.broadcast((*leading, left.shape[-1]))
    _multiply(lowering, Product(x, weights, result, zero_point=op.zero_point))


def _multiply(lowering: Lowering, product: Product) -> None:
    if lowering.target.is_cpu:
        cpu.multiply(lowering, product)
    elif _uses_tensor_cores(lowering, product):
        tensor_cores.multiply(lowering, product)
    else:
        portable.multiply(lowering, product)


def _uses_tensor_cores(lowering: Lowering, product: Product) -> bool:
    target, dtype = lowering.target, product.result.dtype
    may_be_points = not product.window.rank and product.depth <= GEOMETRY_DEPTH
    in_halves = dtype == np.float16 or (target.half and dtype == np.float32 and not may_be_points)
    return target.has_ptx and in_halves and fits_half(product.weights)


def _moved_last(rank: int, axis: int) -> Order:
    return (*range(axis), *range(axis + 1, rank), axis)


def _last(view: View, axis: int) -> View:
    return view.transposed(_moved_last(view.rank, axis))
