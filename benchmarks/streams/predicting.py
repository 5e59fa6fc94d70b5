"""Many callers of `pipeline.predict` at once, against the same pictures in full batches.

python -m benchmarks.streams.predicting --model yolox_nano.onnx --preset yolox --photo photo.png
"""

import argparse
import asyncio
import time

import numpy as np
from PIL import Image

import headrace
from benchmarks.streams import common
from benchmarks.streams.data_path import model_alone
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.picture import Picture


async def callers(model, pictures, arguments):
    async def call(picture, deadline):
        count = 0
        while time.perf_counter() < deadline:
            await pipeline.predict(picture)
            count += 1
        return count

    async with headrace.open_pipeline(model, batch=arguments.batch) as pipeline:
        answers = await asyncio.gather(*map(pipeline.predict, pictures))
        started = time.perf_counter()
        counts = await asyncio.gather(*(call(each, started + arguments.seconds) for each in pictures))
        return answers, sum(counts) / (time.perf_counter() - started), pipeline.batch


def in_batches(model, pictures, batch, seconds):
    """From pictures to boxes, one full batch after another."""
    inference = Inference(model.feed, model.head, ExecutionSettings(batch=batch))
    rows, frames = [Picture.from_rgb(pictures[each % len(pictures)]) for each in range(batch)], 0
    inference.run(rows)
    started = time.perf_counter()
    while time.perf_counter() < started + seconds:
        frames += len(inference.run(rows).answers)
    return frames / (time.perf_counter() - started)


def is_same(first, second):
    pairs = list(zip(first.detections, second.detections, strict=False))
    return len(first.detections) == len(second.detections) and all(
        a.label == b.label and abs(a.score - b.score) < 0.05 and common.iou(a.box, b.box) > 0.9
        for a, b in pairs
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--photo", required=True)
    parser.add_argument("--callers", type=int, default=64)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    model, photo = common.chosen_model(arguments), np.asarray(Image.open(arguments.photo).convert("RGB"))
    pictures = [np.roll(photo, each, 1) for each in range(arguments.callers)]
    answers, rate, batch = asyncio.run(callers(model, pictures, arguments))
    batched, alone = (
        in_batches(model, pictures, batch, arguments.seconds),
        model_alone(model, arguments.seconds / 2, batch),
    )
    print(
        f"{rate:.0f} pictures/s: {rate / batched:.0%} of full batches of {batch}, "
        f"and {rate / alone:.0%} of the model alone"
    )
    own = list(map(model.predict, pictures))
    equal, same = sum(a == b for a, b in zip(answers, own, strict=True)), sum(map(is_same, answers, own))
    print(f"Of {len(own)} answers, {equal} equal Model.predict's, and {same} have the same boxes")


if __name__ == "__main__":
    main()
