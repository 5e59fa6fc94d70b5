"""Read one picture in this process."""

import os
from pathlib import Path

import numpy as np

from headrace.errors import SourceError
from headrace.stages.pictures.picture import Picture


def read_picture(path: str | os.PathLike[str]) -> Picture:
    """A still image with its EXIF orientation, or the first frame of a video."""
    # A process that only runs pipelines never needs PyAV or Pillow: its workers decode.
    from headrace.stages.sources.worker.pictures import read_still

    try:
        planes = read_still(Path(path))
    except SourceError as error:
        raise SourceError(f"Cannot read {os.fspath(path)}: {error}.") from None
    data = np.zeros(planes.size, np.uint8)
    planes.copy_into(data.data)
    return Picture(data, planes.layout)
