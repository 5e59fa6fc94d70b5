"""A pipeline whose results are read in the background, while a test breaks its cameras."""

import contextlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import headrace
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import number_reader
from tests.streaming.watching import wait_for


class Reading:
    def __init__(self, pipeline):
        self.pipeline, self.results, self.events = pipeline, defaultdict(list), []

    def read(self):
        for result in self.pipeline:
            self.results[result.stream].append(result)

    def stream(self, name):
        return self.pipeline.statistics().streams[name]

    def states(self, name):
        return [event.state for event in self.events if event.stream == name]

    def wait_for_more(self, count, *names):
        wanted = {name: len(self.results[name]) + count for name in names}
        wait_for(lambda: all(len(self.results[name]) >= wanted[name] for name in names))


@contextlib.contextmanager
def reading(sources, **settings):
    settings = {"on_stream_end": lambda _: None, "keep_open": True, **REFERENCE, **settings}
    with ThreadPoolExecutor() as threads, headrace.stream(number_reader(), sources, **settings) as pipeline:
        watched = Reading(pipeline)
        readers = [threads.submit(watched.read), threads.submit(watched.events.extend, pipeline.events())]
        yield watched
    for reader in readers:
        reader.result()


def is_unbroken(results):
    """Every packet was decoded: the number drawn in each picture rises in step with the frame count."""
    return len({(result.value - result.frame) % 256 for result in results}) == 1
