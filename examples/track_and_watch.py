"""Detect, track, and classify each box's crop. Watch it in a browser, and keep annotated videos.

python examples/track_and_watch.py yolo11n.onnx resnet18 videos a.mp4 b.mp4
"""

import sys

import headrace

detector, classifier, folder, *sources = sys.argv[1:]
crops = headrace.Crops(headrace.load(classifier), refresh=1.0)
answers: dict[tuple[str, int], str] = {}

with (
    headrace.stream(headrace.load(detector), sources, track=True, then=crops, images=True) as pipeline,
    headrace.Preview(pipeline, port=0) as preview,
    headrace.VideoWriter(folder, keep=sources) as videos,
):
    print(f"Watch at {preview.url}", file=sys.stderr)
    for result in pipeline:
        videos.write(result)
        for found in result.detections:
            if found.track_id is not None and found.classifications:
                answers[result.stream, found.track_id] = f"{found.label}, {found.classifications[0].label}"

for (stream, track_id), answer in sorted(answers.items()):
    print(f"{stream} #{track_id}: {answer}")
