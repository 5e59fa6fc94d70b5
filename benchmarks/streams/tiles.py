"""Photos pasted small into 4K, half of them across seams: what tiles find of them, and how fast.

python -m benchmarks.streams.tiles yolox_nano.onnx photo.png other.png --preset yolox
"""

import argparse
import collections
import itertools

import numpy as np
from PIL import Image

import headrace
from benchmarks.streams import common
from benchmarks.streams.data_path import model_alone, through_python
from headrace.stages.steps.tiles import tiles_of
from tests.stages.sources.clips import smooth, write

SIZE = (3840, 2160)
SIDE = 260  # of a pasted photo
STEP = 6  # pixels that it moves in a frame
CLEAR = 0.1  # of the threshold, for a box to count as one that the model finds


def places(tiles):
    """Centres on the tiles' edges and in their middles in turn, well apart."""
    edges = [(x2, y2) for _, _, x2, y2 in tiles] + [(x1, (y1 + y2) // 2) for x1, y1, _, y2 in tiles]
    middles = [((x1 + x2) // 2, (y1 + y2) // 2) for x1, y1, x2, y2 in tiles]
    random, chosen = np.random.default_rng(0), []
    for each in itertools.chain(*zip(random.permutation(edges), random.permutation(middles), strict=False)):
        is_inside = (each > SIDE).all() and (each < np.subtract(SIZE, SIDE)).all()
        if is_inside and all(np.abs(each - other).max() > SIDE + 40 for other in chosen):
            chosen.append(each)
    return chosen


def scenes(model, paths, tiles, frames):
    """Each picture, and the label and box of all that the model finds around its photos, pixel for pixel."""
    photos, background, half = [], smooth(SIZE), np.array(model.input_size) // 2
    for path in paths:
        photo = Image.open(path).convert("RGB")
        photo.thumbnail((SIDE, SIDE))
        photos.append(np.asarray(photo))
    found = {}
    for frame in range(frames):
        picture, shift = background.copy(), STEP * (frame - frames // 2)
        for number, (centre, photo) in enumerate(zip(places(tiles), itertools.cycle(photos))):
            x, y = centre - SIDE // 2 + shift
            picture[y : y + photo.shape[0], x : x + photo.shape[1]] = photo
            if not frame:
                alone = background.copy()
                alone[y : y + photo.shape[0], x : x + photo.shape[1]] = photo
                (x1, y1), (x2, y2) = (centre - half).clip(0), centre + half
                found[number] = [
                    (each.label, np.add(each.box, (x1, y1, x1, y1)) - shift)
                    for each in model.predict(alone[y1:y2, x1:x2]).detections
                    if each.score >= model.head.filter.score + CLEAR
                ]
        yield picture, [(label, box + shift) for boxes in found.values() for label, box in boxes]


def report(name, results, truths):
    counts, missed, ids = collections.Counter(), collections.Counter(), collections.defaultdict(set)
    for result, truth in zip(results, truths, strict=True):
        for number, (label, box) in enumerate(truth):
            alike = [each for each in result.detections if each.label == label]
            hits = [each for each in alike if common.iou(each.box, box) > 0.5]
            touching = [each for each in alike if common.iou(each.box, box) > 0.1]
            counts.update(all=1, found=bool(hits), twice=len(touching) > 1)
            missed.update([] if hits else [label])
            ids[number].update(each.track_id for each in hits if each.track_id)
    steady = sum(len(each) == 1 for each in ids.values())
    print(
        f"{name}: found {counts['found']} of {counts['all']} ({counts['found'] / counts['all']:.1%}), "
        f"{counts['twice']} twice; {steady} of {len(ids)} objects kept one id; missed {dict(missed)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--preset")
    parser.add_argument("--labels")
    parser.add_argument("--tiles", type=int, nargs=2, default=(6, 3))
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=6, help="for each rate; 0 for none")
    arguments = parser.parse_args()
    model, settings = (
        headrace.load(arguments.model, arguments.preset, labels=arguments.labels),
        headrace.Tiles(*arguments.tiles),
    )
    tiles = tiles_of((0, 0, *SIZE), settings)
    pictures, truths = zip(*scenes(model, arguments.photos, tiles, arguments.frames), strict=True)
    with common.scratch_folder() as folder:
        clip = write(folder / "4k.mp4", pictures, options={"crf": "20"})
        sources = {"whole frames": clip, "tiles": headrace.Source(clip, tiles=settings)}
        with headrace.stream(model, sources, track=True) as pipeline:
            results = list(pipeline)
        for name in sources:
            report(name, [each for each in results if each.stream == name], truths)
        if arguments.seconds:
            tiled = [headrace.Source(clip, tiles=settings, loop=True)] * arguments.streams
            rate, remark = through_python(model, tiled, arguments.seconds, track=True)
            share = rate * (len(tiles) + 1) / model_alone(model, arguments.seconds / 2)
            print(f"{rate:.1f} frames/s, or {share:.0%} of the model's own rate; {remark}")


if __name__ == "__main__":
    main()
