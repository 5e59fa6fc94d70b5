"""Compare Headrace with LiteRT on the .tflite models in a folder, on the pictures and clips in it.

    python benchmarks/tflite_agreement.py CORPUS [--backends reference] [--device gpu] [--frames 20]

A float model must be within a relative L2 error of 1e-4 (1e-2 in fp16). In a quantised model each layer,
given LiteRT's own inputs to it, must be within one step, and the whole must give the same top class or the
same boxes. Exits with 1 otherwise.
"""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import av
import flatbuffers
import numpy as np
from agreement import LIMITS, relative_error
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from yolox_agreement import agreeing

import headrace

MEDIA = (".png", ".jpg", ".mp4")
PLAIN_KERNELS = {"experimental_op_resolver_type": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}


class LiteRT:
    def __init__(self, path, **settings):
        self.interpreter = Interpreter(str(path), **settings)
        self.interpreter.allocate_tensors()
        self.inputs = self.interpreter.get_input_details()

    def run(self, feeds):
        for each in self.inputs:
            self.interpreter.set_tensor(each["index"], feeds[each["name"]])
        self.interpreter.invoke()
        outputs = self.interpreter.get_output_details()
        return {each["name"]: self.interpreter.get_tensor(each["index"]) for each in outputs}


def pictures(folder, frames, width, height):
    """Each picture, and that many evenly spaced frames of each clip, stretched to the size."""
    for path in sorted(each for each in folder.rglob("*") if each.suffix.lower() in MEDIA):
        with av.open(path) as container:
            step = max(-(-container.streams.video[0].frames // frames), 1)
            for index, frame in enumerate(container.decode(video=0)):
                if index % step == 0:
                    yield frame.to_ndarray(width=width, height=height, format="rgb24")[None]


def as_input(picture, dtype):
    if dtype == np.float32:
        return (picture / 127.5 - 1).astype(dtype)
    return (picture.astype(int) + np.iinfo(dtype).min).astype(dtype)


def write_separate_layers(path, copy_path):
    """Saves the model with inputs of its own for each operator. Gives the tensor that each one stands for."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph, originals = model.subgraphs[0], {}
    computed = {*graph.inputs, *(index for operator in graph.operators for index in operator.outputs)}
    # Sizes that the model works out must stay constants.
    computed = {index for index in computed if graph.tensors[index].type != schema.TensorType.INT32}
    graph.inputs, graph.outputs, model.signatureDefs = [], [], None
    for operator in graph.operators:
        operator.inputs = list(operator.inputs)
        for place, index in enumerate(operator.inputs):
            if index in computed:
                operator.inputs[place] = len(graph.tensors)
                graph.inputs.append(len(graph.tensors))
                graph.tensors.append(copy.copy(graph.tensors[index]))
                graph.tensors[-1].name = f"layer input {len(originals)}"
                originals[graph.tensors[-1].name] = index
        graph.outputs += list(operator.outputs)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    copy_path.write_bytes(builder.Output())
    return originals


def compare_floats(actual, expected, limit):
    for name in expected[0]:
        error = max(relative_error(a[name], e[name]) for a, e in zip(actual, expected, strict=True))
        yield f"{name}: worst relative error {error:.1e}", error <= limit


def compare_layers(path, feeds, settings):
    whole = LiteRT(path, experimental_preserve_all_tensors=True, **PLAIN_KERNELS)
    with tempfile.TemporaryDirectory() as folder:
        separate = Path(folder, "layers.tflite")
        originals = write_separate_layers(path, separate)
        engine = headrace.Engine(separate, **settings)
        oracles = {"XNNPACK": LiteRT(separate), "built-in kernels": LiteRT(separate, **PLAIN_KERNELS)}
        layer_feeds = []
        for feed in feeds:
            whole.run(feed)
            layer_feeds.append({name: whole.interpreter.get_tensor(i) for name, i in originals.items()})
        actual = [engine.run(feed) for feed in layer_feeds]
        for title, oracle in oracles.items():
            steps, error, differing, total = {}, 0.0, 0, 0
            for found, feed in zip(actual, layer_feeds, strict=True):
                for name, wanted in oracle.run(feed).items():
                    if wanted.dtype.kind == "f":
                        error = max(error, relative_error(found[name], wanted))
                        continue
                    difference = np.abs(found[name].astype(int) - wanted)
                    steps[name] = max(steps.get(name, 0), difference.max())
                    differing, total = differing + np.count_nonzero(difference), total + wanted.size
            worst = max(steps.values())
            summary = f"{len(steps)} layers against {title}: at most {worst} step, in {differing / total:.4%}"
            yield f"{summary} of values; float outputs {error:.1e}", worst <= 1 and error <= LIMITS["fp32"]


def box_rows(outputs):
    """Rows of corners, score and class, from the four outputs of TFLite_Detection_PostProcess."""
    boxes, classes, scores, count = (each[0] for each in outputs.values())
    return np.column_stack([boxes, scores, classes])[: int(count)]


def compare_boxes(actual, expected):
    ours, theirs = list(map(box_rows, actual)), list(map(box_rows, expected))
    counts = agreeing(ours, theirs), agreeing(theirs, ours)
    shown = " and ".join(f"{matched}/{total}" for matched, total in counts)
    yield f"the same boxes: {shown}", all(matched >= 0.98 * total > 0 for matched, total in counts)


def compare_classes(actual, expected):
    ours, theirs = (
        np.concatenate([y for each in side for y in each.values()]) for side in (actual, expected)
    )
    same, steps = np.sum(ours.argmax(1) == theirs.argmax(1)), np.abs(ours.astype(float) - theirs).max()
    yield f"the same top class: {same}/{len(ours)}; scores at most {steps:g} steps apart", same == len(ours)


def compare(path, arguments):
    litert = LiteRT(path)
    (tensor,) = litert.inputs
    _, height, width, _ = tensor["shape"].tolist()
    feeds = [
        {tensor["name"]: as_input(picture, tensor["dtype"])}
        for picture in pictures(arguments.corpus, arguments.frames, width, height)
    ]
    settings = {"backends": arguments.backends, "device": arguments.device, "precision": arguments.precision}
    engine = headrace.Engine(path, **settings)
    actual, expected = list(map(engine.run, feeds)), list(map(litert.run, feeds))
    print(f"{path.name}: {len(feeds)} pictures on {', '.join(sorted(set(engine.placement.values())))}")
    if tensor["dtype"] == np.float32:
        yield from compare_floats(actual, expected, LIMITS[arguments.precision])
        return
    yield from (compare_boxes if len(expected[0]) == 4 else compare_classes)(actual, expected)
    yield from compare_layers(path, feeds[:: -(-len(feeds) // arguments.layer_frames)], settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--backends", type=lambda text: text.split(","), default=["opencl"])
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=LIMITS, default="fp32")
    parser.add_argument("--frames", type=int, default=20, help="from each clip")
    parser.add_argument("--layer-frames", type=int, default=5, help="pictures to compare layer by layer")
    arguments = parser.parse_args()
    verdicts = []
    for path in sorted(arguments.corpus.rglob("*.tflite")):
        for line, agrees in compare(path, arguments):
            verdicts.append(agrees)
            print(f"  {line}: {'ok' if agrees else 'DIFFERS'}", flush=True)
    sys.exit(0 if verdicts and all(verdicts) else 1)


if __name__ == "__main__":
    main()
