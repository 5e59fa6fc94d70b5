"""ResNets (He et al., 2015), with timm's names for their weights."""

from pathlib import Path

from headrace.graph.builder import GraphBuilder
from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def classifier(weights: Path, height: int, width: int, *, depth: int) -> Graph:
    builder = GraphBuilder(weights)
    features = backbone(builder, builder.input("images", (1, 3, height, width)), depth)
    pooled = builder.reduce(features, "mean", (2, 3), name="global_pool")
    builder.output("logits", builder.fully_connected(pooled, 1000, bias=True, name="fc"))
    return builder.build()


def backbone(builder: GraphBuilder, x: Tensor, depth: int, prefix: str = "") -> Tensor:
    """The last feature map, at 1/32 of the input's size."""
    x = builder.convolution(x, 64, 7, stride=2, pad=3, name=f"{prefix}conv1")
    x = builder.batch_normalization(x, activation="relu", name=f"{prefix}bn1")
    x = builder.pooling(x, "max", 3, stride=2, pad=1, name=f"{prefix}maxpool")
    for stage, count in enumerate(_BLOCK_COUNTS[depth]):
        width = 64 << stage
        for block in range(count):
            stride = 2 if stage > 0 and block == 0 else 1
            basic = [(width, 3, stride), (width, 3, 1)]
            bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            name = f"{prefix}layer{stage + 1}.{block}"
            x = _residual_block(builder, x, basic if depth < 50 else bottleneck, stride, name)
    return x


def _residual_block(
    builder: GraphBuilder, x: Tensor, convolutions: list[tuple[int, int, int]], stride: int, name: str
) -> Tensor:
    """Each convolution is (features, kernel, stride)."""
    shortcut, features = x, convolutions[-1][0]
    if stride != 1 or x.shape[1] != features:
        shortcut = builder.convolution(x, features, 1, stride=stride, name=f"{name}.downsample.0")
        shortcut = builder.batch_normalization(shortcut, name=f"{name}.downsample.1")
    for index, (features, kernel, step) in enumerate(convolutions, start=1):
        x = builder.convolution(x, features, kernel, stride=step, pad=kernel // 2, name=f"{name}.conv{index}")
        activation = "relu" if index < len(convolutions) else None
        x = builder.batch_normalization(x, activation=activation, name=f"{name}.bn{index}")
    return builder.add(x, shortcut, activation="relu", name=name)
