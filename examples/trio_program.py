"""Count each video's labels in a trio program, while another task reports progress.

python examples/trio_program.py resnet18 a.mp4 b.mp4
"""

import collections
import sys

import trio

import headrace


async def report(pipeline: headrace.Pipeline) -> None:
    while True:
        await trio.sleep(1)
        for name, stream in pipeline.statistics().streams.items():
            print(f"{name}: {stream.state}, {stream.delivered} frames", file=sys.stderr)


async def main(model_name: str, *videos: str) -> None:
    model = await trio.to_thread.run_sync(headrace.load, model_name)  # load blocks
    counts: collections.Counter[tuple[str, str]] = collections.Counter()

    async with headrace.open_pipeline(model, videos) as pipeline, trio.open_nursery() as nursery:
        nursery.start_soon(report, pipeline)
        async for result in pipeline:
            for found in result.detections or result.classifications[:1]:
                counts[result.stream, found.label] += 1
        nursery.cancel_scope.cancel()

    for (stream, label), count in sorted(counts.items()):
        print(f"{stream}: {label} x {count}")


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
