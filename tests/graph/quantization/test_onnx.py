"""Quantised ONNX nodes and networks: against ONNX Runtime, and on the device against the reference."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from headrace import Engine
from headrace.graph.importers import read_model
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.passes import simplify
from tests.graph.quantization import cases
from tests.graph.quantization.models import Model, assert_within_one_step, onnx_runtime

DTYPES = ["u1", "i1"]


def product_dtypes(proto):
    nodes = simplify(read_model(proto)).nodes
    return [node.outputs[0].dtype.name for node in nodes if isinstance(node.op, Conv | MatMul)]


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.__name__)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reference_agrees_with_onnx_runtime(case, dtype):
    for seed in range(3):
        model = cases.model_of([case], dtype, seed)
        actual = Engine(model.proto(), backends=["reference"]).run(model.feeds)
        assert_within_one_step(actual, onnx_runtime(model.proto(), model.feeds))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_product_has_integer_sums(dtype):
    assert set(product_dtypes(cases.model_of(cases.CASES, dtype).proto())) == {"int32"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_moving_and_max_pooling_need_no_floats(dtype):
    graph = simplify(read_model(cases.model_of([cases.qdq_movement], dtype).proto()))
    assert {tensor.dtype for tensor in graph.producers} == {np.dtype(dtype)}


@pytest.mark.parametrize("dtype", ["u1", pytest.param("i1", marks=pytest.mark.slow)])
def test_the_device_agrees_with_the_reference(dtype):
    model = cases.model_of(cases.CASES, dtype)
    frames = [model.feeds, cases.model_of(cases.CASES, dtype, seed=1).feeds]
    reference = Engine(model.proto(), backends=["reference"])
    results = Engine(model.proto(), backends=["opencl"], precision="fp32", batch=2).run_batch(frames)
    for feeds, actual in zip(frames, results, strict=True):
        assert_within_one_step(actual, reference.run(feeds))


def classifier():
    m = Model()

    def conv(x, shape, **attributes):
        weights = m.sample(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
        return m.node("Conv", x, weights, m.sample(shape[0]) / 10, **attributes)

    x = m.node("Relu", conv(m.input((1, 3, 16, 16)), (16, 3, 3, 3), pads=[1] * 4))
    x = m.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = m.node("Clip", conv(x, (16, 1, 3, 3), group=16, pads=[1] * 4), np.float32(0), np.float32(6))
    y = m.node("Add", x, conv(y, (16, 16, 1, 1)))
    y = m.node("Concat", m.node("Mul", y, m.node("Sigmoid", y)), x, axis=1)
    y = m.node("Flatten", m.node("GlobalAveragePool", y))
    m.output("Gemm", y, m.sample((10, 32)), m.sample(10), transB=1)
    return onnx.shape_inference.infer_shapes(m.proto())


def pictures(count, seed):
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield {"input0": np.float32(random.normal(random.normal(0, 2, (1, 3, 1, 1)), 1, (1, 3, 16, 16)))}


def quantised_classifier(folder, form, dtype):
    """As ONNX Runtime's own quantiser writes it."""
    samples, path = pictures(16, seed=0), folder / "quantised.onnx"

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    onnx.save(classifier(), folder / "float.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(folder / "float.onnx", path, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            folder / "float.onnx",
            path,
            Calibration(),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType[dtype],
        )
    return onnx.load(path)


@pytest.mark.parametrize(
    ("form", "dtype", "backend", "precision"),
    [
        *(
            (form, dtype, "reference", "fp32")
            for form in ("QDQ", "QOperator")
            for dtype in ("QUInt8", "QInt8")
        ),
        ("dynamic", None, "reference", "fp32"),
        ("QDQ", "QInt8", "opencl", "fp16"),
    ],
)
def test_a_network_from_the_quantiser_gives_the_same_classes(form, dtype, backend, precision, tmp_path):
    proto = quantised_classifier(tmp_path, form, dtype)
    assert product_dtypes(proto) == ["int32"] * 4
    engine, classes = Engine(proto, backends=[backend], precision=precision), set()
    for feeds in pictures(12, seed=1):
        (actual,), (expected,) = engine.run(feeds).values(), onnx_runtime(proto, feeds).values()
        assert actual.argmax() == expected.argmax()
        assert np.linalg.norm(actual - expected) <= 1e-2 * np.linalg.norm(expected)
        classes.add(expected.argmax())
    assert len(classes) > 1
