"""Pipelines to watch."""

import contextlib
import itertools
import threading
import time

import httpx

import headrace
from tests.stages.models.networks import REFERENCE, blob_detector, blob_frames

AWKWARD = '<img src=x onerror="document.title=1"> \\ "é" 100%25+/../\n{a="b"}'


def get(url, **options):
    return httpx.get(url, trust_env=False, **options)


def camera(interval=0.03):
    for frame in itertools.cycle(list(blob_frames())):
        time.sleep(interval)
        yield frame


def pipeline_of(sources, **settings):
    return headrace.stream(headrace.load(blob_detector()), sources, **{**REFERENCE, **settings})


@contextlib.contextmanager
def consumed(pipeline):
    with pipeline:
        thread = threading.Thread(target=lambda: all(pipeline))
        thread.start()
        yield
    thread.join()
