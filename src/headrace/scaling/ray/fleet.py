"""The nodes of a Ray cluster: which get workers, which are leaving, and how more are asked for."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from headrace.errors import PipelineError
from headrace.log import get_logger
from headrace.pipeline.actor import describe
from headrace.scaling.ray.internals import draining_nodes
from headrace.scaling.ray.replicas import OnRay, Spot, pickled_for_workers
from headrace.scaling.ray.session import while_connected
from headrace.scaling.replica import Fleet
from headrace.streaming.plan import Plan

log = get_logger(__name__)

_MOST_ASKED_FOR = 16  # at once
_TOKEN_OF_A_NODE = {"CPU": 0.01}

Node = dict[str, Any]


def spots(nodes: Sequence[Node], workers: int | None, *, wants_gpu: bool) -> list[Spot]:
    """One for each GPU, or for each node if there is none. More `workers` than that share them."""
    alive = sorted((node for node in nodes if node["Alive"]), key=lambda node: node["NodeManagerAddress"])
    gpus = [(turn, node) for node in alive for turn in range(int(node["Resources"].get("GPU", 0)))]
    on_gpus = [node for _, node in sorted(gpus, key=lambda each: each[0])] if wants_gpu else []
    if not (homes := on_gpus or [node for node in alive if node["Resources"].get("CPU")]):
        return []
    count = workers or len(homes)
    share = 1 / math.ceil(count / len(homes)) if on_gpus else 0
    chosen = (homes[place % len(homes)] for place in range(count))
    return [Spot(node["NodeID"], node["NodeManagerAddress"], share) for node in chosen]


class RayFleet(Fleet):
    def __init__(self, plan: Plan, workers: int | None, most: int) -> None:
        self._plan, self._workers, self._most = plan, workers, workers or most
        self.may_grow = workers is None
        self._wants_gpu = "opencl" in plan.execution["backends"]
        self._replicas: list[OnRay] = []  # on the nodes that stay
        self._made = self._nodes_with_cpus = 0
        self._demands: list[PlacementGroup] = []
        self._asked_for: tuple[int, int] | None = None

    async def first_replicas(self) -> list[OnRay]:
        unwatched = attrs.evolve(self._plan, sources={}, observers=[])
        self._shipped = await while_connected(lambda: ray.put(pickled_for_workers(unwatched)))
        chosen = spots(await while_connected(_staying_nodes), self._workers, wants_gpu=self._wants_gpu)
        if not chosen:
            raise PipelineError("No node of the Ray cluster offers a CPU. Start one: ray start --address=...")
        self._needs_gpu = bool(chosen[0].gpus)
        return self._staff(chosen)

    async def survey(self, staying: int) -> list[OnRay]:
        try:
            nodes = await while_connected(_staying_nodes)
        except (RayError, OSError) as error:
            log.info("Ray's head does not list its nodes", error=describe(error))
            return []
        ids = {node["NodeID"] for node in nodes}
        for replica in self._replicas:
            replica.is_leaving = replica.spot.node_id not in ids
        self._replicas = [each for each in self._replicas if not each.is_leaving]
        self._nodes_with_cpus = sum(bool(node["Resources"].get("CPU")) for node in nodes)
        used = {each.spot.node_id for each in self._replicas}
        free = spots([node for node in nodes if node["NodeID"] not in used], None, wants_gpu=self._wants_gpu)
        chosen = [spot for spot in free if spot.gpus or not self._needs_gpu][: self._room(staying)]
        if chosen:
            await self.ask_for(0, staying)  # or the demand would take the new GPUs for itself
        return self._staff(chosen)

    async def ask_for(self, more: int, staying: int) -> None:
        more = min(more, self._room(staying), _MOST_ASKED_FOR)
        if (wanted := (more, self._nodes_with_cpus) if more else None) != self._asked_for:
            await while_connected(functools.partial(self._replace_demands, more))
            self._asked_for = wanted

    def _room(self, staying: int) -> int:
        return max(self._most - staying, 0)

    def _staff(self, chosen: Sequence[Spot]) -> list[OnRay]:
        first, self._made = self._made, self._made + len(chosen)
        new = [OnRay(number, spot, self._shipped, self._count) for number, spot in enumerate(chosen, first)]
        self._replicas += new
        return new

    def _count(self) -> int:
        return len(self._replicas)

    def _replace_demands(self, more: int) -> None:
        """Placement groups that fit only a larger cluster, one for each step, as the autoscaler may have a
        limit. Unlike `request_resources`, they leave other programs' requests alone, and end with ours."""
        while self._demands:
            remove_placement_group(self._demands.pop())
        for extra in range(1, more + 1):
            nodes = [_TOKEN_OF_A_NODE] * (self._nodes_with_cpus + extra)
            self._demands.append(placement_group([{"GPU": 1}] if self._needs_gpu else nodes, "STRICT_SPREAD"))


def _staying_nodes() -> list[Node]:
    draining = draining_nodes()
    return [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in draining]
