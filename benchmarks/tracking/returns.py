"""Who keeps an id after 3 s out of sight: python -m benchmarks.tracking.returns CLIP DETECTOR --preset yolox

The clip shows people who come one at a time. The first half of each visit is joined, over 3 s of the empty
room, to what follows in that visit and in each of the others.
"""

import argparse
import collections
import itertools

import headrace

RATE, GAP, LATER = 2, 3, 2  # frames a second, and the seconds out of sight and after them
SHORTEST_VISIT = 10


def visits_and_room(detector, clip):
    visits, room = collections.defaultdict(list), None
    with headrace.stream(detector, headrace.Source(clip, fps=RATE), track=True, images=True) as results:
        for result in results:
            if len(result.detections) == 1:
                visits[result.detections[0].track_id].append(result.image)
            elif room is None and not result.detections:
                room = result.image
    return [each for id, each in visits.items() if id and len(each) >= SHORTEST_VISIT * RATE], room


def joined(first, room, second):
    later = second[len(second) // 2 + GAP * RATE :][: LATER * RATE]
    pictures = [*first[: len(first) // 2], *[room] * (GAP * RATE), *later]
    return [(picture, number / RATE) for number, picture in enumerate(pictures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip")
    parser.add_argument("detector")
    parser.add_argument("--preset")
    arguments = parser.parse_args()
    detector = headrace.load(arguments.detector, arguments.preset, classes=[0])
    embedder = headrace.load("resnet18", outputs=["global_pool"], size=(64, 128), fit="stretch")
    visits, room = visits_and_room(detector, arguments.clip)
    pairs = {f"{a} {b}": (a, b) for a, b in itertools.product(range(len(visits)), repeat=2)}
    films = {name: joined(visits[a], room, visits[b]) for name, (a, b) in pairs.items()}
    trackers = {"appearance": {"appearance": embedder}, "lost_seconds=5": {"lost_seconds": 5}}
    for title, settings in trackers.items():
        ids, kept = collections.defaultdict(list), collections.Counter()
        with headrace.stream(detector, films, track=headrace.Tracker(**settings)) as results:
            for result in results:
                ids[result.stream].append(result.detections[0].track_id if result.detections else None)
        for name, (a, b) in pairs.items():
            kept[a == b] += ids[name][len(visits[a]) // 2 - 1] in set(ids[name][len(visits[a]) // 2 :]) - {
                None
            }
        print(
            f"{title}: {kept[True]} of {len(visits)} people keep their id, "
            f"and {kept[False]} of {len(pairs) - len(visits)} strangers get it"
        )


if __name__ == "__main__":
    main()
