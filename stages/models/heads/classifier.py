"""The head of a classifier: its best few classes, chosen on the device."""

import itertools
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.reduction import Softmax
from headrace.graph.tensor import Array
from headrace.stages.models.classes import Classes
from headrace.stages.models.heads.head import (
    SCORE_DECIMALS,
    HeadWriter,
    MisfitError,
    Reading,
    ends_in_probabilities,
    network_outputs,
    selected_rows,
)
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.detection import Classification
from headrace.stages.results.findings import Answer, Findings

_DEFAULT_COUNT = 5


@attrs.frozen
class Classifier:
    graph: Graph
    classes: Classes

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        rows, owners = selected_rows(outputs)
        class_ids, scores = rows[:, 1].astype(int).tolist(), rows[:, 0].round(SCORE_DECIMALS).tolist()
        best = tuple(map(Classification, map(self.classes.label, class_ids), class_ids, scores))
        bounds = owners.searchsorted(np.arange(len(transforms) + 1)).tolist()
        return Findings([Answer(best[start:stop]) for start, stop in itertools.pairwise(bounds)])


def classifier_head(network: Graph, reading: Reading) -> Classifier:
    output, *others = network_outputs(network).values()
    count = output.type.size
    if others or count == 0 or count not in output.shape:
        raise MisfitError("one output [1, classes]")
    reading.refuse("a classifier has no boxes", "iou")
    reading.classes.check_count(count)
    writer = HeadWriter.after(network)
    scores = writer.real(output, (1, count))
    if not ends_in_probabilities(network, output):
        scores = writer.apply(Softmax(1), scores) if count > 1 else writer.map("sigmoid", scores)
    if reading.classes.kept is not None:
        scores = writer.map("where", writer.constant(reading.classes.mask(count)), scores, -1.0)
    tables = [writer.reshape(scores, (count, 1)), writer.constant(np.arange(count)[:, None], np.float32)]
    graph = writer.select_rows(
        network, tables, reading.score or 0.0, reading.max_detections or _DEFAULT_COUNT
    )
    return Classifier(graph, reading.classes)
