"""The head of YOLOX: one row for each cell, with its box still relative to that cell."""

from headrace.graph.graph import Graph
from headrace.stages.models.heads import grids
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
    cells = grids.cells(size, strides)
    corner, stride = writer.constant(cells[:, None, :2]), writer.constant(cells[:, None, 2:])
    offsets, log_sizes = (writer.pairs(table, start) for start in (0, 2))
    centres = writer.map("mul", writer.map("add", offsets, corner), stride)
    boxes = writer.corners(centres, writer.map("mul", writer.map("exp", log_sizes), stride))
    best = writer.best_class(writer.columns(table, 5, None), reading.classes, writer.columns(table, 4, 5))
    return writer.detector(network, [best, boxes], BoxFilter.of(reading, score=0.3, iou=0.45))
