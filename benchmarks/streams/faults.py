"""Of eight RTSP cameras one refuses, one is silent and one dies: python -m benchmarks.streams.faults"""

import argparse
import socket
import time

import headrace
from benchmarks.streams import common
from tests.stages.sources.live.reading import reading
from tests.stages.sources.live.rtsp import HOST, reserved_port, url_of
from tests.streaming.watching import wait_for

GOOD = list("abcde")


def counts(watched):
    return time.monotonic(), [len(watched.results[name]) for name in GOOD]


def slowest_rate(watched, before):
    (started, earlier), (ended, later) = before, counts(watched)
    return min(b - a for a, b in zip(earlier, later, strict=True)) / (ended - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of the baseline, and of the outage")
    seconds = parser.parse_args().seconds
    with (
        common.scratch_folder() as folder,
        common.camera_server(folder, clip := common.footage(folder / "clip.mp4")) as server,
        common.camera_server(folder, clip) as mortal,
        reserved_port() as refusing,
        socket.create_server((HOST, 0)) as silent,
        reading({**dict.fromkeys(GOOD, server.url()), "dies": mortal.url()}, backends=["opencl"]) as watched,
    ):
        watched.wait_for_more(common.FPS, "dies", *GOOD)
        before = counts(watched)
        time.sleep(seconds)
        baseline, before = slowest_rate(watched, before), counts(watched)

        watched.pipeline.add_stream("refuses", url_of(refusing))
        watched.pipeline.add_stream("silent", headrace.Source(url_of(silent), timeout=seconds / 3))
        mortal.kill()
        time.sleep(seconds)
        delivered = len(watched.results["dies"])
        mortal.start()
        returned = time.monotonic()
        wait_for(lambda: len(watched.results["dies"]) > delivered)
        delay, rate = time.monotonic() - returned, slowest_rate(watched, before)
    print(
        f"the slowest good camera: {baseline:.1f} frames/s before, {rate:.1f} during ({rate / baseline:.1%})"
    )
    print(f"the returning camera delivered {delay:.1f} s after its server")


if __name__ == "__main__":
    main()
