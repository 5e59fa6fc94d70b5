"""Streaming video inference for Python, on any OpenCL device."""

import importlib
from typing import TYPE_CHECKING

from headrace.errors import DeviceError, HeadraceError, ModelError, PipelineError, SourceError, UsageError

if TYPE_CHECKING:
    from headrace.engine import Engine
    from headrace.graph.builder import GraphBuilder
    from headrace.graph.graph import Graph
    from headrace.graph.tensor import Quantization, Tensor
    from headrace.loading import load
    from headrace.opening import BlockingPipeline, Pipeline, open_cluster, open_pipeline, stream
    from headrace.pipeline import Frame, Stage, StageStatistics, Statistics, StreamEvent, StreamStatistics
    from headrace.pipeline.events import Event
    from headrace.stages.clips.settings import Clips
    from headrace.stages.models.heads.custom import Candidates, HeadContext
    from headrace.stages.models.model import Model
    from headrace.stages.results.detection import Classification, Detection
    from headrace.stages.results.masks import Mask, Segmentation
    from headrace.stages.results.result import Result
    from headrace.stages.sinks.videos import VideoWriter
    from headrace.stages.sources.source import Source
    from headrace.stages.sources.views import Motion, Tiles
    from headrace.stages.steps.crops import Crops
    from headrace.stages.steps.wiring import Fork
    from headrace.stages.tracking.settings import Tracker
    from headrace.stages.zones.places import Line, Zone
    from headrace.watching.metrics import Metrics
    from headrace.watching.preview import Preview

__all__ = [
    "BlockingPipeline",
    "Candidates",
    "Classification",
    "Clips",
    "Crops",
    "Detection",
    "DeviceError",
    "Engine",
    "Event",
    "Fork",
    "Frame",
    "Graph",
    "GraphBuilder",
    "HeadContext",
    "HeadraceError",
    "Line",
    "Mask",
    "Metrics",
    "Model",
    "ModelError",
    "Motion",
    "Pipeline",
    "PipelineError",
    "Preview",
    "Quantization",
    "Result",
    "Segmentation",
    "Source",
    "SourceError",
    "Stage",
    "StageStatistics",
    "Statistics",
    "StreamEvent",
    "StreamStatistics",
    "Tensor",
    "Tiles",
    "Tracker",
    "UsageError",
    "VideoWriter",
    "Zone",
    "load",
    "open_cluster",
    "open_pipeline",
    "stream",
]

# Each module is imported at first use: decode workers import this package and need none of them.
_NAMES_BY_MODULE = {
    "engine": ["Engine"],
    "graph.builder": ["GraphBuilder"],
    "graph.graph": ["Graph"],
    "graph.tensor": ["Quantization", "Tensor"],
    "loading": ["load"],
    "opening": ["BlockingPipeline", "Pipeline", "open_cluster", "open_pipeline", "stream"],
    "pipeline": ["Frame", "Stage", "StageStatistics", "Statistics", "StreamEvent", "StreamStatistics"],
    "pipeline.events": ["Event"],
    "stages.clips.settings": ["Clips"],
    "stages.zones.places": ["Line", "Zone"],
    "stages.steps.crops": ["Crops"],
    "stages.models.heads.custom": ["Candidates", "HeadContext"],
    "stages.results.masks": ["Mask", "Segmentation"],
    "stages.models.model": ["Model"],
    "stages.sinks.videos": ["VideoWriter"],
    "stages.results.detection": ["Classification", "Detection"],
    "stages.results.result": ["Result"],
    "stages.tracking.settings": ["Tracker"],
    "stages.sources.source": ["Source"],
    "stages.sources.views": ["Motion", "Tiles"],
    "stages.steps.wiring": ["Fork"],
    "watching.metrics": ["Metrics"],
    "watching.preview": ["Preview"],
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
