"""Where and how a graph is to run."""

from collections.abc import Mapping, Sequence

import attrs

from headrace.checks import check_choice, check_number, refusal

OPENCL = "opencl"
MAX_BATCH = 1024
MAX_STAGES = 64
_PRECISIONS = ("auto", "fp32", "fp16")


def _backend_names(names: str | Sequence[str]) -> tuple[str, ...]:
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or not all(isinstance(name, str) for name in listed):
        raise refusal("backends", names, "a list of names, such as ['opencl', 'reference']")
    return tuple(dict.fromkeys(listed))


@attrs.frozen(kw_only=True)
class ExecutionSettings:
    backends: tuple[str, ...] = attrs.field(default=(OPENCL,), converter=_backend_names)
    device: str | int | None = None
    precision: str = "auto"
    batch: int = 1
    stages: int | None = 1
    slots: int | None = None  # batches in flight; by default enough to keep every subgraph busy
    profile: bool = False
    family: str | None = None  # of kernels; by default the device's fastest
    choices: Mapping[str, str] | None = None  # kernel variants; by default the tuned ones

    def __attrs_post_init__(self) -> None:
        check_choice("precision", self.precision, _PRECISIONS)
        check_number("batch", self.batch, whole=True, most=MAX_BATCH)
        if self.stages is not None:
            check_number("stages", self.stages, whole=True, most=MAX_STAGES)
