"""Brings a model up on the fastest family of kernels that builds, launches and answers rightly on its device.

A driver can build a kernel and compute nonsense. So a known-answer model runs the first time that a device,
a driver and a family meet, and the verdict is cached.
"""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from headrace.errors import DeviceError
from headrace.gpu import known_answer
from headrace.gpu.building import Programs
from headrace.gpu.compiler.target import Target
from headrace.gpu.driver.completion import Completion
from headrace.gpu.driver.programs import KernelError, cache_folder, templates_digest
from headrace.gpu.plan import DevicePlan
from headrace.gpu.runtime import DeviceModel
from headrace.log import get_logger

Planner = Callable[[Target], DevicePlan]

_RIGHT = "right"
_WRONG = "wrong answers: "
_DEADLINE_SECONDS = 60

_log = get_logger(__name__)


def bring_up(plan_for: Planner, targets: Sequence[Target], profile: bool) -> DeviceModel:
    """For the first of `targets` whose family works. Raises DeviceError if none does."""
    failures = []
    for target, following in itertools.zip_longest(targets, targets[1:]):
        try:
            if cached_verdict(target) is False:
                raise KernelError(_read_verdict(target))
            return fitted(plan_for, target, profile, meanwhile=_check_once)
        except KernelError as error:
            failures.append(f"{target.family}: {error}")
            if following:
                reason = str(error).partition("\n")[0]
                _log.warning("kernels given up", family=target.family, next=following.family, reason=reason)
    raise DeviceError(
        f"No kernel family that was tried works on {target.device.name} ({target.device.driver}). Update its "
        "driver or choose another device, and report this with the output of `headrace devices --check`.\n"
        + "\n".join(failures)
    )


def check(target: Target) -> None:
    """Run the known-answer model now, and cache the verdict. Raises KernelError unless it is right."""
    graph, target = known_answer.model(), attrs.evolve(target, batch=known_answer.FRAMES, choices={})
    (subgraph,) = fitted(functools.partial(DevicePlan.of, graph, [graph], slots=1), target, False).subgraphs
    events = [event for each in known_answer.feed(graph).items() for event in subgraph.upload(*each, 0)]
    events += subgraph.launch(0, target.batch, None)
    found, copies = subgraph.download(0, target.batch)
    subgraph.queue.flush()
    with contextlib.closing(Completion(_DEADLINE_SECONDS)) as completion:
        completion.watch(
            [("the check", event) for event in events + copies], (events, copies, found)
        ).result()
    mistakes = known_answer.mistakes(graph, found, half=target.half)
    verdict = _WRONG + ", ".join(mistakes) if mistakes else _RIGHT
    # A failure to build or launch may pass, as a full disk does, so only answers are cached.
    with contextlib.suppress(OSError):
        _verdict_path(target).parent.mkdir(parents=True, exist_ok=True)
        _verdict_path(target).write_text(verdict)
    if mistakes:
        raise KernelError(verdict)


def cached_verdict(target: Target) -> bool | None:
    """Whether the family answered rightly, or None if it has not been asked."""
    verdict = _read_verdict(target)
    return True if verdict == _RIGHT else False if verdict.startswith(_WRONG) else None


def _check_once(target: Target) -> None:
    if cached_verdict(target) is None:
        check(target)


def fitted(
    plan_for: Planner, target: Target, profile: bool, meanwhile: Callable[[Target], None] = lambda _: None
) -> DeviceModel:
    """Unchecked. Plans again for as long as a built kernel turns out to have narrower limits than its device.

    `meanwhile` runs while other processes compile.
    """
    while True:
        plan = plan_for(target)
        plan.check_fits()
        programs = Programs(plan)
        with programs.compiling():
            meanwhile(target)
        try:
            return DeviceModel(plan, programs, profile)
        except KernelError as error:
            if error.limits in (None, target.limits):
                raise
            target = attrs.evolve(target, limits=error.limits)


def _read_verdict(target: Target) -> str:
    try:
        return _verdict_path(target).read_text(errors="replace")
    except OSError:
        return ""


def _verdict_path(target: Target) -> Path:
    key = repr([templates_digest(), target.device.name, target.device.driver, target.family, target.half])
    return cache_folder() / "checks" / hashlib.sha256(key.encode()).hexdigest()[:32]
