"""Compare boxes, keypoints and masks with those of Ultralytics' own predictor, on the same ONNX exports.

    python benchmarks/ultralytics_agreement.py --models yolo11n-seg.onnx yolo11n-pose.onnx --pictures a.png

It needs ultralytics and onnxruntime, which `--their-python` may find in another environment.

A box agrees if the other side has one of its class with IoU of at least 0.9 and a score within 0.05. Its
keypoints must then lie within 1 pixel and 0.05 of confidence, and its mask must have an IoU of at least 0.9.
Of the boxes that clear the threshold by 0.1, on each side, 98% must agree.
"""

import argparse
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

MAX_DETECTIONS = 1000


def their_objects(model, pictures, score):
    """For each picture, a list of (class, score, box, keypoints, packed mask)."""
    from ultralytics import YOLO

    settings = {"conf": float(score), "max_det": MAX_DETECTIONS, "retina_masks": True, "verbose": False}
    predictor = YOLO(model)
    for picture in pictures:
        (result,) = predictor.predict(picture, rect=False, **settings)
        yield [
            (
                int(row[5]),
                row[4],
                row[:4],
                [] if result.keypoints is None else result.keypoints.data[index].tolist(),
                b"" if result.masks is None else np.packbits(result.masks.data[index].numpy()).tobytes(),
            )
            for index, row in enumerate(result.boxes.data.tolist())
        ]


def our_objects(model, pictures, score, settings):
    import headrace

    loaded = headrace.load(model, score=score, max_detections=MAX_DETECTIONS)
    for picture in pictures:
        detections = loaded.predict(picture, **settings).detections
        yield [
            (
                each.class_id,
                each.score,
                each.box,
                each.keypoints,
                b"" if each.mask is None else np.packbits(each.mask.to_array()).tobytes(),
            )
            for each in detections
            if each.mask is None or each.mask.area  # Ultralytics drops a box whose mask is empty
        ]


def lifted(model, logits, folder):
    network = onnx.load(model)
    for weights in network.graph.initializer:
        if re.search(r"cv3\.\d\.2\.bias$", weights.name):
            weights.raw_data = (onnx.numpy_helper.to_array(weights) + np.float32(logits)).tobytes()
    onnx.save(network, path := str(Path(folder, Path(model).name)))
    return path


def box_iou(a, b):
    a, b = np.array(a), np.array(b)
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def mask_iou(a, b):
    a, b = np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)
    return np.bitwise_count(a & b).sum() / np.bitwise_count(a | b).sum()


def compare(name, pictures, other_pictures, score):
    total, agreeing, offsets, overlaps = 0, 0, [], []
    for objects, others in zip(pictures, other_pictures, strict=True):
        for class_id, own_score, box, keypoints, mask in objects:
            if own_score < score + 0.1 or box[0] == box[2] or box[1] == box[3]:  # or it lay in the padding
                continue
            total += 1
            alike = [each for each in others if each[0] == class_id and abs(each[1] - own_score) <= 0.05]
            twin = max(alike, key=lambda each, box=box: box_iou(box, each[2]), default=None)
            if twin is None or box_iou(box, twin[2]) < 0.9:
                continue
            agrees = True
            if keypoints or twin[3]:
                errors = np.abs(np.subtract(keypoints, twin[3]))
                offsets.append(errors[:, :2].max())
                agrees = offsets[-1] <= 1 and (errors[:, 2:] <= 0.05).all()
            if mask or twin[4]:
                overlaps.append(mask_iou(mask, twin[4]))
                agrees = overlaps[-1] >= 0.9
            agreeing += bool(agrees)
    print(
        f"  {name}: {agreeing}/{total} agree"
        + (f", keypoints off by {np.median(offsets):.2f} px, {max(offsets):.2f} at worst" if offsets else "")
        + (f", mask IoU {np.median(overlaps):.4f}, {min(overlaps):.4f} at worst" if overlaps else "")
    )
    return total > 0 and agreeing >= 0.98 * total


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--pictures", nargs="+", required=True)
    parser.add_argument("--score", type=float, default=0.25)
    parser.add_argument(
        "--lift", type=float, default=0, help="add to class logits, so that seeded models find boxes"
    )
    parser.add_argument("--backends", nargs="+", default=["opencl"])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--their-python", default=sys.executable)
    parser.add_argument("--write-theirs", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    models, pictures, score = arguments.models, arguments.pictures, arguments.score
    if arguments.write_theirs:
        found = [list(their_objects(model, pictures, score)) for model in models]
        arguments.write_theirs.write_bytes(pickle.dumps(found))
        return

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "theirs.pickle")
        if arguments.lift:
            models = [lifted(model, arguments.lift, folder) for model in models]
        command = [arguments.their_python, *sys.argv, "--write-theirs", file, "--models", *models]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        expected = pickle.loads(file.read_bytes())
        settings = {"backends": arguments.backends, "precision": arguments.precision}
        actual = [list(our_objects(model, pictures, score, settings)) for model in models]
    verdicts = []
    for model, ours, theirs in zip(arguments.models, actual, expected, strict=True):
        print(model)
        verdicts += [compare("ours", ours, theirs, score), compare("theirs", theirs, ours, score)]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
