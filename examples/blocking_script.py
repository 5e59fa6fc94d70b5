"""Say when the best label of each video changes.

python examples/blocking_script.py resnet18 a.mp4 b.mp4
"""

import sys

import headrace

model = headrace.load(sys.argv[1])
labels = {}

with headrace.stream(model, sys.argv[2:]) as results:
    for result in results:
        found = result.detections or result.classifications
        label = found[0].label if found else "nothing"
        if label != labels.get(result.stream):
            labels[result.stream] = label
            print(f"{result.stream} at {result.time:.2f} s: {label}")
