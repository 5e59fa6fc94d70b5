"""The head of YOLOX: one row for each cell, with its box relative to that cell or already in pixels."""

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array, Tensor
from headrace.stages.models.heads import grids, tails
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs


def yolox_head(network: Graph, reading: Reading) -> Detector:
    size = reading.input_size
    expected = f"one output [1, {grids.cell_count(size, grids.STRIDE_SETS[0])}, 5 + classes]"
    writer = DetectorWriter.after(network)
    table = writer.only_table(network_outputs(network).values(), expected)
    strides = grids.strides_of(size, table.shape[0])
    if strides is None or table.shape[1] < 6:
        raise MisfitError(expected)
    rest = tails.at_rest(writer, table)
    if tails.units_across(rest[:, 0], size[0]) == size[0]:  # exported with --decode_in_inference
        is_done = tails.holds_corners(rest)
        boxes = (
            writer.columns(table, 0, 4)
            if is_done
            else writer.corners(*(writer.pairs(table, at) for at in (0, 2)))
        )
    elif tails.applies(writer, table, "exp"):
        raise ModelError(
            "This model decodes its boxes in a way of its own, not into the input's pixels. "
            "Export it with YOLOX's export_onnx.py, or read it with your own head=."
        )
    else:
        boxes = _decoded(writer, table, grids.cells(size, strides))
    best = writer.best_class(writer.columns(table, 5, None), reading.classes, writer.columns(table, 4, 5))
    return writer.detector(network, [best, boxes], BoxFilter.of(reading, score=0.3, iou=0.45))


def _decoded(writer: DetectorWriter, table: Tensor, cells: Array) -> Tensor:
    corner, stride = writer.constant(cells[:, None, :2]), writer.constant(cells[:, None, 2:])
    offsets, log_sizes = (writer.pairs(table, start) for start in (0, 2))
    centres = writer.map("mul", writer.map("add", offsets, corner), stride)
    return writer.corners(centres, writer.map("mul", writer.map("exp", log_sizes), stride))
