"""A file of results, one JSON line each, as one COCO data set. Neither has to fit in memory."""

import array
import collections
import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from headrace.stages.results.detection import Detection
from headrace.stages.results.result import Result

FORMAT_VERSION = "1"
_VISIBLE, _UNLABELLED = 2, 0  # COCO's flags for a keypoint
_LOWEST_KEYPOINT_SCORE = 0.5


def coco_lines(results: IO[bytes]) -> Iterator[str]:
    """Streams go in the order of their names, so the ids do not depend on which was read first."""
    places: dict[str, array.array[int]] = collections.defaultdict(functools.partial(array.array, "q"))
    classes, place = set[tuple[int, str]](), results.seek(0)
    for line in results:
        data = json.loads(line)
        places[data["stream"]].append(place)
        classes.update((each["class_id"], each["label"]) for each in data["detections"])
        place += len(line)

    def numbered() -> Iterator[tuple[int, Result]]:
        in_order = itertools.chain.from_iterable(places[stream] for stream in sorted(places))
        for number, place in enumerate(in_order, start=1):
            results.seek(place)
            yield number, Result.from_dict(json.loads(results.readline()))

    categories = _category_ids(classes)
    boxes = ((image, each) for image, result in numbered() for each in result.detections)
    yield (
        "{" + f'"info": {json.dumps({"description": "Headrace", "version": FORMAT_VERSION})}, "licenses": [],'
    )
    yield from _array("categories", ({"id": id, "name": name} for name, id in categories.items()), ",")
    yield from _array("images", itertools.starmap(_image, numbered()), ",")
    annotations = (
        {"id": number, "image_id": image, "category_id": categories[each.label], **_annotation(each)}
        for number, (image, each) in enumerate(boxes, start=1)
    )
    yield from _array("annotations", annotations, "}")


def _category_ids(classes: Iterable[tuple[int, str]]) -> dict[str, int]:
    """Each label's class id, unless two models use that for different labels."""
    in_order, labels = sorted(classes), dict[int, str]()
    for class_id, label in in_order:
        if label not in labels.values():
            labels[max(in_order[-1][0], *labels) + 1 if class_id in labels else class_id] = label
    return {label: id for id, label in sorted(labels.items())}


def _array(key: str, entries: Iterable[dict[str, Any]], ending: str) -> Iterator[str]:
    yield f'"{key}": ['
    for place, entry in enumerate(entries):
        yield ("," if place else " ") + json.dumps(entry)
    yield f"]{ending}"


def _image(number: int, result: Result) -> dict[str, Any]:
    return {
        "id": number,
        "file_name": Path(result.source).name,
        "width": result.width,
        "height": result.height,
        "stream": result.stream,
        "frame": result.frame,
        "time": result.time,
    }


def _annotation(found: Detection) -> dict[str, Any]:
    x1, y1, x2, y2 = found.box
    width, height = round(x2 - x1, 2), round(y2 - y1, 2)
    data = {
        "bbox": [x1, y1, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": found.score,
    }
    if found.track_id is not None:
        data["track_id"] = found.track_id
    if found.mask is not None:
        data |= {"segmentation": found.mask.to_dict(), "area": found.mask.area}
    elif found.corners is not None:
        data["segmentation"] = [list(itertools.chain.from_iterable(found.corners))]
    if found.keypoints:
        points = [
            (x, y, _UNLABELLED if score and score[0] < _LOWEST_KEYPOINT_SCORE else _VISIBLE)
            for x, y, *score in found.keypoints
        ]
        data["keypoints"] = list(itertools.chain.from_iterable(points))
        data["num_keypoints"] = sum(flag == _VISIBLE for _, _, flag in points)
    return data
