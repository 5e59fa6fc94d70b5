"""Compares the zoo's models with their publishers' implementations, timm and transformers, on a photo.

    python benchmarks/zoo_agreement.py photo.jpg [MODEL ...] [--backend opencl] [--precision fp32]

Needs torch, timm, pillow and transformers, none of which Headrace depends on.
"""

import argparse
import sys

import numpy as np
import timm
import torch
from PIL import Image
from transformers import AutoModel, AutoModelForObjectDetection, ViTForImageClassification

import headrace
from headrace import zoo

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
DETECTORS = {"detr-resnet-50": "facebook/detr-resnet-50", "dfine-nano": "ustc-community/dfine-nano-coco"}
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@torch.no_grad()
def peer_outputs(name, images):
    pixels = torch.from_numpy(images)
    if name in DETECTORS:
        found = AutoModelForObjectDetection.from_pretrained(DETECTORS[name])(pixels)
        outputs = {key: found[key] for key in ("logits", "pred_boxes")}
    elif name == "vit-base":
        model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        outputs = model(pixels, interpolate_pos_encoding=True)
    elif name == "dinov2-small":
        outputs = {"embedding": AutoModel.from_pretrained(f"facebook/{name}")(pixels).pooler_output}
    else:
        outputs = {"logits": timm.create_model(f"{name}.a1_in1k", True).eval()(pixels)}
    return {key: value.numpy() for key, value in outputs.items()}


def findings(logits, labels):
    """The likely class of the picture, or of each query. A column past the labels means "no object"."""
    scores = torch.from_numpy(logits).softmax(-1).flatten(end_dim=-2)[:, : len(labels)].numpy()
    return ", ".join(f"{labels[row.argmax()]} {row.max():.3f}" for row in scores if row.max() > 0.2)


def agrees(name, photo, arguments):
    graph = zoo.build(name, arguments.size and tuple(arguments.size))
    height, width = graph.inputs[0].shape[2:]
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))
    images = ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32)
    expected = peer_outputs(name, images)
    engine = headrace.Engine(graph, backends=[arguments.backend], precision=arguments.precision)
    actual = engine.run({"images": images})

    errors = {
        key: np.linalg.norm(y - expected[key]) / np.linalg.norm(expected[key]) for key, y in actual.items()
    }
    print(
        f"{name} at {width}x{height}, relative L2 error:",
        *(f"{key} {error:.1e}" for key, error in errors.items()),
    )
    for who, outputs in (("headrace", actual), ("peer", expected)) if "logits" in actual else ():
        print(f"  {who}: {findings(outputs['logits'], graph.metadata['labels'].splitlines())}")
    return all(error <= TOLERANCES[arguments.precision] for error in errors.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("models", nargs="*", default=zoo.NAMES)
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    photo = Image.open(arguments.photo).convert("RGB")
    verdicts = [agrees(name, photo, arguments) for name in arguments.models]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
