"""`headrace inspect`."""

import logging
import re
import shutil
import subprocess
from xml.etree import ElementTree

import onnx
import pydot
import pytest
from click.testing import CliRunner

from headrace import Engine
from headrace.cli import main
from headrace.gpu.driver.devices import select_device
from tests.graph.backends.networks import residual_network
from tests.graph.importers.tflite import files as tflite_files
from tests.graph.quantization.models import Model
from tests.stages.models.networks import colour_classifier, echo

pytestmark = pytest.mark.filterwarnings("ignore:::pydot.dot_parser")

ON_HOST = ("--backends", "reference")
AWKWARD_NAME = '<b>"a\\N &amp; 画\n\x1b[2J\\</b>'
AWKWARD_SHOWN = '<b>"a\\N &amp; 画\\n\\x1b[2J\\</b>'


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    """Runs the command on a ModelProto or a path, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("headrace")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level

    def inspect(model, *arguments, status=0):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, "model.onnx")
            model = "model.onnx"
        result = CliRunner().invoke(main, ["inspect", str(model), *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield inspect
    logger.setLevel(level)


def table(result, title):
    """The rows under the heading, by their first cells. Empty cells are absent."""
    (block,) = (each for each in result.stdout.split("\n\n") if each.startswith(title))
    rows = [re.split(r"\s{2,}", line.strip()) for line in block.splitlines()[2:]]
    return {row[0]: row[1:] for row in rows}


def one_convolution():
    m = Model()
    m.output("Conv", m.input((1, 16, 32, 32)), m.sample((64, 16, 1, 1)))
    return m.proto()


def with_an_unknown_op():
    m = Model()
    m.output("Det", m.node("Relu", m.input((3, 3))))
    return m.proto()


def test_flops_and_memory(inspect):
    result = inspect(one_convolution(), "--precision", "fp32", "--batch", "2")
    assert table(result, "Inputs") == {"input0": ["float32[1, 16, 32, 32]"]}
    assert table(result, "Outputs") == {"Conv0": ["float32[1, 64, 32, 32]"]}
    flops = "2.10 M"  # 2 * 16 * 64 * 32 * 32
    assert table(result, "Nodes") == {"Conv0": ["Conv", "float32[1, 64, 32, 32]", flops, "1", "opencl"]}
    assert table(result, "Stages")["1"][-3:] == [flops, "4.00 KiB", "256.00 KiB"]
    memory = table(result, f"Memory on {select_device().name}, at batch 2 in fp32")
    assert memory["borders, in 3 slots"] == ["1.88 MiB"]  # 3 slots * 2 frames * (64 + 256) KiB


def test_nodes_are_placed_as_an_engine_places_them(inspect, sample):
    proto = residual_network().proto()
    result = inspect(proto, "--backends", "addition,reference")
    nodes = table(result, "Nodes")
    assert {name: row[4] for name, row in nodes.items()} == Engine(
        proto, backends="addition,reference"
    ).placement
    assert nodes["Conv0"][3:] == ["1", "reference", "addition: it runs only Add, not Conv"]
    backends = [row[0] for name, row in table(result, "Stages").items() if name != "all"]
    assert backends == ["reference", "addition", "reference", "addition", "reference"]


def test_a_model_that_cannot_run_is_still_shown(inspect):
    result = inspect(with_an_unknown_op(), "--graphviz", "graph.dot", status=2)
    nodes = table(result, "Nodes")
    assert nodes["Relu0"][4] == "opencl" and nodes["Det1"][4] == "none"
    assert nodes["Det1"][5].startswith("opencl: ") and "No chosen backend can run" in result.stderr
    labels = [node.get_label() or "" for node in pydot.graph_from_dot_file("graph.dot")[0].get_nodes()]
    assert sum("opencl: " in label for label in labels) == 1
    nodes = table(inspect(with_an_unknown_op(), "--backends", "opencl,onnxruntime"), "Nodes")
    assert nodes["Det1"][4] == "onnxruntime"


def test_a_model_too_large_for_the_device_is_shown_and_refused(inspect):
    m = Model()
    x = m.input((1024, 1024))
    for _ in range(100):  # each output takes 4 GiB in each slot
        m.output("Add", x, m.sample(1))
    result = inspect(m.proto(), "--batch", "1024", status=2)
    assert table(result, "Memory")["all"][0].endswith("TiB") and "smaller batch" in result.stderr


def test_quantisation_is_shown(inspect, tmp_path):
    model = tflite_files.Model()
    model.op("DEQUANTIZE", [model.input((1, 4), "u1", (0.5, 128), name="x")])
    inputs = table(inspect(model.save(tmp_path), *ON_HOST), "Inputs")
    assert inputs == {"x": ["uint8[1, 4]", "scale 0.5, zero point 128"]}


@pytest.mark.parametrize(
    ("arguments", "metadata", "shape"),
    [
        ((), {}, [1, 3, 640, 640]),
        ((), {"imgsz": "[96, 128]"}, [1, 3, 96, 128]),
        (("--size", "64x48"), {}, [1, 3, 48, 64]),
        (("--input-shape", "images=2,3,5,7"), {}, [2, 3, 5, 7]),
    ],
)
def test_open_sizes(arguments, metadata, shape, inspect):
    result = inspect(echo([None, 3, None, None], metadata=metadata), *arguments, *ON_HOST)
    assert table(result, "Inputs") == {"images": [f"float32{shape}"]}
    assert ("--size" in result.stderr) == (not arguments and not metadata)


def test_a_preset_adds_its_head(inspect):
    def ops(*arguments):
        return [row[0] for row in table(inspect(colour_classifier(), *arguments, *ON_HOST), "Nodes").values()]

    assert "Softmax" in ops("--preset", "imagenet") and "Softmax" not in ops()


def test_every_listed_tensor_can_be_an_output(inspect, tmp_path):
    tflite = tflite_files.Model()
    tflite.op("ABS", [tflite.op("NEG", [tflite.input((3,))], keep=False)])
    for model, count in ((colour_classifier(), 3), (tflite.save(tmp_path), 2)):
        names = list(table(inspect(model, "--tensors"), "Tensors"))
        assert len(names) == count
        assert list(table(inspect(model, "--outputs", ",".join(names), *ON_HOST), "Outputs")) == names


def test_the_drawing_has_every_stage_node_and_edge(inspect, sample):
    nodes = table(
        inspect(residual_network().proto(), "--backends=addition,reference", "--graphviz=a.gv"), "Nodes"
    )
    (drawing,) = pydot.graph_from_dot_file("a.gv")
    labels = {
        node.get_name(): node.get_label() for each in drawing.get_subgraphs() for node in each.get_nodes()
    }
    names = {key: label.strip('"').split("\\n")[1] for key, label in labels.items()}
    assert len(drawing.get_subgraphs()) == 5 and sorted(names.values()) == sorted(nodes)
    edges = [[names.get(end, end) for end in each.obj_dict["points"]] for each in drawing.get_edges()]
    assert sorted(source for source, reader in edges if reader == "Add2") == ["Relu1", "input0"]
    assert sorted(reader for source, reader in edges if source == "Add2") == ["Conv3", "output0"]


def awkwardly_named():
    proto = one_convolution()
    proto.graph.node[0].name = AWKWARD_NAME
    return proto


def test_names_cannot_steer_the_terminal(inspect):
    assert list(table(inspect(awkwardly_named(), *ON_HOST), "Nodes")) == [AWKWARD_SHOWN]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_text(inspect):
    inspect(awkwardly_named(), "--graphviz", "a.dot", *ON_HOST)
    picture = subprocess.run(["dot", "-Tsvg", "a.dot"], capture_output=True, check=True).stdout
    assert AWKWARD_SHOWN in ElementTree.fromstring(picture).itertext()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--graphviz", "model.onnx"), "does not end in .dot"),
        (("--graphviz", "link.dot"), "would overwrite the model"),
        (("--graphviz", "no/folder.dot"), "Cannot write no/folder.dot"),
        (("--size", "64"), "fixed at (16, 16)"),
        (("--input-shape", "images"), "images=1,3,640,640"),
        (("--input-shape", "other=1"), "not an input"),
        (("--input-shape", "images=1,3,16,16", "--size", "16"), "does not go with --size"),
        (("--outputs", "logit"), "logits"),
    ],
)
def test_bad_usage(arguments, message, inspect, tmp_path):
    (tmp_path / "link.dot").symlink_to("model.onnx")
    assert message in inspect(colour_classifier(), *arguments, *ON_HOST, status=2).stderr
    assert onnx.load("model.onnx") == colour_classifier()
