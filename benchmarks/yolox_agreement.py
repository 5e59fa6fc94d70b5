"""Compare YOLOX's or DEIM's boxes, frame by frame, with a plain PyAV, OpenCV and ONNX Runtime script's.

    python -m benchmarks.yolox_agreement yolox_nano.onnx a.mp4 b.mp4 --batch 1 4 --stages 1 3

A box agrees if the other side has one of its class with IoU of at least 0.9 and a score within 0.05.
Of the boxes that clear the threshold by 0.1, on each side, 98% must agree. Every frame must arrive
once and in order, and every batch size and stage count must agree in full with the first.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime

import headrace
from benchmarks.streams.cascade_agreement import by_the_formula

SCORE, IOU = 0.3, 0.45


class Yolox:
    """A script in two halves. The second gives rows of x1, y1, x2, y2, score and class."""

    def __init__(self, session):
        self.session, (self.input,) = session, session.get_inputs()
        height, width = self.input.shape[2:]
        self.cells = np.array(
            [(x, y, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)]
        )

    def prepare(self, frame):
        height, width = self.input.shape[2:]
        ratio = min(width / frame.width, height / frame.height)
        # YOLOX's own demo truncates, which turns 432 * (416 / 768) = 234 into 233.
        size = round(frame.width * ratio), round(frame.height * ratio)
        small = cv2.resize(frame.to_ndarray(format="bgr24"), size)
        canvas = np.full((1, 3, height, width), 114, np.float32)
        canvas[0, :, : small.shape[0], : small.shape[1]] = small.transpose(2, 0, 1)
        return canvas, ratio, [frame.width, frame.height]

    def detect(self, prepared):
        canvas, ratio, size = prepared
        rows = self.session.run(None, {self.input.name: canvas})[0][0]
        rows, cells = rows[rows[:, 4] >= SCORE], self.cells[rows[:, 4] >= SCORE]
        scores, classes = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1).astype(np.int32)
        sizes = np.exp(rows[:, 2:4]) * cells[:, 2:] / ratio
        corners = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] / ratio - sizes / 2
        kept = list(cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]), scores, classes, SCORE, IOU))
        boxes = np.hstack([corners, corners + sizes]).clip(0, size * 2)
        return np.column_stack([boxes, scores, classes])[kept]


class Deim:
    """Likewise, for the exports of DEIM, D-FINE and RT-DETR that take the frame's size."""

    def __init__(self, session):
        self.session = session

    def prepare(self, frame):
        """Exactly: one level of difference in the picture moves a fifth of DEIMv2's boxes in some clips."""
        small = cv2.resize(np.float32(by_the_formula(frame)), self.session.get_inputs()[0].shape[:1:-1])
        return small.transpose(2, 0, 1)[None] / np.float32(255), [frame.width, frame.height]

    def detect(self, prepared):
        images, size = prepared
        feed = {"images": images, "orig_target_sizes": np.array([size], np.int64)}
        (labels,), (boxes,), (scores,) = self.session.run(["labels", "boxes", "scores"], feed)
        return np.column_stack([boxes.clip(0, size * 2), scores, labels])[scores >= SCORE]


def script_boxes(script, clip, limit):
    with av.open(clip) as container:
        for frame in itertools.islice(container.decode(video=0), limit):
            yield script.detect(script.prepare(frame))


def headrace_boxes(model, clips, limit, **settings):
    frames = {str(index): [] for index in range(len(clips))}
    with headrace.stream(model, dict(zip(frames, clips, strict=True)), **settings) as results:
        for result in results:
            rows = [(*each.box, each.score, each.class_id) for each in result.detections]
            if result.frame != len(frames[result.stream]):
                sys.exit(
                    f"{result.source}: frame {result.frame} came in place of {len(frames[result.stream])}"
                )
            frames[result.stream].append(np.reshape(rows, (-1, 6)))
            if limit and all(len(each) >= limit for each in frames.values()):
                break
    return [rows for each in frames.values() for rows in each[:limit]]


def agreeing(frames, other_frames):
    """How many clear boxes of `frames` the other side has too, and how many there are."""
    matched = total = 0
    for rows, others in zip(frames, other_frames, strict=True):
        for row in rows[rows[:, 4] >= SCORE + 0.1]:
            shared = (
                (np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2])).clip(0).prod(1)
            )
            union = (row[2:4] - row[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1) - shared
            same = (others[:, 5] == row[5]) & (shared >= 0.9 * union) & (abs(others[:, 4] - row[4]) <= 0.05)
            matched, total = matched + int(same.any()), total + 1
    return matched, total


def both_ways(frames, other_frames):
    return agreeing(frames, other_frames), agreeing(other_frames, frames)


def shown(counts):
    return " and ".join(f"{matched}/{total} ({matched / max(total, 1):.1%})" for matched, total in counts)


def report(name, frames, other_frames, share):
    counts = both_ways(frames, other_frames)
    passed = all(total > 0 and matched >= share * total for matched, total in counts)
    print(f"  against {name}: {shown(counts)}: {'the same' if passed else 'DIFFERENT'}")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--frames", type=int, help="compare only each clip's first frames")
    parser.add_argument("--device")
    parser.add_argument("--precision", nargs="+", default=["auto"])
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--stages", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads spin
    session = onnxruntime.InferenceSession(arguments.model, options, providers=["CPUExecutionProvider"])
    if len(session.get_inputs()) == 1:
        script, model = Yolox(session), headrace.load(arguments.model, "yolox", score=SCORE, iou=IOU)
    else:
        script, model = Deim(session), headrace.load(arguments.model, score=SCORE)
    by_clip = [list(script_boxes(script, clip, arguments.frames)) for clip in arguments.clips]
    expected = list(itertools.chain(*by_clip))
    verdicts, firsts = [], {}
    for precision, batch, stages in itertools.product(arguments.precision, arguments.batch, arguments.stages):
        settings = {"device": arguments.device, "precision": precision, "batch": batch, "stages": stages}
        started = time.perf_counter()
        actual = headrace_boxes(model, arguments.clips, arguments.frames, **settings)
        print(
            f"{settings}: {len(actual)} frames in {time.perf_counter() - started:.1f} s, compiling included"
        )
        verdicts.append(report("the script", actual, expected, 0.98))
        rest = iter(actual)
        for clip, frames in zip(arguments.clips, by_clip, strict=True):
            own = list(itertools.islice(rest, len(frames)))
            print(f"    {Path(clip).name}: {shown(both_ways(own, frames))}")
        first = firsts.setdefault(precision, actual)
        if first is not actual:
            verdicts.append(report("the first settings", actual, first, 1))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
