"""Finds host backends by name: the built-in ones, and those that other packages register."""

import importlib.util
from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points

import attrs

from headrace.errors import UsageError
from headrace.graph.backend import Backend
from headrace.graph.reference import ReferenceBackend
from headrace.log import get_logger

ENTRY_POINT_GROUP = "headrace.backends"
API_VERSION = (1, 0)  # a new minor version only adds to the interface
BUILT_IN = ("opencl", "reference", "onnxruntime")

_log = get_logger(__name__)


class BrokenPluginError(UsageError):
    """A backend is installed but cannot be used."""


@attrs.frozen
class _Plugin:
    entry_point: EntryPoint

    @property
    def package(self) -> str:
        distribution = self.entry_point.dist
        return distribution.name if distribution else self.entry_point.module

    def create(self) -> Backend:
        try:
            factory = self.entry_point.load()
            _check_version(getattr(factory, "api_version", None))
            return _checked(factory(), self.entry_point.name)
        except (Exception, SystemExit) as error:  # another package's code can fail in any way
            raise BrokenPluginError(
                f"Backend {self.entry_point.name!r} from package {self.package!r} cannot be loaded "
                f"({type(error).__name__}: {error}). Upgrade or reinstall that package."
            ) from error


def find_backend(name: str) -> Backend:
    """A new instance of the host backend of that name. Only the plug-in asked for is imported."""
    if name == "reference":
        return ReferenceBackend()
    if name == "onnxruntime":
        return _onnxruntime()
    plugins = _installed()
    if name not in plugins:
        known = ", ".join([*BUILT_IN, *plugins])
        raise UsageError(f"There is no backend named {name!r}. Install its package, or choose from: {known}.")
    return plugins[name].create()


def find_backends(names: Sequence[str]) -> dict[str, Backend]:
    """The host backends of a preference list. A broken one is reported and left out, unless it is alone."""
    backends = {}
    failures = []
    for name in names:
        try:
            if name != "opencl":
                backends[name] = find_backend(name)
        except BrokenPluginError as error:
            failures.append(error)
    if failures and len(failures) == len(names):
        raise failures[0]
    for failure in failures:
        _log.warning("backend skipped", reason=str(failure))
    return backends


def _onnxruntime() -> Backend:
    if importlib.util.find_spec("onnxruntime") is None:
        raise UsageError("The onnxruntime backend is not installed. Run: pip install 'headrace[onnxruntime]'")
    from headrace.graph.onnxruntime import OnnxRuntimeBackend

    return OnnxRuntimeBackend()


def _installed() -> Mapping[str, _Plugin]:
    plugins: dict[str, _Plugin] = {}
    # Sorted, so that the winner of a clash does not depend on the order of a folder's files.
    for plugin in sorted(map(_Plugin, entry_points(group=ENTRY_POINT_GROUP)), key=lambda each: each.package):
        name = plugin.entry_point.name
        if name in BUILT_IN or name in plugins:
            owner = plugins[name].package if name in plugins else "headrace"
            _log.warning("duplicate backend skipped", backend=name, package=plugin.package, kept=owner)
        else:
            plugins[name] = plugin
    return plugins


def _check_version(version: object) -> None:
    major, minor = API_VERSION
    if version not in [(major, each) for each in range(minor + 1)]:
        raise ValueError(f"its api_version is {version!r}, and this Headrace offers {API_VERSION}")


def _checked(backend: Backend, name: str) -> Backend:
    if missing := [each for each in ("supports", "compile") if not callable(getattr(backend, each, None))]:
        raise TypeError(f"it has no method {missing[0]!r}")
    if backend.name != name:
        raise ValueError(f"it calls itself {backend.name!r}")
    return backend
