"""How each stream is looked at: by which model, and in which parts."""

from collections.abc import Collection

import attrs

from headrace.errors import PipelineError, UsageError
from headrace.pipeline.actor import describe
from headrace.pipeline.loops import settled
from headrace.pipeline.stream import Stream
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.transform import PixelRectangle, Size, pixels_inside
from headrace.stages.results.boxes import Span
from headrace.stages.results.findings import Answer
from headrace.stages.sources.source import Source
from headrace.stages.steps.choices import Choice, choose
from headrace.stages.steps.library import Library, Loaded
from headrace.stages.steps.motion import MotionJudge
from headrace.stages.steps.thumbnails import Thumbnails
from headrace.stages.steps.tiles import tiles_of
from headrace.stages.steps.wiring import ModelStep

Found = tuple[Answer | Exception, Span]  # in one view, with the weak boxes


@attrs.define(eq=False)
class Viewer:
    """A view is the whole frame (or its `roi`), or one tile. The whole comes first."""

    choice: Choice
    loaded: Loaded
    judge: MotionJudge | None = None
    found: dict[int, Found] = attrs.field(factory=dict)  # at each view's last look, if it may be repeated
    _views: tuple[Size, list[PixelRectangle]] = ((0, 0), [])

    def views(self, picture: Picture, source: Source) -> list[PixelRectangle]:
        """None at all if the `roi` misses the picture."""
        size = picture.layout.upright_size
        if self._views[0] != size:
            try:
                whole = pixels_inside(source.roi or (0, 0, *size), size)
            except UsageError:
                return []
            self._views = size, [whole, *(tiles_of(whole, source.tiles) if source.tiles else ())]
        return self._views[1]


class Viewers:
    """Streams with nothing of their own share the `usual` viewer."""

    def __init__(self, step: ModelStep, library: Library, thumbnails: Thumbnails) -> None:
        self._tracker, self._library, self.thumbnails = step.tracker, library, thumbnails
        self.usual = self._viewer(step.model, None)
        self.special: dict[Stream, Viewer] = {}
        self.sources: dict[Stream, Source] = {}

    def add(self, stream: Stream, source: Source) -> None:
        self.sources[stream] = source
        if source.has_own_view:
            self.special[stream] = viewer = self._viewer(self.usual.choice.model, source)
            self.charge(stream, viewer, 1 + (source.tiles.columns * source.tiles.rows if source.tiles else 0))

    def forget(self, stream: Stream) -> None:
        self.special.pop(stream, None)
        self.sources.pop(stream, None)

    def charge(self, stream: Stream, viewer: Viewer, shots: float) -> None:
        stream.cost = shots * viewer.loaded.cost / self.usual.loaded.cost

    async def get_ready(self, stream: Stream) -> None:
        """Wait until all that the stream needs has been compiled."""
        try:
            if self.sources[stream].motion:
                await self.thumbnails.get_ready()
            while not (compiled := self.special.get(stream, self.usual).loaded.compiled).done():
                await settled(compiled)
            compiled.result()
        except Exception as error:
            raise PipelineError(f"its model cannot be compiled. {describe(error)}") from error

    def load(self, model: Model, score: float) -> Loaded:
        return self._library.load(attrs.evolve(choose(model, self._tracker), score=score))

    def switch(self, model: Model, names: Collection[str] | None) -> None:
        """To a model that has been loaded: these streams, or else all that have none of their own."""
        if names is None:
            self.usual = self._viewer(model, None)
        for stream, source in list(self.sources.items()):
            if stream.is_removed:
                continue
            if names is None and source.model is None:
                self.add(stream, source)
            elif names is not None and stream.name in names:
                self.add(stream, attrs.evolve(source, model=model))

    def _viewer(self, usual: Model, source: Source | None) -> Viewer:
        choice = choose(usual, self._tracker, source)
        judge = MotionJudge(source.motion) if source and source.motion else None
        return Viewer(choice, self._library.load(choice), judge)
