"""D-FINE-N (Peng et al., 2024), with Transformers' names for its weights."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array, Tensor
from headrace.zoo import hgnet
from headrace.zoo.checkpoint import Checkpoint

_STRIDE, _HEADS, _QUERIES = 32, 8, 300
_BINS = 33  # of the distribution that each edge of a box is chosen from
_EDGE_SCALE = 4
_LIKELIEST_BINS = 4


def detector(weights: Path, height: int, width: int) -> Graph:
    if height % _STRIDE or width % _STRIDE or 5 * height * width < _QUERIES * _STRIDE**2:
        raise UsageError(f"D-FINE cannot take {width}x{height}. Give multiples of 32, for at least 256x256.")
    net = Checkpoint(weights)
    stages = hgnet.backbone(net, net.input("images", (1, 3, height, width)), "model.backbone.model")
    projections = net.numbered("model.encoder_input_proj")
    fine, coarse = (
        net.normalised_convolution(maps, f"{name}.0", f"{name}.1")
        for maps, name in zip(stages[-2:], projections, strict=True)
    )
    logits, boxes = _decode(net, _encode(net, fine, coarse, "model.encoder"), "model.decoder")
    net.output("logits", logits)
    net.output("pred_boxes", boxes)
    return net.build()


def _encode(net: Checkpoint, fine: Tensor, coarse: Tensor, name: str) -> list[Tensor]:
    """Attention within the coarse maps, which then pass down to the fine ones and back."""
    _, features, rows, columns = coarse.shape
    layer, positions = f"{name}.encoder.0.layers.0", net.constant(_sine_positions(rows, columns, features))
    x = _feed_forward(net, _attend(net, net.tokens(coarse), positions, layer), layer, "gelu")
    coarse = net.permute(net.reshape(x, (1, rows, columns, features)), (0, 3, 1, 2))
    coarse = _unit(net, coarse, f"{name}.lateral_convs.0", activation=None)
    fine = _fuse(net, [net.resize(coarse, scale=2), fine], f"{name}.fpn_blocks.0")
    down = _unit(net, fine, f"{name}.downsample_convs.0.conv1", activation=None)
    down = _unit(net, down, f"{name}.downsample_convs.0.conv2", stride=2, activation=None)
    return [fine, _fuse(net, [down, coarse], f"{name}.pan_blocks.0")]


def _unit(net: Checkpoint, x: Tensor, name: str, stride: int = 1, activation: str | None = "swish") -> Tensor:
    return net.normalised_convolution(x, f"{name}.conv", f"{name}.norm", stride, activation)


def _fuse(net: Checkpoint, maps: Sequence[Tensor], name: str) -> Tensor:
    parts = list(net.split(_unit(net, net.concatenate(maps, 1), f"{name}.conv1"), 2, 1))
    for step in (1, 2):
        x, shortcut = (_unit(net, parts[-1], f"{name}.csp_rep{step}.conv{side}") for side in (1, 2))
        for block in net.numbered(f"{name}.csp_rep{step}.bottlenecks"):
            wide, narrow = (_unit(net, x, f"{block}.conv{side}", activation=None) for side in (1, 2))
            x = net.add(wide, narrow, activation="swish")
        parts.append(_unit(net, net.add(x, shortcut), f"{name}.conv{step + 1}"))
    return _unit(net, net.concatenate(parts, 1), f"{name}.conv4")


def _decode(net: Checkpoint, maps: Sequence[Tensor], name: str) -> tuple[Tensor, Tensor]:
    """Each layer adds to a distribution over how far each edge lies from the first layer's box."""
    heads = f"{name}." if net.has(f"{name}.bbox_embed") else ""  # tied weights are saved under one name
    x, box_logits = _best_queries(net, maps)
    boxes, edges = net.activation(box_logits, "sigmoid"), net.constant(0.0)
    for index, layer in enumerate(net.numbered(f"{name}.layers")):
        positions = net.minimum(net.maximum(_perceptron(net, boxes, f"{name}.query_pos_head"), -10.0), 10.0)
        before, x = x, _attend(net, x, positions, layer)
        seen = _look(net, net.add(x, positions), boxes, maps, f"{layer}.encoder_attn")
        x = _feed_forward(net, _gate(net, x, seen, f"{layer}.gateway"), layer, "relu")
        if index == 0:
            first = net.add(_perceptron(net, x, f"{name}.pre_bbox_head"), box_logits, activation="sigmoid")
        change = _perceptron(net, net.add(x, before) if index else x, f"{heads}bbox_embed.{index}")
        edges = net.add(edges, change)
        chances = net.softmax(net.reshape(edges, (1, _QUERIES, 4, _BINS)))
        boxes = _moved(net, first, chances)
    likeliest, _ = net.top_k(chances, _LIKELIEST_BINS)
    sureness = net.concatenate([likeliest, net.reduce(likeliest, "mean", (3,), keep_dims=True)], 3)
    quality = _perceptron(
        net, net.reshape(sureness, (1, _QUERIES, -1)), f"{name}.lqe_layers.{index}.reg_conf"
    )
    return net.add(net.linear(x, f"{heads}class_embed.{index}"), quality), boxes


def _best_queries(net: Checkpoint, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The cells that look most like objects, and the logits of their boxes."""
    anchors = np.concatenate(
        [_anchors(each.shape[2], each.shape[3], 0.05 * 2**level) for level, each in enumerate(maps)]
    )
    is_inside = ((anchors > 0.01) & (anchors < 0.99)).all(1, keepdims=True)
    cells = net.multiply(net.concatenate(list(map(net.tokens, maps)), 1), net.constant(is_inside * 1.0))
    cells = net.layer_normalization(net.linear(cells, "model.enc_output.0"), name="model.enc_output.1")
    _, best = net.top_k(net.reduce(net.linear(cells, "model.enc_score_head"), "max", (0, 2)), _QUERIES)
    queries, limit = net.gather(cells, best, 1), np.log(1e5)
    anchor_logits = net.constant(np.where(is_inside, np.log(anchors / (1 - anchors)), 1e4))
    logits = net.add(_perceptron(net, queries, "model.enc_bbox_head"), net.gather(anchor_logits, best, 0))
    return queries, net.minimum(net.maximum(logits, -limit), limit)


def _look(net: Checkpoint, x: Tensor, boxes: Tensor, maps: Sequence[Tensor], name: str) -> Tensor:
    """Deformable attention: each head of each query samples a few points of each level, around its box."""

    def by_head(module: str, columns: int) -> Tensor:
        table = net.reshape(net.linear(x, f"{name}.{module}"), (_QUERIES, _HEADS, -1, columns))
        return net.permute(table, (1, 0, 2, 3))

    offsets = by_head("sampling_offsets", 2)
    weights = net.softmax(net.reshape(by_head("attention_weights", 1), (_HEADS, 1, _QUERIES, -1)))
    centres, sizes = net.split(net.reshape(boxes, (1, _QUERIES, 1, 4)), 2, 3)
    reach = net.multiply(sizes, len(maps) / offsets.shape[2])  # on a grid that runs from -1 to 1
    grid = net.add(net.multiply(offsets, reach), net.subtract(net.multiply(centres, 2.0), 1.0))
    samples = [
        net.grid_sample(net.reshape(each, (_HEADS, -1, *each.shape[2:])), points)
        for each, points in zip(maps, net.split(grid, len(maps), 2), strict=True)
    ]
    mixed = net.reduce(net.multiply(net.concatenate(samples, 3), weights), "sum", (3,))
    return net.permute(net.reshape(mixed, (1, -1, _QUERIES)), (0, 2, 1))


def _moved(net: Checkpoint, boxes: Tensor, chances: Tensor) -> Tensor:
    """Boxes as centre and size, with each edge at its expected distance. The bins widen away from zero."""
    steps = np.append(3 ** (np.arange(1, _BINS // 2) / (_BINS // 2 - 1)) - 1, _EDGE_SCALE)
    distances = net.constant(np.concatenate([-steps[::-1], [0], steps]) / _EDGE_SCALE + 0.5)
    low, high = net.split(net.reduce(net.multiply(chances, distances), "sum", (3,)), 2, 2)
    centres, sizes = net.split(boxes, 2, 2)
    shift = net.multiply(net.multiply(net.subtract(high, low), 0.5), sizes)
    return net.concatenate([net.add(centres, shift), net.multiply(net.add(low, high), sizes)], 2)


def _attend(net: Checkpoint, x: Tensor, positions: Tensor, layer: str) -> Tensor:
    name, placed = f"{layer}.self_attn", net.add(x, positions)
    query, key = (net.linear(placed, f"{name}.{part}_proj") for part in "qk")
    mixed = net.attention(query, key, net.linear(x, f"{name}.v_proj"), _HEADS, name)
    return net.layer_normalization(
        net.add(net.linear(mixed, f"{name}.out_proj"), x), name=f"{name}_layer_norm"
    )


def _feed_forward(net: Checkpoint, x: Tensor, layer: str, activation: str) -> Tensor:
    change = net.linear(net.linear(x, f"{layer}.fc1", activation), f"{layer}.fc2")
    return net.layer_normalization(net.add(change, x), name=f"{layer}.final_layer_norm")


def _gate(net: Checkpoint, x: Tensor, seen: Tensor, name: str) -> Tensor:
    keep, take = net.split(net.linear(net.concatenate([x, seen], 2), f"{name}.gate", "sigmoid"), 2, 2)
    return net.layer_normalization(
        net.add(net.multiply(keep, x), net.multiply(take, seen)), name=f"{name}.norm"
    )


def _perceptron(net: Checkpoint, x: Tensor, name: str) -> Tensor:
    hidden = len(list(net.numbered(f"{name}.layers"))[1:])
    for index in range(hidden):
        x = net.linear(x, f"{name}.layers.{index}", "relu")
    return net.linear(x, f"{name}.layers.{hidden}")


def _anchors(rows: int, columns: int, side: float) -> Array:
    cells = itertools.product((np.arange(rows) + 0.5) / rows, (np.arange(columns) + 0.5) / columns)
    return np.array([(x, y, side, side) for y, x in cells])


def _sine_positions(rows: int, columns: int, features: int) -> Array:
    """[rows * columns, features]: the sines and the cosines of the row, then those of the column."""
    periods = 10000 ** (np.arange(features // 4) / (features // 4))
    angles = np.indices((rows, columns)).reshape(2, -1).T[..., None] / periods
    return np.stack([np.sin(angles), np.cos(angles)], 2).reshape(rows * columns, features)
