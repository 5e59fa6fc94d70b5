"""`load`: from a file, a name or a graph to a model that knows how to be fed and read."""

import importlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from headrace.errors import ModelError, UsageError
from headrace.graph.importers import ModelSource
from headrace.stages.models.classes import choose_classes
from headrace.stages.models.families import recognised_preset
from headrace.stages.models.heads.custom import HeadFunction, raw_head, user_head
from headrace.stages.models.heads.head import Head, Reading
from headrace.stages.models.inputs import SideInputs
from headrace.stages.models.labels import Labels, LabelSource, read_labels
from headrace.stages.models.metadata import stated_labels, stated_preset, stated_size
from headrace.stages.models.model import Model
from headrace.stages.models.network import NetworkReader
from headrace.stages.models.overrides import Overrides
from headrace.stages.models.presets import advice, find_preset, make_head, variant_of
from headrace.stages.pictures.feed import Channels, picture_input
from headrace.stages.pictures.transform import Align, Fit, Size

TRIAL_SIZE = (640, 640)  # lets a model with open sizes be read far enough to see its metadata


def load(
    source: ModelSource,
    preset: str | None = None,
    *,
    head: HeadFunction | None = None,
    labels: LabelSource | None = None,
    size: int | Sequence[int] | None = None,
    channels: Channels | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: Fit | None = None,
    align: Align | None = None,
    pad: float | Sequence[float] | None = None,
    score: float | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
    classes: Iterable[str | int] | str | None = None,
    outputs: Sequence[str] | str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
) -> Model:
    """Read a model from a path, a zoo name, `hf://owner/repo/file`, a ModelProto or a Graph.

    `preset` says how to feed and read it, and every other argument overrides one part of that. `size` is
    (width, height). The input is (pixel - mean) / std, with pixels and `pad` from 0 to 255. With `head` or
    `outputs`, the preset only feeds the model. `inputs` holds constants for inputs other than the picture.

    This blocks while it downloads and parses. In an async program, call it in a thread or before the loop.
    """
    # This takes 0.3 s. Left until the first pipeline opens, it would stall the program's event loop.
    importlib.import_module("headrace.streaming")
    overrides = Overrides.checked(
        size=size,
        channels=channels,
        mean=mean,
        std=std,
        fit=fit,
        align=align,
        pad=pad,
        score=score,
        iou=iou,
        max_detections=max_detections,
    )
    if head is not None and not callable(head):
        raise UsageError(f"head cannot be {head!r}. Give a function (outputs, context), or use preset=.")
    wanted = list(classes) if isinstance(classes, Iterator) else classes
    given = None if labels is None else read_labels(labels)
    first_size = overrides.size or (None if preset is None else find_preset(preset).size)
    name = Path(source).name if isinstance(source, str | os.PathLike) else "model"
    user_reads = head is not None or outputs is not None
    reader = NetworkReader(
        fetched(source, overrides.size),
        _output_names(outputs),
        SideInputs(inputs),
        for_preset=not user_reads and preset not in ("raw", "embedding"),
    )
    network = reader.read(first_size or TRIAL_SIZE)

    preset = (
        preset or stated_preset(network.metadata) or ("raw" if user_reads else recognised_preset(network))
    )
    if preset is None:
        target = picture_input(network)[1]
        raise UsageError(
            "The model does not say how to feed and read it, so name a preset (preset= or --preset). "
            + advice(network, (target.width, target.height))
        )
    chosen = variant_of(find_preset(preset), network)
    if reader.open_input is not None and overrides.size is None:
        final_size = stated_size(network.metadata) or chosen.size
        if final_size is None:
            raise UsageError(
                f"{reader.open_input} leaves its size open. Give size=(width, height), or --size."
            )
        if final_size != (first_size or TRIAL_SIZE):
            network = reader.read(final_size)

    feed = overrides.feed(chosen, network)

    def with_labels(names: Labels | None) -> Model:
        kept = choose_classes(names, wanted)
        reading = Reading(feed.size, kept, overrides.score, overrides.iou, overrides.max_detections)
        built: Head
        if head is not None:
            built = user_head(network, reading, head)
        else:
            built = raw_head(network, reading) if user_reads else make_head(chosen, network, reading)
        return Model(name, chosen.name, network, feed, built, names)

    return with_labels(stated_labels(network)) if given is None else given.settle(with_labels)


def fetched(source: ModelSource, size: Size | None) -> ModelSource:
    """A zoo name as its graph, and an hf:// address as its local copy. A file of the same name wins."""
    if not isinstance(source, str):
        return source
    is_address = source.startswith("hf://")
    if not is_address and (Path(source).suffix or Path(source).name != source or os.path.isfile(source)):  # noqa: PTH113
        return source
    from headrace import zoo  # with the builder behind it, it is slow to import

    if is_address:
        return zoo.download(source)
    if source not in zoo.NAMES:
        raise ModelError(
            f"{source!r} is neither a model file nor a name in the zoo ({', '.join(zoo.NAMES)}). "
            "Give one of those, the path of an .onnx or .tflite file, or hf://owner/repo/file."
        )
    return zoo.build(source, size)


def _output_names(outputs: Sequence[str] | str | None) -> Sequence[str] | None:
    names = [outputs] if isinstance(outputs, str) else outputs
    if names is not None and not (
        isinstance(names, Sequence) and names and all(isinstance(each, str) for each in names)
    ):
        raise UsageError(
            f"outputs cannot be {outputs!r}. Give a list of tensor names; "
            "`headrace inspect MODEL --tensors` shows them."
        )
    return names
