"""Finds host backends by name: the built-in ones, and those that other packages register."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from importlib.metadata import EntryPoint, entry_points

import attrs
import numpy as np

from headrace.errors import ModelError, UsageError
from headrace.graph.backend import Backend, Executable, Support
from headrace.graph.graph import Graph, Node
from headrace.graph.reference import ReferenceBackend
from headrace.graph.tensor import Array
from headrace.log import get_logger

ENTRY_POINT_GROUP = "headrace.backends"
API_VERSION = (1, 0)  # a new minor version only adds to the interface
BUILT_IN = ("opencl", "reference", "onnxruntime")

_FAILURES = (Exception, SystemExit)  # another package's code can fail in any way
_log = get_logger(__name__)


class _BrokenError(UsageError):
    """A backend is installed but cannot be loaded."""


def find_backends(names: Sequence[str]) -> dict[str, Backend]:
    """The host backends of a preference list. A broken one is reported and left out, unless all are broken.

    Only the plug-ins that are named are imported.
    """
    backends = {}
    failures = []
    for name in names:
        try:
            if name != "opencl":
                backends[name] = _find_backend(name)
        except _BrokenError as error:
            failures.append(error)
    if failures and len(failures) == len(names):
        raise failures[0]
    for failure in failures:
        _log.warning("backend skipped", reason=str(failure))
    return backends


def _find_backend(name: str) -> Backend:
    if name == "reference":
        return ReferenceBackend()
    if name == "onnxruntime":
        return _onnxruntime()
    installed = _installed()
    if name not in installed:
        known = ", ".join([*BUILT_IN, *installed])
        raise UsageError(f"There is no backend named {name!r}. Install its package, or choose from: {known}.")
    return _load(installed[name])


def _onnxruntime() -> Backend:
    if importlib.util.find_spec("onnxruntime") is None:
        raise UsageError('The onnxruntime backend is not installed. Run: pip install "headrace[onnxruntime]"')
    from headrace.graph.onnxruntime_backend import OnnxRuntimeBackend

    return OnnxRuntimeBackend()


def _package(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.value


def _installed() -> dict[str, EntryPoint]:
    installed: dict[str, EntryPoint] = {}
    # Sorted, so that the winner of a clash does not depend on the order of a folder's files.
    for each in sorted(entry_points(group=ENTRY_POINT_GROUP), key=_package):
        if each.name in BUILT_IN or each.name in installed:
            owner = _package(installed[each.name]) if each.name in installed else "headrace"
            _log.warning("duplicate backend skipped", backend=each.name, package=_package(each), kept=owner)
        else:
            installed[each.name] = each
    return installed


def _load(entry_point: EntryPoint) -> Backend:
    title = f"Backend {entry_point.name!r} from package {_package(entry_point)!r}"
    try:
        factory = entry_point.load()
        _check_version(getattr(factory, "api_version", None))
        backend = factory()
        _check_interface(backend, entry_point.name)
    except _FAILURES as error:
        raise _BrokenError(
            f"{title} cannot be loaded ({_describe(error)}). Upgrade or reinstall that package."
        ) from error
    return _Plugin(entry_point.name, title, backend)


def _check_version(version: object) -> None:
    major, minor = API_VERSION
    if version not in [(major, each) for each in range(minor + 1)]:
        raise ValueError(f"its api_version is {version!r}, and this Headrace offers {API_VERSION}")


def _check_interface(backend: Backend, name: str) -> None:
    if missing := [each for each in ("supports", "compile") if not callable(getattr(backend, each, None))]:
        raise TypeError(f"it has no method {missing[0]!r}")
    if backend.name != name:
        raise ValueError(f"it calls itself {backend.name!r}")


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@attrs.frozen
class _Plugin:
    """Stands between Headrace and another package's backend, so that its faults carry its name."""

    name: str
    title: str
    backend: Backend

    def supports(self, node: Node) -> Support:
        try:
            answer = self.backend.supports(node)
            if not isinstance(answer, Support):
                raise TypeError(f"supports() gave {answer!r}, not a Support")
        except _FAILURES as error:
            _log.warning("backend skipped", backend=self.name, node=node.name, reason=_describe(error))
            return Support(f"it failed to answer ({_describe(error)})")
        return answer

    def compile(self, graph: Graph) -> Executable:
        with self.blamed("compile"):
            return _PluginExecutable(self, self.backend.compile(graph))

    @contextlib.contextmanager
    def blamed(self, verb: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise ModelError(
                f"{self.title} failed to {verb} its nodes ({_describe(error)}). "
                "Upgrade that package, or leave it out of the backends."
            ) from error


@attrs.frozen
class _PluginExecutable:
    plugin: _Plugin
    executable: Executable

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        read_only = [np.broadcast_to(each, each.shape) for each in inputs]  # later nodes may read them too
        with self.plugin.blamed("run"):
            return list(map(np.asarray, self.executable.run(read_only)))
