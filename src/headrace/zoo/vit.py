"""ViT (Dosovitskiy et al., 2020) and DINOv2 (Oquab et al., 2023), with Transformers' names for weights."""

import math
from pathlib import Path

import attrs

from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor
from headrace.zoo.checkpoint import Checkpoint

_HEAD_DEPTH = 64


@attrs.frozen
class _Family:
    prefix: str
    norms: tuple[str, str]
    feed_forward: tuple[str, str]
    epsilon: float


_VIT = _Family("vit.", ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense"), 1e-12)
_DINOV2 = _Family("", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2"), 1e-6)


def classifier(weights: Path, height: int, width: int) -> Graph:
    net = Checkpoint(weights)
    net.output("logits", net.linear(_embedding(net, _VIT, height, width), "classifier"))
    return net.build()


def dinov2(weights: Path, height: int, width: int) -> Graph:
    net = Checkpoint(weights)
    net.output("embedding", _embedding(net, _DINOV2, height, width))
    return net.build()


def _embedding(net: Checkpoint, family: _Family, height: int, width: int) -> Tensor:
    """The class token after the last layer, [1, features]."""
    x = _patches(net, net.input("images", (1, 3, height, width)), f"{family.prefix}embeddings")
    for name in net.numbered(f"{family.prefix}encoder.layer"):
        y = net.layer_normalization(x, epsilon=family.epsilon, name=f"{name}.{family.norms[0]}")
        query, key, value = (
            net.linear(y, f"{name}.attention.attention.{part}") for part in ("query", "key", "value")
        )
        y = net.attention(query, key, value, x.shape[2] // _HEAD_DEPTH, f"{name}.attention")
        x = _add_scaled(net, x, net.linear(y, f"{name}.attention.output.dense"), f"{name}.layer_scale1")
        y = net.layer_normalization(x, epsilon=family.epsilon, name=f"{name}.{family.norms[1]}")
        y = net.linear(y, f"{name}.{family.feed_forward[0]}", "gelu")
        x = _add_scaled(net, x, net.linear(y, f"{name}.{family.feed_forward[1]}"), f"{name}.layer_scale2")
    token = net.slice(x, (0, 0, 0), (1, 1, x.shape[2]))
    token = net.layer_normalization(token, epsilon=family.epsilon, name=f"{family.prefix}layernorm")
    return net.reshape(token, (1, -1), name="embedding")


def _patches(net: Checkpoint, images: Tensor, name: str) -> Tensor:
    """The class token and then each patch, with positions that are resized to this input."""
    projection = f"{name}.patch_embeddings.projection"
    features, _, patch, _ = net.shape(projection)
    maps = net.convolution(images, features, patch, stride=patch, bias=True, name=projection)
    positions = net.constant(f"{name}.position_embeddings")
    count = positions.shape[1] - 1
    first, grid = net.split(positions, (1, count), 1)
    grid = net.permute(net.reshape(grid, (1, math.isqrt(count), -1, features)), (0, 3, 1, 2))
    placed = net.add(net.tokens(maps), net.tokens(net.resize(grid, maps.shape[2:], mode="cubic")))
    return net.concatenate([net.add(net.constant(f"{name}.cls_token"), first), placed], 1)


def _add_scaled(net: Checkpoint, x: Tensor, change: Tensor, name: str) -> Tensor:
    return net.add(x, net.multiply(change, net.constant(f"{name}.lambda1")) if net.has(name) else change)
