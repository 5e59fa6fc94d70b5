"""A network, with the knowledge of how to feed it and how to read it."""

import os
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.forking import PerProcess
from headrace.graph.graph import Graph
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.heads.head import Head
from headrace.stages.pictures.feed import Feed
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.transform import Size
from headrace.stages.results.result import Result, new_result
from headrace.stages.results.values import picture_of_array

if TYPE_CHECKING:
    from headrace.stages.models.inference import Inference

OnePicture = NDArray[np.uint8] | str | os.PathLike[str]


class _Compiled:
    """What `predict` compiled last."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.last: tuple[ExecutionSettings, Inference] | None = None


@attrs.frozen(eq=False)
class Model:
    """What `headrace.load` returns. One model can serve any number of pipelines at once."""

    name: str
    preset: str
    graph: Graph = attrs.field(repr=False)  # the network alone; `head.graph` is what runs
    feed: Feed = attrs.field(repr=False)
    head: Head = attrs.field(repr=False)
    labels: tuple[str, ...] | None = attrs.field(repr=False)
    key: bytes = attrs.field(factory=lambda: uuid.uuid4().bytes, repr=False)  # the same in copies and pickles
    _compiled: PerProcess[_Compiled] = attrs.field(
        factory=lambda: PerProcess(_Compiled), init=False, repr=False
    )

    @property
    def input_size(self) -> Size:
        """Width and height of the picture that the network takes."""
        return self.feed.size

    def predict(
        self,
        picture: OnePicture,
        *,
        backends: Sequence[str] = ("opencl",),
        device: str | int | None = None,
        precision: str = "auto",
        images: bool = False,
    ) -> Result:
        """The result for one picture: an RGB uint8 array of shape (height, width, 3), or a file's path.

        This blocks. The first call compiles the model, and so does a change of settings.
        """
        from headrace.stages.models.inference import Inference  # the compiler is slow to import

        settings = ExecutionSettings(backends=backends, device=device, precision=precision, slots=1)
        pixels, source = picture_to_predict(picture)
        compiled = self._compiled.get()
        with compiled.lock:
            if compiled.last is None or compiled.last[0] != settings:
                compiled.last = settings, Inference(self.feed, self.head, settings)
            findings = compiled.last[1].run([pixels])
        (answer,), (rows,) = findings.answers, findings.boxes_by_row()
        if isinstance(answer, Exception):
            raise answer
        size, image = pixels.layout.upright_size, pixels.detached() if images else None
        return new_result(Path(source).stem, source, 0, 0.0, None, size, answer, rows, image=image)


def picture_to_predict(picture: OnePicture) -> tuple[Picture, str]:
    """With its path, which is empty for an array. Reading a file blocks."""
    if isinstance(picture, str | os.PathLike):
        from headrace.stages.sources.still import read_picture  # arrays need no FFmpeg

        return read_picture(picture), os.fspath(picture)
    return picture_of_array(picture, "predict", ", or a picture's path"), ""
