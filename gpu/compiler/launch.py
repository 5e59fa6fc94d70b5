"""One kernel launch, before any memory is allocated."""

from collections.abc import Callable, Iterable

import attrs

from headrace.gpu.compiler.operands import Operand
from headrace.gpu.compiler.views import View
from headrace.gpu.driver.programs import render


@attrs.frozen
class Choice:
    """The variants that could serve a layer. `layer` describes all that their speed depends on."""

    layer: str
    variants: tuple[str, ...]  # the default first
    chosen: str


@attrs.frozen
class Code:
    """What one work-group does. The body may use `local_bytes` of local memory, which is named `scratch`."""

    body: str
    read: tuple[Operand, ...]
    written: tuple[Operand, ...]
    group_size: int
    local_bytes: int = 0
    functions: str = ""  # that the body calls, with KERNEL in their names
    reverses: bool = False  # whether a launch can ask for its work-groups from the last to the first


@attrs.frozen
class Launch:
    node: str
    template: str
    code: Code
    work_groups: Callable[[int], int]  # for a number of frames
    flops: int  # of its node, for one frame
    choices: tuple[Choice, ...]  # those made for its node so far
    merges: bool = False  # whether it may be a step of a merged launch
    source: str = attrs.field(init=False)  # with KERNEL for its name; a view is a pointer and an offset

    @source.default
    def _rendered(self) -> str:
        return render("kernel.cl", code=self.code)

    @property
    def group_size(self) -> int:
        return self.code.group_size

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(operand.view for operand in self.code.read + self.code.written)

    @property
    def reads_frames(self) -> bool:
        """Whether the kernel asks how many frames there are, which a second axis of the grid tells it."""
        return "FRAME_COUNT" in self.code.body

    @property
    def nbytes(self) -> int:
        return touched_bytes(self.views)


def touched_bytes(views: Iterable[View]) -> int:
    """The least that a full batch moves to and from memory."""
    return sum(min(view.size * view.dtype.itemsize, view.storage.nbytes) for view in views)
