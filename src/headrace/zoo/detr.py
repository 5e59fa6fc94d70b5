"""DETR (Carion et al., 2020), with the weight names of facebook/detr-resnet-50."""

from pathlib import Path

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.tensor import Array, Tensor
from headrace.zoo import resnet
from headrace.zoo.checkpoint import Checkpoint

_WIDTH, _HEADS, _LAYERS, _QUERIES = 256, 8, 6, 100


def detector(weights: Path, height: int, width: int) -> Graph:
    builder = Checkpoint(weights)
    images = builder.input("images", (1, 3, height, width))
    features = resnet.backbone(builder, images, 50, "model.backbone.conv_encoder.model.")
    features = builder.convolution(features, _WIDTH, 1, bias=True, name="model.input_projection")
    positions = builder.constant(_sine_positions(*features.shape[2:]), name="positions")
    memory = builder.tokens(features)
    for layer in range(_LAYERS):
        name = f"model.encoder.layers.{layer}"
        placed = builder.add(memory, positions)
        memory = _attend(builder, memory, placed, placed, memory, f"{name}.self_attn")
        memory = _feed_forward(builder, memory, name)
    x = _decode(builder, memory, builder.add(memory, positions))
    builder.output("logits", builder.linear(x, "class_labels_classifier"))
    for layer in range(2):
        x = builder.linear(x, f"bbox_predictor.layers.{layer}", "relu")
    builder.output("pred_boxes", builder.linear(x, "bbox_predictor.layers.2", "sigmoid"))
    return builder.build()


def _decode(builder: Checkpoint, memory: Tensor, placed_memory: Tensor) -> Tensor:
    queries = builder.constant("model.query_position_embeddings.weight", (_QUERIES, _WIDTH))
    x = builder.constant(0.0, (1, _QUERIES, _WIDTH))
    for layer in range(_LAYERS):
        name = f"model.decoder.layers.{layer}"
        placed = builder.add(x, queries)
        x = _attend(builder, x, placed, placed, x, f"{name}.self_attn")
        x = _attend(builder, x, builder.add(x, queries), placed_memory, memory, f"{name}.encoder_attn")
        x = _feed_forward(builder, x, name)
    return builder.layer_normalization(x, name="model.decoder.layernorm")


def _sine_positions(rows: int, columns: int) -> Array:
    """[rows * columns, width]: waves of the row, then waves of the column."""
    periods = 10000 ** (np.arange(_WIDTH // 4) / (_WIDTH // 4))
    places = (np.indices((rows, columns)).reshape(2, -1).T + 1) / np.array([rows, columns])
    angles = 2 * np.pi * places[..., None] / periods
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(rows * columns, _WIDTH)


def _attend(builder: Checkpoint, x: Tensor, query: Tensor, key: Tensor, value: Tensor, name: str) -> Tensor:
    query, key, value = map(builder.linear, (query, key, value), (f"{name}.{part}_proj" for part in "qkv"))
    total = builder.add(
        builder.linear(builder.attention(query, key, value, _HEADS, name), f"{name}.out_proj"), x
    )
    return builder.layer_normalization(total, name=f"{name}_layer_norm")


def _feed_forward(builder: Checkpoint, x: Tensor, name: str) -> Tensor:
    hidden = builder.linear(x, f"{name}.fc1", "relu")
    total = builder.add(builder.linear(hidden, f"{name}.fc2"), x)
    return builder.layer_normalization(total, name=f"{name}.final_layer_norm")
