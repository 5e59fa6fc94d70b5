"""What every source offers for a frame."""

from typing import NamedTuple

from headrace.stages.pictures.picture import Picture
from headrace.stages.sources.source import Source


class Capture(NamedTuple):
    picture: Picture  # on loan
    source: Source  # whose settings say how to look at it
