"""Sources of pictures, and the pool of worker processes that decode them."""

from headrace.stages.video.source import Source
from headrace.stages.video.still import read_picture

__all__ = ["Source", "read_picture"]
