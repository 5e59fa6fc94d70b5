"""Runs many small graphs as one, since building a device program costs far more than running it."""

import headrace
from headrace.graph.writer import GraphWriter


def run_together(jobs, **settings):
    """Each (graph, feeds) pair's outputs, as a list in the graph's order."""
    writer, feeds, outputs = GraphWriter(), {}, {}
    for number, (graph, own_feeds) in enumerate(jobs):
        copies = {each: writer.input(f"{number}/{each.name}", each.type) for each in graph.inputs}
        feeds |= {copies[each].name: own_feeds[each.name] for each in graph.inputs}
        for node in graph.nodes:
            writer.scope = f"{number}/{node.name}"
            results = writer.apply_many(node.op, *(copies.get(each, each) for each in node.inputs))
            copies.update(zip(node.outputs, results, strict=True))
        outputs |= {f"{number}/{name}": copies.get(each, each) for name, each in graph.outputs.items()}
    values = headrace.Engine(writer.finish(outputs), **settings).run(feeds)
    return [[values[f"{number}/{name}"] for name in graph.outputs] for number, (graph, _) in enumerate(jobs)]
