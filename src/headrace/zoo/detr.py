"""DETR (Carion et al., 2020), with the weight names of facebook/detr-resnet-50."""

from pathlib import Path

import numpy as np

from headrace.graph.builder import GraphBuilder
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array, Tensor
from headrace.zoo import resnet

_WIDTH, _HEADS, _HIDDEN, _LAYERS, _QUERIES = 256, 8, 2048, 6, 100
_CLASSES = 92  # COCO's 91 ids, then "no object"


def detector(weights: Path, height: int, width: int) -> Graph:
    builder = GraphBuilder(weights)
    images = builder.input("images", (1, 3, height, width))
    features = resnet.backbone(builder, images, 50, "model.backbone.conv_encoder.model.")
    features = builder.convolution(features, _WIDTH, 1, bias=True, name="model.input_projection")
    positions = builder.constant(_sine_positions(*features.shape[2:]), name="positions")
    memory = builder.reshape(builder.permute(features, (0, 2, 3, 1)), (1, -1, _WIDTH))
    for layer in range(_LAYERS):
        name = f"model.encoder.layers.{layer}"
        placed = builder.add(memory, positions)
        memory = _attend(builder, memory, placed, placed, memory, f"{name}.self_attn")
        memory = _feed_forward(builder, memory, name)
    x = _decode(builder, memory, builder.add(memory, positions))
    builder.output("logits", _linear(builder, x, _CLASSES, "class_labels_classifier"))
    for layer in range(2):
        x = _linear(builder, x, _WIDTH, f"bbox_predictor.layers.{layer}", "relu")
    builder.output("pred_boxes", _linear(builder, x, 4, "bbox_predictor.layers.2", "sigmoid"))
    return builder.build()


def _decode(builder: GraphBuilder, memory: Tensor, placed_memory: Tensor) -> Tensor:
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


def _linear(
    builder: GraphBuilder, x: Tensor, features: int, name: str, activation: str | None = None
) -> Tensor:
    return builder.fully_connected(x, features, bias=True, flatten=False, activation=activation, name=name)


def _attend(builder: GraphBuilder, x: Tensor, query: Tensor, key: Tensor, value: Tensor, name: str) -> Tensor:
    def by_head(tokens: Tensor, order: tuple[int, ...]) -> Tensor:
        return builder.permute(builder.reshape(tokens, (-1, _HEADS, _WIDTH // _HEADS)), order)

    query = builder.multiply(_linear(builder, query, _WIDTH, f"{name}.q_proj"), (_WIDTH // _HEADS) ** -0.5)
    key, value = (
        _linear(builder, key, _WIDTH, f"{name}.k_proj"),
        _linear(builder, value, _WIDTH, f"{name}.v_proj"),
    )
    scores = builder.matmul(by_head(query, (1, 0, 2)), by_head(key, (1, 2, 0)), name=f"{name}.scores")
    mixed = builder.matmul(builder.softmax(scores), by_head(value, (1, 0, 2)), name=f"{name}.mix")
    mixed = builder.reshape(builder.permute(mixed, (1, 0, 2)), x.shape)
    total = builder.add(_linear(builder, mixed, _WIDTH, f"{name}.out_proj"), x)
    return builder.layer_normalization(total, name=f"{name}_layer_norm")


def _feed_forward(builder: GraphBuilder, x: Tensor, name: str) -> Tensor:
    hidden = _linear(builder, x, _HIDDEN, f"{name}.fc1", "relu")
    total = builder.add(_linear(builder, hidden, _WIDTH, f"{name}.fc2"), x)
    return builder.layer_normalization(total, name=f"{name}.final_layer_norm")
