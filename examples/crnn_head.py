"""Read a line of text with PaddleOCR's CRNN recogniser. What the head returns becomes `result.value`.

python examples/crnn_head.py en_number_mobile_v2.0_rec_infer.onnx en_dict.txt line.png
"""

import itertools
import sys
from pathlib import Path

import numpy as np

import headrace

model_path, dictionary, picture = sys.argv[1:]
# Class 0 is CTC's blank, and the last class is a space.
alphabet = ["", *Path(dictionary).read_text(encoding="utf-8").splitlines(), " "]


def read_text(outputs: dict[str, np.ndarray], context: headrace.HeadContext) -> str:
    (probabilities,) = outputs.values()
    return "".join(alphabet[class_id] for class_id, _ in itertools.groupby(probabilities[0].argmax(1)))


model = headrace.load(
    model_path,
    head=read_text,
    size=(192, 32),
    channels="bgr",
    mean=127.5,
    std=127.5,
    fit="letterbox",
    align="top-left",
    pad=127.5,
)
print(model.predict(picture).value)
