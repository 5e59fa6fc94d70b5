"""Compares the zoo's D-FINE-N with Transformers' on seeded weights, so that it needs no download.

    python benchmarks/dfine_agreement.py [--backend opencl]
    python benchmarks/dfine_agreement.py --slim tests/zoo/slim_dfine.safetensors

`--slim` writes the tests' checkpoint instead: the same layers, but narrow, with Transformers' outputs.
Needs torch and transformers, neither of which Headrace depends on.
"""

import argparse
import copy
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

import headrace
from headrace.zoo import dfine

TOLERANCE = 1e-4


def seeded(slim):
    stem, middle, out = (
        ([4, 4, 4], [2] * 4, [4, 4, 4, 4]) if slim else ([16] * 3, [16, 32, 64, 128], [64, 256, 512, 1024])
    )
    width, hidden = (16, 8) if slim else (128, 512)
    backbone = HGNetV2Config(
        stem_channels=[3, *stem[1:]],
        stage_in_channels=[stem[2], *out[:3]],
        stage_mid_channels=middle,
        stage_out_channels=out,
        hidden_sizes=out,
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[1 if slim else 3] * 4,
        use_learnable_affine_block=True,
        out_indices=[3, 4],
    )
    config = DFineConfig(
        backbone_config=backbone,
        **dict.fromkeys(["d_model", "encoder_hidden_dim"], width),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], hidden),
        encoder_in_channels=out[2:],
        decoder_in_channels=[width] * 2,
        feat_strides=[16, 32],
        encode_proj_layers=[1],
        num_feature_levels=2,
        decoder_n_points=[6, 6],
        decoder_layers=2 if slim else 3,
        hidden_expansion=0.34,
        depth_mult=0.34 if slim else 0.5,
        num_labels=3 if slim else 80,
        freeze_backbone_batch_norms=False,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    model = DFineForObjectDetection(config).eval()
    for name, values in model.named_parameters():
        if values.ndim > 1:
            values.normal_(std=values[0].numel() ** -0.5)
        elif values.requires_grad:
            values.uniform_(-0.2, 0.2).add_(name.endswith(("weight", "scale")))
            if name.endswith(("normalization.weight", ".norm.weight")):
                values.mul_(0.3)  # at full gain, so many untrained layers magnify rounding a thousandfold
    return model


def waves(height, width):
    rows, columns = np.indices((height, width))
    return np.float32([[np.sin(rows * columns / 999 + c) + np.cos(columns * (c + 1) / 17) for c in range(3)]])


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--slim", type=Path)
    arguments = parser.parse_args()
    model, size = seeded(arguments.slim), (256, 320) if arguments.slim else (640, 640)
    images = waves(*size)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # untrained statistics would let the maps fade out
            norm.train().momentum = 1
    model(torch.from_numpy(images))
    outputs = copy.deepcopy(model).eval().double()(torch.from_numpy(images).double())
    expected = {name: outputs[name].float().numpy() for name in ("logits", "pred_boxes")}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)  # under the names that published checkpoints have
        weights = Path(folder, "model.safetensors")
        if arguments.slim:
            used = {
                key: value
                for key, value in load_file(weights).items()
                if key.startswith("model.") and value.ndim
            }
            save_file(used | expected, arguments.slim)
            return True
        graph = dfine.detector(weights, *size)
    actual = headrace.Engine(graph, backends=[arguments.backend]).run({"images": images})
    # Queries with near-equal scores may swap places.
    order = np.abs(expected["logits"][0, :, None] - actual["logits"]).sum(2).argmin(1)
    errors = {
        name: np.linalg.norm(actual[name][:, order] - y) / np.linalg.norm(y) for name, y in expected.items()
    }
    print("relative L2 error:", *(f"{name} {error:.1e}" for name, error in errors.items()))
    return max(errors.values()) <= TOLERANCE


if __name__ == "__main__":
    raise SystemExit(not main())
