"""Compare Headrace with ONNX Runtime on ONNX models.

    python benchmarks/agreement.py FOLDER_OR_MODEL... [--picture photo.png] [--device gpu] [--jobs 8]

Each model runs a batch of two frames in fp32 and in fp16. A line gives the largest relative L2 error among
the parts of its outputs. The exit status is 1 if one is past its limit, or if a model does not run.
"""

import argparse
import ast
import concurrent.futures
import functools
import multiprocessing
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from PIL import Image

import headrace
from headrace.graph.importers import read_model
from headrace.graph.tensor import Array, Tensor

LIMITS = {"fp32": 1e-4, "fp16": 1e-2}
FRAMES = 2
# What black and white are to a trained model, by the start of its file's name. Others take 0 and 1.
RANGES = {"yolox": (0, 255), "yunet": (0, 255), "deeplab": (-1, 1), "ppocr": (-1, 1)}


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


def frame(tensor: Tensor, number: int, path: Path, picture: Path | None) -> Array:
    """Seeded noise, or else the picture, which odd frames mirror."""
    values = np.random.default_rng(number).random(tensor.shape)
    if picture and tensor.rank == 4 and 3 in (tensor.shape[1], tensor.shape[3]):
        is_planar = tensor.shape[1] == 3
        height, width = tensor.shape[2:] if is_planar else tensor.shape[1:3]
        pixels = np.asarray(Image.open(picture).convert("RGB").resize((width, height)))[:, :: (-1) ** number]
        values[:] = (pixels.transpose(2, 0, 1) if is_planar else pixels) / 255
    usual = (0, 1 if tensor.dtype.kind == "f" else 255)
    low, high = next((span for start, span in RANGES.items() if path.name.startswith(start)), usual)
    return (low + values * (high - low)).astype(tensor.dtype)


def oracle(path: Path) -> onnxruntime.InferenceSession:
    """ONNX Runtime, with each Sigmoid written as 1 / (1 + exp(-x)).

    Its own is off by 1e-4 at x = -9 and by 17% at -15, which is where most of a detector's scores lie.
    """
    model, nodes = onnx.load(path), []
    for node in model.graph.node:
        if node.op_type != "Sigmoid":
            nodes.append(node)
            continue
        (x,), (y,) = node.input, node.output
        nodes += [
            helper.make_node("Neg", [x], [f"{y}/negated"]),
            helper.make_node("Exp", [f"{y}/negated"], [f"{y}/power"]),
            helper.make_node("Constant", [], [f"{y}/one"], value=onnx.numpy_helper.from_array(np.float32(1))),
            helper.make_node("Add", [f"{y}/power", f"{y}/one"], [f"{y}/total"]),
            helper.make_node("Reciprocal", [f"{y}/total"], [y]),
        ]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def errors(found: Mapping[str, Array], wanted: list[Array], metadata: Mapping[str, str]) -> dict[str, float]:
    by_part = {}
    for (name, actual), expected in zip(found.items(), wanted, strict=True):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            by_part[f"{name}: another shape or dtype"] = np.inf
            continue
        for part, values in parts(actual, metadata).items():
            error = relative_error(values, parts(expected, metadata)[part])
            by_part[f"{name} {part}"] = np.inf if np.isnan(error) else error
    return by_part


def compare(path: Path, precision: str, arguments: argparse.Namespace) -> tuple[bool, str]:
    """Whether the model agrees, and a line that says how well."""

    def fixed(name: str, declared: tuple[int | None, ...]) -> list[int]:
        return [size or (arguments.size if axis else 1) for axis, size in enumerate(declared)]

    try:
        graph = read_model(path, input_shapes=fixed)
        feeds = [{x.name: frame(x, n, path, arguments.picture) for x in graph.inputs} for n in range(FRAMES)]
        settings = {"backends": arguments.backends.split(","), "device": arguments.device, "batch": FRAMES}
        results = headrace.Engine(graph, precision=precision, **settings).run_batch(feeds)
    except headrace.HeadraceError as error:
        return False, f"FAILS    {error}"
    session = oracle(path)
    worst, part = max(
        (error, part)
        for feed, found in zip(feeds, results, strict=True)
        for part, error in errors(found, session.run(None, feed), graph.metadata).items()
    )
    agrees = worst <= LIMITS[precision]
    return agrees, f"{'ok' if agrees else 'DIFFERS':8} {worst:.1e}  {part}"


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare Headrace with ONNX Runtime.")
    parser.add_argument("paths", nargs="+", type=Path, help="models, or folders of them")
    parser.add_argument("--precision", choices=LIMITS, help="default: both")
    parser.add_argument("--picture", type=Path, help="the input; default: seeded noise")
    parser.add_argument("--device")
    parser.add_argument("--backends", default="opencl")
    parser.add_argument("--size", type=int, default=320, help="for dynamic axes but the first")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    arguments = parser.parse_args()
    models = [
        m for path in arguments.paths for m in (sorted(path.glob("*.onnx")) if path.is_dir() else [path])
    ]
    if not models:
        parser.error("those folders hold no .onnx file")
    runs = [(model, each) for model in models for each in LIMITS if arguments.precision in (None, each)]
    agreed = 0
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        verdicts = pool.map(functools.partial(compare, arguments=arguments), *zip(*runs, strict=True))
        for (model, precision), (agrees, line) in zip(runs, verdicts, strict=True):
            print(f"{model.stem:28} {precision}  {line}", flush=True)
            agreed += agrees
    print(f"{agreed} of {len(runs)} agree")
    return int(agreed < len(runs))


if __name__ == "__main__":
    sys.exit(main())
