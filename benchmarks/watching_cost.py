"""What tracking, metrics scraped each second and an unwatched preview cost together.

    python benchmarks/watching_cost.py yolox_nano.onnx clip.mp4 --preset yolox --streams 4

Plain and loaded runs alternate, so that a drift in the machine's speed hits both alike.
"""

import argparse
import contextlib
import statistics
import threading
import time
import urllib.request

import headrace

WARM_UP_SECONDS = 1.0


@contextlib.contextmanager
def scraped(url):
    opener, stop = urllib.request.build_opener(urllib.request.ProxyHandler({})), threading.Event()

    def scrape():
        while not stop.wait(1):
            opener.open(url).read()

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def measure(model, arguments, loaded):
    """Frames a second, and boxes a frame."""
    sources = [headrace.Source(arguments.clip, loop=True, start=arguments.start)] * arguments.streams
    with contextlib.ExitStack() as stack:
        pipeline = stack.enter_context(headrace.stream(model, sources, track=loaded, device=arguments.device))
        if loaded:
            stack.enter_context(headrace.Preview(pipeline, port=0))
            stack.enter_context(scraped(stack.enter_context(headrace.Metrics(pipeline, port=0)).url))
        next(pipeline)
        start, arrivals, boxes = time.perf_counter() + WARM_UP_SECONDS, [], 0
        for result in pipeline:
            if (now := time.perf_counter()) > start + arguments.seconds:
                break
            if now > start:
                arrivals.append(now)
                boxes += len(result.detections)
    return (len(arrivals) - pipeline.batch) / (arrivals[-1] - arrivals[0]), boxes / len(arrivals)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clip")
    parser.add_argument("--preset")
    parser.add_argument("--device")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--start", type=float, default=0, help="seconds into the clip")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    model = headrace.load(arguments.model, arguments.preset)
    ratios = []
    for _ in range(arguments.rounds):
        (plain, boxes), (loaded, _) = (measure(model, arguments, loaded) for loaded in (False, True))
        ratios.append(loaded / plain)
        print(
            f"plain {plain:.1f} frames/s, loaded {loaded:.1f} frames/s, {boxes:.1f} boxes a frame", flush=True
        )
    print(f"median cost: {1 - statistics.median(ratios):.1%} of the frame rate")


if __name__ == "__main__":
    main()
