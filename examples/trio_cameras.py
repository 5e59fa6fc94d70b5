"""Visit cameras in turn from a trio program, and report each change of state.

python examples/trio_cameras.py resnet18 10 rtsp://door.local/main rtsp://yard.local/main
"""

import sys

import trio

import headrace


async def report_states(pipeline: headrace.Pipeline) -> None:
    async for event in pipeline.events():
        print(f"{event.stream} is {event.state}. {event.error or ''}".rstrip())


async def report_labels(pipeline: headrace.Pipeline) -> None:
    latest: dict[str, set[str]] = {}
    async for result in pipeline:
        labels = {found.label for found in result.detections or result.classifications[:1]}
        if labels != latest.get(result.stream):
            latest[result.stream] = labels
            print(f"{result.stream} sees {', '.join(sorted(labels)) or 'nothing'}")


async def main(model_name: str, seconds: str, *cameras: str) -> None:
    model = await trio.to_thread.run_sync(headrace.load, model_name)  # load blocks
    # A camera that fails for good shows in the events, so it need not end the iteration.
    pipeline = headrace.open_pipeline(model, mode="live", keep_open=True, on_stream_end=lambda _: None)
    async with pipeline, trio.open_nursery() as nursery:
        nursery.start_soon(report_states, pipeline)
        nursery.start_soon(report_labels, pipeline)
        for number, camera in enumerate(cameras, start=1):
            await pipeline.add_stream(f"camera {number}", headrace.Source(camera, fps=5))
            await trio.sleep(float(seconds))
            await pipeline.remove_stream(f"camera {number}")
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
