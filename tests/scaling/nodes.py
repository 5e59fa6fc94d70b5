"""A real Ray cluster on loopback, whose nodes a test can add and kill. As a program, it is their parent."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from headrace.scaling.ray.internals import without_api_server
from headrace.scaling.ray.local import ENVIRONMENT

ROOT = Path(__file__).parents[2]
# By default, Ray takes half a minute to give a node up.
_QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


class Nodes:
    """Connect to it under `on_loopback`, or with `ENVIRONMENT`. Workers can import the tests."""

    def __init__(self):
        self._ids = {}
        self._parent = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **ENVIRONMENT, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
        )

    def add(self, **environment):
        """The first is the head. Returns the process that all the node's workers descend from."""
        print(json.dumps(environment), file=self._parent.stdin, flush=True)
        self.address, raylet, node_id = self._parent.stdout.readline().split()
        self._ids[int(raylet)] = node_id
        return psutil.Process(int(raylet))

    def drain(self, raylet):
        """Gives notice, as a cloud does before it takes a machine back."""
        reason = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "a test"]
        node = ["--address", self.address, "--node-id", self._ids[raylet.pid]]
        command = [sys.executable, "-m", "ray.scripts.scripts", "drain-node", *node, *reason]
        subprocess.run(command, env={**os.environ, **ENVIRONMENT}, check=True)

    def close(self):
        kill_all(psutil.Process(self._parent.pid))
        self._parent.communicate()


def kill_all(ancestor):
    for process in [ancestor, *ancestor.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def actors_of(raylet):
    titles = {}
    for child in raylet.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            titles[child] = "".join(child.cmdline())
    return [child for child, title in titles.items() if title.startswith("ray::Worker")]


def _serve():
    from unittest import mock

    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for line in sys.stdin:
        settings = {} if cluster.head_node else {"_system_config": _QUICK_TO_NOTICE}
        with without_api_server(), mock.patch.dict(os.environ, json.loads(line)):
            node = cluster.add_node(include_dashboard=False, **settings)
        print(cluster.address, node.all_processes["raylet"][0].process.pid, node.node_id, flush=True)


if __name__ == "__main__":
    _serve()
