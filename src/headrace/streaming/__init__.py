"""Run a model over streams: `open_pipeline` in an async program, `stream` in a blocking script."""

from headrace.streaming.handles import BlockingPipeline, Pipeline

open_pipeline = Pipeline
stream = BlockingPipeline

__all__ = ["BlockingPipeline", "Pipeline", "open_pipeline", "stream"]
