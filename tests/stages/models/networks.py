"""Small networks for testing heads: they give set answers, or show what they were fed."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.picture import Picture

REFERENCE = {"backends": ["reference"]}
everywhere = pytest.mark.parametrize("backends", [["reference"], ["opencl"]], ids=lambda names: names[0])
ULTRALYTICS = {"task": "detect", "stride": "32", "names": "{0: 'cat', 1: 'dog', 2: \"bird's nest\"}"}


def onnx_model(nodes, input_shape, outputs, constants=None, metadata=None, input_type=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("images", input_type, input_shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return model


def echo(shape, input_type=TensorProto.FLOAT, metadata=None):
    """Its output `seen` is its input. An Identity would fold away, and leave the device nothing to do."""
    nodes = [helper.make_node("Max", ["images", "images"], ["seen"])]
    return onnx_model(nodes, shape, ["seen"], metadata=metadata, input_type=input_type)


def answering(outputs, size=(64, 64), metadata=None, last_op="Identity"):
    """Gives these float outputs for any picture. They depend on the input, so nothing folds away."""
    nodes = [
        helper.make_node("ReduceMax", ["images"], ["peak"], keepdims=0),
        helper.make_node("Mul", ["peak", "zero"], ["nothing"]),
    ]
    constants = {"zero": np.float32(0)}
    for name, value in outputs.items():
        constants[f"{name}/value"] = np.asarray(value, np.float32)
        nodes.append(helper.make_node("Add", [f"{name}/value", "nothing"], [f"{name}/sum"]))
        nodes.append(helper.make_node(last_op, [f"{name}/sum"], [name]))
    return onnx_model(nodes, [1, 3, size[1], size[0]], outputs, constants, metadata)


def colour_classifier(metadata=None):
    """Three logits: ten times the mean of the red, green and blue inputs."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["means"]),
        helper.make_node("Mul", ["means", "ten"], ["logits"]),
    ]
    return onnx_model(nodes, [1, 3, 16, 16], ["logits"], {"ten": np.float32(10)}, metadata)


def yolo_table():
    """Centre, size and three scores, for an input of 64x64."""
    rows = np.zeros((84, 7))
    rows[3] = [20, 30, 10, 8, 0.1, 0.9, 0]
    rows[4] = [20, 30, 10, 9, 0, 0.8, 0]  # suppressed
    rows[80] = [20, 30, 10, 9, 0, 0, 0.6]  # another class, so it stays
    return rows


def findings_of(model, rgb):
    return Inference(model.feed, model.head, ExecutionSettings(**REFERENCE)).run([Picture.from_rgb(rgb)])


def blank(width, height, colour=(0, 0, 0)):
    return np.full((height, width, 3), colour, np.uint8)


def found(result):
    return [(each.label, round(each.score, 4), each.box) for each in result.detections]


def blob_detector(names=("ball", "crate")):
    """A real detector for 64x64 inputs: a box of 12x12 at the centre of all that is red, and of all blue."""
    y, x = np.mgrid[:64, :64].reshape(2, -1) + 0.5
    nodes = [
        helper.make_node("Reshape", ["images", "flat"], ["planes"]),
        helper.make_node("MatMul", ["contrast", "planes"], ["excess"]),
        helper.make_node("Clip", ["excess", "half", "more"], ["clipped"]),
        helper.make_node("Sub", ["clipped", "half"], ["inside"]),
        helper.make_node("MatMul", ["inside", "moments"], ["sums"]),
        helper.make_node("ReduceSum", ["inside", "last"], ["area"]),
        helper.make_node("Add", ["area", "half"], ["divisor"]),
        helper.make_node("Div", ["sums", "divisor"], ["means"]),
        helper.make_node("Add", ["means", "offsets"], ["rows"]),
    ]
    constants = {
        "contrast": np.float32([[2, 0, -2], [-2, 0, 2]]),
        "half": np.float32(0.5),
        "more": np.float32(1.5),
        "moments": np.float32(np.stack([x, y, x, y, np.ones_like(x), np.zeros_like(x)], 1)),
        "offsets": np.float32([[[-6, -6, 6, 6, 0, 0], [-6, -6, 6, 6, 0, 1]]]),
        "flat": [1, 3, -1],
        "last": [-1],
    }
    metadata = {**ULTRALYTICS, "names": str(dict(enumerate(names)))}
    return onnx_model(nodes, [1, 3, 64, 64], ["rows"], constants, metadata)


def blob_frames(count=20):
    """Pictures of 256x256, in which a red square moves to the right and a blue one to the left."""
    for x in np.linspace(20, 190, count).astype(int):
        frame = blank(256, 256, (60, 60, 60))
        frame[40:88, x : x + 48], frame[160:208, 208 - x : 256 - x] = (255, 0, 0), (0, 0, 255)
        yield frame
