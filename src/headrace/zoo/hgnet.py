"""HGNetV2, the backbone of D-FINE, with Transformers' names for its weights."""

from headrace.graph.tensor import Tensor
from headrace.zoo.checkpoint import Checkpoint


def backbone(net: Checkpoint, images: Tensor, prefix: str) -> list[Tensor]:
    """Each stage's maps, at 1/4 to 1/32 of the input's size."""
    x, maps = _stem(net, images, f"{prefix}.embedder"), []
    for stage in net.numbered(f"{prefix}.encoder.stages"):
        if net.has(f"{stage}.downsample"):
            x = _unit(net, x, f"{stage}.downsample", stride=2, activation=None)
        for index, block in enumerate(net.numbered(f"{stage}.blocks")):
            x = net.add(x, _block(net, x, block)) if index else _block(net, x, block)
        maps.append(x)
    return maps


def _stem(net: Checkpoint, images: Tensor, name: str) -> Tensor:
    def padded(x: Tensor) -> Tensor:
        return net.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])

    x = padded(_unit(net, images, f"{name}.stem1", stride=2))
    branch = _unit(net, padded(_unit(net, x, f"{name}.stem2a")), f"{name}.stem2b")
    x = net.concatenate([net.pooling(x, "max", 2), branch], 1)
    return _unit(net, _unit(net, x, f"{name}.stem3", stride=2), f"{name}.stem4")


def _block(net: Checkpoint, x: Tensor, name: str) -> Tensor:
    steps = [x]
    for layer in net.numbered(f"{name}.layers"):
        if net.has(f"{layer}.conv1"):
            x = _unit(net, _unit(net, x, f"{layer}.conv1", activation=None), f"{layer}.conv2")
        else:
            x = _unit(net, x, layer)
        steps.append(x)
    return _unit(net, _unit(net, net.concatenate(steps, 1), f"{name}.aggregation.0"), f"{name}.aggregation.1")


def _unit(net: Checkpoint, x: Tensor, name: str, stride: int = 1, activation: str | None = "relu") -> Tensor:
    x = net.normalised_convolution(x, f"{name}.convolution", f"{name}.normalization", stride, activation)
    if net.has(f"{name}.lab"):
        x = net.add(net.multiply(x, net.constant(f"{name}.lab.scale")), net.constant(f"{name}.lab.bias"))
    return x
