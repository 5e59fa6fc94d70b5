"""The public builder: a graph written in code, one layer per call."""

from headrace.graph.builder.core import checking_arguments
from headrace.graph.builder.detection import Detection
from headrace.graph.builder.elementwise import Elementwise
from headrace.graph.builder.movement import Movement
from headrace.graph.builder.products import Products
from headrace.graph.builder.recurrent import Recurrent
from headrace.graph.builder.statistics import Statistics


@checking_arguments
class GraphBuilder(Products, Elementwise, Statistics, Movement, Detection, Recurrent):
    """Builds a Graph. Each layer checks its inputs when it is called, and returns its output.

    Layers read their constants from `weights` by name: a mapping, a safetensors file, a folder of .npy files,
    or a function of (name, shape). `layout` is the axis order of maps and of convolution weights.

        builder = GraphBuilder("model.safetensors")
        x = builder.input("images", (1, 3, 224, 224))
        x = builder.convolution(x, 16, 3, pad=1, bias=True, activation="relu", name="conv1")
        builder.output("features", x)
        graph = builder.build()
    """
