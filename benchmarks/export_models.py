"""Export well-known architectures to ONNX with seeded weights.

    python benchmarks/export_models.py FOLDER [NAME ...] [--exporter dynamo] [--opset 17]

Needs torch, torchvision and onnx. The YOLO models also need ultralytics, DINOv2 and RT-DETR transformers,
and `--exporter dynamo` onnxscript.
Default initialisation leaves biases at zero and lets activations fade, which would hide wrong kernels.
So every bias and gain is drawn at random, and each layer is scaled to the activations that reach it.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

CLASSIFIERS = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "regnet_y_400mf",
    "densenet121",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "vit_b_16",
    "swin_t",
)
YOLOS = ("yolov8n", "yolo11n", "yolo11n-seg", "yolo11n-pose", "yolo11n-obb", "yolov10n", "yolo26n")
NAMES = (*CLASSIFIERS, "unet", "dinov2_small", "rtdetr_r18", *YOLOS)


class UNet(nn.Module):
    """Goes up by transposed convolution and by bilinear resizing in turn."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128), classes: int = 5) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            if level % 2 == 0
            else nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(2 * width, width, 1))
            for level, width in enumerate(widths[-2::-1])
        )
        self.merge = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(channels: int, width: int) -> nn.Module:
        layer = torchvision.ops.Conv2dNormActivation
        return nn.Sequential(layer(channels, width), layer(width, width))

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


class Dinov2(nn.Module):
    """DINOv2-S, which gives the embedding of a picture."""

    def __init__(self) -> None:
        from transformers import Dinov2Config, Dinov2Model

        super().__init__()
        self.model = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))

    def forward(self, x: Tensor) -> Any:
        return self.model(x).pooler_output


class RtDetr(nn.Module):
    """RT-DETR with a ResNet-18, which gives [frames, 4 box coordinates and 80 logits, 300 queries]."""

    def __init__(self) -> None:
        from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

        super().__init__()
        backbone = RTDetrResNetConfig(
            depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
        )
        config = RTDetrConfig(
            backbone_config=backbone,
            freeze_backbone_batch_norms=False,
            encoder_in_channels=[128, 256, 512],
            hidden_expansion=0.5,
            decoder_layers=3,
            num_labels=80,
        )
        self.model = RTDetrForObjectDetection(config)

    def forward(self, x: Tensor) -> Any:
        found = self.model(x)
        return torch.cat([found.pred_boxes, found.logits], 2).transpose(1, 2)


_OWN_MODULES = {"unet": UNet, "dinov2_small": Dinov2, "rtdetr_r18": RtDetr}


def input_size(name: str) -> int:
    return 640 if name in (*YOLOS, "rtdetr_r18") else 518 if name == "dinov2_small" else 224


def seeded_module(name: str) -> nn.Module:
    """The PyTorch module of that name, in evaluation mode, with the same weights on every call."""
    torch.manual_seed(0)
    if name in YOLOS:
        return _seeded_yolo(name).model
    module = _OWN_MODULES[name]() if name in _OWN_MODULES else torchvision.models.get_model(name)
    _calibrate(module, _pictures(input_size(name)) * 4 - 2)
    return module


def _seeded_yolo(name: str) -> Any:
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    _calibrate(yolo.model, _pictures(320))
    return yolo


def _pictures(size: int) -> Tensor:
    """Values from 0 to 1, from white noise to smooth blobs, so that both noise and photos are in range."""
    coarse = [torch.rand(1, 3, cells, cells) for cells in (size, size // 4, size // 16, 4)]
    return torch.cat([nn.functional.interpolate(each, size, mode="bilinear") for each in coarse])


@torch.no_grad()
def _calibrate(module: nn.Module, pictures: Tensor) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith(("layer_scale", "lambda1")):
            parameter.uniform_(0.2, 0.6)
        elif parameter.requires_grad and not parameter.any():
            parameter.normal_(0, 0.1)
    with contextlib.ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
                layer.weight.uniform_(0.5, 1)
            if isinstance(layer, nn.BatchNorm2d):
                # A positive offset keeps most units active; centred ones make a deep random network chaotic.
                layer.bias.uniform_(0.5, 1.5)
                hooks.enter_context(layer.register_forward_pre_hook(_adopt_statistics))
            elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.weight.requires_grad:
                hooks.enter_context(layer.register_forward_pre_hook(_scale_weights))
        module.eval()(pictures)


def _adopt_statistics(layer: Any, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    layer.running_mean.copy_(mean)
    layer.running_var.copy_(variance + 0.1 * variance.mean())


def _scale_weights(layer: Any, inputs: tuple[Tensor]) -> None:
    products = layer.forward(inputs[0]) - layer.forward(torch.zeros_like(inputs[0][:1]))
    layer.weight /= products.square().mean().sqrt()


def export(name: str, path: Path, *, dynamo: bool, opset: int | None) -> None:
    if name in YOLOS:
        yolo = _seeded_yolo(name)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, contextlib.chdir(folder):
            # nms=False selects the end-to-end head of a model that has one.
            Path(yolo.export(format="onnx", imgsz=input_size(name), opset=opset, nms=False)).replace(path)
        return
    example = torch.zeros(1, 3, input_size(name), input_size(name))
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(seeded_module(name), (example,), path, dynamo=dynamo, opset_version=opset, **names)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export well-known architectures with seeded weights.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {', '.join(NAMES)}")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="torchscript")
    parser.add_argument("--opset", type=int)
    arguments = parser.parse_intermixed_args()
    dynamo = arguments.exporter == "dynamo"
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or NAMES:
        path = arguments.folder.resolve() / f"{name}{'.dynamo' if dynamo and name not in YOLOS else ''}.onnx"
        export(name, path, dynamo=dynamo, opset=arguments.opset)
        print(path)


if __name__ == "__main__":
    main()
