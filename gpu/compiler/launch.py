"""One kernel launch, before any memory is allocated."""

from collections.abc import Callable

import attrs

from headrace.gpu.compiler.views import View


@attrs.frozen
class Choice:
    """The variants that could serve a layer. `layer` describes all that their speed depends on."""

    layer: str
    variants: tuple[str, ...]  # the default first
    chosen: str


@attrs.frozen
class Launch:
    node: str
    template: str
    source: str  # with KERNEL for its name; its arguments are a pointer and an offset for each view
    views: tuple[View, ...]
    work_groups: Callable[[int], int]  # for a number of frames
    group_size: int
    flops: int  # of its node, for one frame
    choices: tuple[Choice, ...]  # those made for its node so far

    @property
    def nbytes(self) -> int:
        """The least that a full batch moves to and from memory."""
        return sum(min(view.size * view.dtype.itemsize, view.storage.nbytes) for view in self.views)
