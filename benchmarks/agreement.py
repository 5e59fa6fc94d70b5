"""Compare Headrace with ONNX Runtime on ONNX models.

    python benchmarks/agreement.py MODEL... [--precision fp16] [--device gpu] [--backends opencl] [--size 320]

Prints the relative L2 error of each output on a seeded input, and exits with 1 if one is past the limit.
"""

import argparse
import ast
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

import headrace
from headrace.graph.importers import read_model
from headrace.graph.tensor import Array, Tensor

LIMITS = {"fp32": 1e-4, "fp16": 1e-2}


def relative_error(actual: Array, expected: Array) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30))


def parts(output: Array, metadata: Mapping[str, str]) -> dict[str, Array]:
    """A detector's output in parts of like size, since coordinates would hide wrong scores."""
    if output.ndim != 3:
        return {"": output}
    if "names" not in metadata:
        is_yolox = output.shape[1] > output.shape[2] > 5 and output.shape[1] % 21 == 0  # cells of 3 strides
        return {"boxes": output[..., :4], "scores": output[..., 4:]} if is_yolox else {"": output}
    if metadata.get("end2end") == "True":
        # Rows with nearly equal scores may change places, so each column is compared in sorted order.
        columns = np.sort(output, axis=1)
        return {"boxes": columns[..., :4], "scores": columns[..., 4]}
    stop = 4 + len(ast.literal_eval(metadata["names"]))
    found = {"boxes": output[:, :4], "scores": output[:, 4:stop], "extras": output[:, stop:]}
    if metadata.get("task") == "pose":
        points = found.pop("extras").reshape(-1, 3, output.shape[2])
        found |= {"keypoints": points[:, :2], "visibility": points[:, 2]}
    return {name: part for name, part in found.items() if part.size}


def seeded_input(tensor: Tensor, peak: float) -> Array:
    values = np.random.default_rng(0).random(tensor.shape)
    return (values * (peak if tensor.dtype.kind == "f" else 255)).astype(tensor.dtype)


def compare(path: Path, arguments: argparse.Namespace) -> Iterator[tuple[str, float]]:
    def fixed(name: str, declared: tuple[int | None, ...]) -> list[int]:
        return [size or (arguments.size if axis else 1) for axis, size in enumerate(declared)]

    graph = read_model(path, input_shapes=fixed)
    feeds = {tensor.name: seeded_input(tensor, arguments.peak) for tensor in graph.inputs}
    backends = arguments.backends.split(",")
    engine = headrace.Engine(graph, backends=backends, device=arguments.device, precision=arguments.precision)
    expected = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)
    for (name, actual), wanted in zip(engine.run(feeds).items(), expected, strict=True):
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            yield f"{name} has another shape or dtype", np.inf
            continue
        for part, values in parts(actual, graph.metadata).items():
            yield f"{name} {part}", relative_error(values, parts(wanted, graph.metadata)[part])


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare Headrace with ONNX Runtime.")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--precision", choices=LIMITS, default="fp32")
    parser.add_argument("--device")
    parser.add_argument("--backends", default="opencl")
    parser.add_argument("--size", type=int, default=320, help="for dynamic axes but the first")
    parser.add_argument("--peak", type=float, default=1, help="float inputs are uniform from 0 to this")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    failures = 0
    for path in arguments.models:
        try:
            for name, error in compare(path, arguments):
                agrees = error <= LIMITS[arguments.precision]
                failures += not agrees
                print(f"{path.name:32} {name:32} {error:8.1e}  {'ok' if agrees else 'DIFFERS'}", flush=True)
        except headrace.HeadraceError as error:
            failures += 1
            print(f"{path.name:32} {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
