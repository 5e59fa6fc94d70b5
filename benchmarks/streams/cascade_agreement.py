"""A detector, tracking and a classifier on crops, against a script that classifies one crop at a time.

python -m benchmarks.streams.cascade_agreement yolox_nano.onnx a.mp4 b.mp4

The script decodes with PyAV, converts each frame to RGB, slices it, and calls `predict`.
"""

import argparse
import itertools
from pathlib import Path

import av
import numpy as np

import headrace


def by_the_formula(frame):
    """Limited-range 4:2:0 to RGB, rounded once. PyAV's own conversion is a level or two off."""
    luma, *chroma = (
        np.frombuffer(each, np.uint8).reshape(each.height, -1)[:, : each.width] for each in frame.planes
    )
    y, (u, v) = (luma - 16.0) / 219, ((each.repeat(2, 0).repeat(2, 1) - 128.0) / 224 for each in chroma)
    kr, kb = (0.2126, 0.0722) if frame.colorspace == 1 else (0.299, 0.114)
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return np.rint(np.dstack([red, green, blue]).clip(0, 1) * 255).astype(np.uint8)


CONVERSIONS = {"the formula": by_the_formula, "PyAV": lambda frame: frame.to_ndarray(format="rgb24")}


def compare(clip, results, classifier, to_rgb):
    """For each crop: whether the best classes agree, the script's lead over its second, and the error."""
    with av.open(clip) as container:
        for index, frame in enumerate(container.decode(video=0)):
            for found in results[index].detections if index in results else ():
                left, top, right, bottom = map(round, found.box)
                best, second, *_ = classifier.predict(to_rgb(frame)[top:bottom, left:right]).classifications
                ours = found.classifications[0]
                yield ours.class_id == best.class_id, best.score - second.score, abs(ours.score - best.score)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--preset", default="yolox")
    parser.add_argument("--classifier", default="resnet18")
    parser.add_argument("--fps", type=float, default=1)
    arguments = parser.parse_args()
    detector = headrace.load(arguments.detector, preset=arguments.preset)
    classifier = headrace.load(arguments.classifier)
    sources = {clip: headrace.Source(clip, fps=arguments.fps) for clip in arguments.clips}
    with headrace.stream(detector, sources, track=True, then=headrace.Crops(classifier), batch=4) as pipeline:
        results = list(pipeline)
    for clip, (name, to_rgb) in itertools.product(arguments.clips, CONVERSIONS.items()):
        own = {result.frame: result for result in results if result.stream == clip}
        agrees, lead, error = np.array(list(compare(clip, own, classifier, to_rgb))).reshape(-1, 3).T
        print(
            f"{Path(clip).name}, RGB by {name}: same best class in {agrees.sum():.0f} of {len(agrees)}; "
            f"where not, the script's lead is at most {lead[agrees == 0].max(initial=0):.3f}; "
            f"scores differ by {np.median(error):.3f} (median), {error.max(initial=0):.3f} at most"
        )


if __name__ == "__main__":
    main()
