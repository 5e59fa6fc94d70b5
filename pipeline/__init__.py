"""Actors, bounded channels, admission and supervision. Nothing here knows of models or OpenCL."""

from headrace.pipeline.stage import Frame, Stage
from headrace.pipeline.statistics import StageStatistics, Statistics, StreamEvent, StreamStatistics

__all__ = ["Frame", "Stage", "StageStatistics", "Statistics", "StreamEvent", "StreamStatistics"]
