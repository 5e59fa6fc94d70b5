"""Gives each object in a stream a lasting id, after ByteTrack (Zhang et al., 2022) but in seconds."""

from headrace.stages.tracking.settings import Tracker, prepare_model
from headrace.stages.tracking.stream import StreamTracker

__all__ = ["StreamTracker", "Tracker", "prepare_model"]
