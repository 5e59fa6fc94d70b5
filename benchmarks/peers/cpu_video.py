"""From files to YOLOX's boxes on the CPU: Headrace against a script with PyAV, OpenCV and ONNX Runtime.

    python -m benchmarks.peers.cpu_video yolox_nano.onnx 720p.mp4 --picture people.png

The script has a decoding thread for each file. It infers on all cores behind them, or else on one core in
each of them, and the faster way counts. Both sides must first find the same boxes in the picture.
"""

import argparse
import functools
from pathlib import Path

import av

import headrace
from benchmarks import yolox_agreement
from benchmarks.peers import cpu, video
from headrace.cores import usable_cores
from headrace.gpu.driver.devices import select_device

FILES, FRAMES = 4, 200


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--picture", type=Path, required=True, help="one in which the model finds something")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if select_device().is_gpu:
        raise SystemExit("The default device is a GPU. Hide it, so that pipelines run on the CPU.")
    cpu.print_setting()
    model = headrace.load(arguments.model, "yolox", score=yolox_agreement.SCORE, iou=yolox_agreement.IOU)
    pooled = yolox_agreement.Yolox(cpu.session_for(arguments.model, usable_cores(), spins=False))
    single = yolox_agreement.Yolox(cpu.session_for(arguments.model, 1))
    with av.open(str(arguments.picture)) as container:
        picture = next(container.decode(video=0))
    (found,) = yolox_agreement.headrace_boxes(model, [arguments.picture], None)
    if not all(cpu.are_same_boxes(each.detect(each.prepare(picture)), found) for each in (pooled, single)):
        raise SystemExit("The script finds other boxes, or the picture has nothing to find.")
    script_rate = functools.partial(video.threaded_rate, arguments.clip, FILES, FRAMES, batch=1)
    with video.pipeline(model, arguments.clip, FILES) as results:
        contenders = {
            (cpu.OURS, "defaults"): lambda: video.headrace_rate(results, FRAMES),
            ("script", "one pool"): lambda: script_rate(pooled.prepare, lambda xs: [*map(pooled.detect, xs)]),
            ("script", "a core a file"): lambda: script_rate(
                lambda x: single.detect(single.prepare(x)), list
            ),
        }
        rates = cpu.rates_in_turns(f"{FILES} files", contenders, arguments.rounds)
    print("Headrace over the script:", cpu.with_spread(cpu.best(rates)[-1]))


if __name__ == "__main__":
    main()
