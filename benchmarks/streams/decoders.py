"""What NVIDIA's decoder adds, and how much of the machine one long file uses.

python -m benchmarks.streams.decoders yolox_nano.onnx 720p.mp4 --preset yolox --rows auto long
taskset -c 0-3 python -m benchmarks.streams.decoders yolox_nano.onnx 720p.mp4 --preset yolox --rows cuda
"""

import argparse
import concurrent.futures
import multiprocessing
import time

import av
from av.codec.hwaccel import HWAccel

import headrace
from benchmarks.streams import common
from benchmarks.streams.data_path import decoding_alone, through_python
from headrace.gpu.driver import cuda

LONG_FILE_FRAMES = 40_000


def lengthened(clip, path):
    """The clip's packets, over and over."""
    with av.open(clip) as source, av.open(path, "w") as output:
        track = output.add_stream_from_template(video := source.streams.video[0])
        packets = [
            (bytes(each), each.pts, each.dts, each.is_keyframe) for each in source.demux(video) if each.size
        ]
        for lap in range(LONG_FILE_FRAMES // len(packets)):
            for data, pts, dts, is_keyframe in packets:
                packet, start = av.Packet(data), lap * video.duration
                packet.pts, packet.dts, packet.is_keyframe = pts + start, dts + start, is_keyframe
                packet.stream, packet.time_base = track, video.time_base
                output.mux(packet)
    return path


def nvdec_alone(clip, streams, seconds):
    """A thread for each stream, with the frames left on the GPU."""
    counts, is_over = [0] * streams, False

    def decode(number):
        cuda.enter(0)
        with av.open(
            clip, hwaccel=HWAccel("cuda", "0", allow_software_fallback=False, is_hw_owned=True)
        ) as file:
            for _ in file.decode(video=0):
                counts[number] += 1
                if is_over:
                    return

    with concurrent.futures.ThreadPoolExecutor(streams) as pool:
        decoders = [pool.submit(decode, number) for number in range(streams)]
        while not all(counts) and not any(each.done() for each in decoders):
            time.sleep(0.05)
        before, started = sum(counts), time.perf_counter()
        time.sleep(seconds)
        rate, is_over = (sum(counts) - before) / (time.perf_counter() - started), True
        for decoder in decoders:
            decoder.result()
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clip")
    parser.add_argument("--preset")
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rows", nargs="+", default=["auto", "long"], help="auto, long, cuda")
    arguments = parser.parse_args()
    model, streams, seconds = (
        headrace.load(arguments.model, arguments.preset),
        arguments.streams,
        arguments.seconds,
    )

    def run(count, **settings):
        return through_python(model, [headrace.Source(clip, **settings)] * count, seconds)

    def report(name, measure, peer, measure_peer):
        before, (rate, remark), after = measure_peer(), measure(), measure_peer()
        share = f"{2 * rate / (before + after):.1%} of {peer} ({before:.0f} and {after:.0f})"
        print(f"{name}: {rate:.0f} frames/s, {share}; {remark}")

    def nvdec():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(nvdec_alone, (clip, streams, seconds / 2))

    def software():
        return decoding_alone(clip, streams, seconds / 2)

    with common.scratch_folder() as folder:
        clip = str(lengthened(arguments.clip, folder / "long.mp4"))
        if "auto" in arguments.rows:
            report("auto", lambda: run(streams, hwaccel="auto"), "software alone", software)
        if "long" in arguments.rows:
            report("one file", lambda: run(1), f"{streams} files", lambda: run(streams)[0])
        if "cuda" in arguments.rows:
            report("cuda", lambda: run(streams, hwaccel="cuda"), "NVDEC alone", nvdec)


if __name__ == "__main__":
    main()
