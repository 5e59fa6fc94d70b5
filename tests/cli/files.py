"""A model, its labels and two clips in a folder, and a way to run the command there."""

import subprocess
import sys

import av
import numpy as np
import onnx

from tests.stages.models.networks import blank, blob_detector, blob_frames, colour_classifier

COLOURS = ["red", "green", "blue"]
HEADRACE = [sys.executable, "-m", "headrace"]


def write_clip(path, colours):
    """Ten frames a second, each all of the colour with that index."""
    write_frames(path, [blank(64, 48, np.eye(3)[colour] * 255) for colour in colours])


def write_frames(path, frames):
    height, width, _ = frames[0].shape
    with av.open(path, "w") as container:
        track = container.add_stream("libx264", 10, {"preset": "ultrafast"}, width=width, height=height)
        for frame in frames:
            container.mux(track.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(track.encode())


def fill(folder):
    onnx.save(
        colour_classifier({"preset": "imagenet", "labels": "\n".join(COLOURS)}), folder / "colours.onnx"
    )
    onnx.save(colour_classifier(), folder / "bare.onnx")
    (folder / "labels.txt").write_text("rot\ngrün\nblau\n", encoding="utf-8")
    write_clip(folder / "a.mp4", [0] * 6 + [1] * 4)
    write_clip(folder / "b.mp4", [2] * 5)
    onnx.save(blob_detector(), folder / "blobs.onnx")
    write_frames(folder / "blobs.mp4", list(blob_frames()))
    return folder


def run(folder, *command, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
