"""An embedded Ray, on loopback, under a process of its own.

Ray starts its daemons by forking with Python hooks. In a program with threads that can hang: for example,
the child waits for the threads of another thread's PyAV converter.
"""

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Iterator

from headrace.errors import PipelineError
from headrace.scaling.ray.internals import without_api_server

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this is what keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
}
OBJECT_STORE_BYTES = 512 * 2**20  # it holds only the model and a few reports


@contextlib.contextmanager
def local_ray() -> Iterator[str]:
    """Gives its address. It ends when its standard input closes, so also when this process is killed."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **ENVIRONMENT},
        start_new_session=True,
    ) as head:
        assert head.stdout is not None
        outcome, _, detail = head.stdout.readline().strip().partition(" ")
        if outcome != "ready":
            raise PipelineError(f"Cannot start a local Ray: {detail or 'it died'}. Check Ray's logs.")
        yield detail


def _serve() -> None:
    import ray

    try:
        with without_api_server(), contextlib.redirect_stdout(sys.stderr):
            ray.init(
                "local",
                num_cpus=1,  # Ray keeps an idle process for each, and our workers ask for none
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except Exception as error:
        print("failed", *f"{type(error).__name__}: {error}".split())
        return
    print("ready", ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
    ray.shutdown()


if __name__ == "__main__":
    _serve()
