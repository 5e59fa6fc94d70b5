"""Plans, which cost no compiling."""

from headrace.stages.execution.compiled import Blueprint
from headrace.stages.execution.settings import ExecutionSettings


def plan_of(graph, **settings):
    blueprint = Blueprint(
        graph, ExecutionSettings(**{"batch": 3, "precision": "fp32", "choices": {}, **settings})
    )
    return blueprint.device_plan(blueprint.subgraphs())


def launches_of(graph, **settings):
    return [launch for subgraph in plan_of(graph, **settings).subgraphs for launch in subgraph.launches]
