"""All that Headrace needs of Ray and Ray has no public call for. It holds only for the release named here.

Before raising `KNOWN_RELEASE`, and the bound in pyproject.toml, read the functions that these reach.
"""

from contextlib import AbstractContextManager
from importlib.metadata import version
from unittest import mock

from headrace.errors import UsageError

KNOWN_RELEASE = "2.61"


def is_known() -> bool:
    return version("ray").startswith(f"{KNOWN_RELEASE}.")


def check_embeddable() -> None:
    if not is_known():
        raise UsageError(
            f"address='local' needs Ray {KNOWN_RELEASE}, and this is {version('ray')}. Headrace cannot keep "
            f"that one off the network. Run pip install 'ray=={KNOWN_RELEASE}.*', or start a cluster "
            "yourself and give its address."
        )


def without_api_server() -> AbstractContextManager[object]:
    """With the dashboard and usage statistics off, Ray's API server is left with one job: to ask three
    clouds' metadata services where it runs. `Node.start_head_processes` starts it whatever the settings."""
    check_embeddable()
    return mock.patch("ray._private.node.Node.start_api_server")


def on_loopback() -> AbstractContextManager[object]:
    """Or `ray.init` would put the machine's own address in place of the loopback one. The environment
    variable for this is read as Ray is imported, so it would come too late or outlast our use."""
    check_embeddable()
    return mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def draining_nodes() -> set[str]:
    """The ids of those that have been told to leave. Another release's are noticed once they are gone."""
    if not is_known():
        return set()
    from ray._private.state import state

    return set(state.get_draining_nodes())
