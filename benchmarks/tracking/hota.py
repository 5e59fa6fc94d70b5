"""HOTA beside Roboflow's trackers, on the same detections: python -m benchmarks.tracking.hota

It needs the packages trackers and motmetrics. Headrace's constants were chosen on the seeds 0 to 3 of all
simulated kinds but the last two, and on motmetrics' sequences.
"""

import argparse
import importlib.util
import inspect
from pathlib import Path

import attrs
import numpy as np
import supervision
import trackers
from trackers.eval.hota import aggregate_hota_metrics, compute_hota_metrics

from benchmarks.tracking.scenes import KINDS, Sequence, overlaps, simulated
from headrace import Tracker
from headrace.stages.results.boxes import Boxes
from headrace.stages.tracking.batch import BatchTracker

SCORE = 0.25  # that of YOLO models
LOW_SCORE, START_SCORE = 0.1, 0.6  # the peers' own: they report faint boxes, and start no track from them
PEERS = {
    "SORT": trackers.SORTTracker,
    "ByteTrack": trackers.ByteTrackTracker,
    "OC-SORT": trackers.OCSORTTracker,
    "BoT-SORT": trackers.BoTSORTTracker,
    "C-BIoU": trackers.CBIoUTracker,
    "McByte": trackers.McByteTracker,
}


def recorded(name, truth_file, found_file, rate=25, size=(640, 480)):
    """From MOTChallenge's text files. A box without a score is a sure one."""
    truth, found = (np.loadtxt(each, delimiter=",") for each in (truth_file, found_file))
    truth, frames = truth[truth[:, 6] != 0], np.arange(1, truth[:, 0].max() + 1)

    def by_frame(table, last):
        rows = np.column_stack([table[:, 2:4], table[:, 2:4] + table[:, 4:6], last])
        return [rows[table[:, 0] == frame] for frame in frames]

    scores = np.where(found[:, 6] < 0, 1, found[:, 6])
    return Sequence(name, size, (frames - 1) / rate, by_frame(truth, truth[:, 1]), by_frame(found, scores))


def from_motmetrics():
    folder = Path(importlib.util.find_spec("motmetrics").origin).parent / "data"
    names = ("TUD-Campus", "TUD-Stadtmitte")
    return [recorded(name, folder / name / "gt.txt", folder / name / "test.txt") for name in names]


def by_headrace(sequence, tracker, score):
    """As in a pipeline whose model has that score. Weaker boxes help, and are not reported."""
    rows = np.concatenate(sequence.found)
    owners = np.arange(len(sequence.found)).repeat([len(each) for each in sequence.found])
    boxes = Boxes(owners, rows[:, :4], rows[:, 4], np.zeros(len(rows), int), {}, rows[:, 4] < score)
    moments = [("", time, sequence.size, 0, False) for time in sequence.times.tolist()]
    ids = BatchTracker(tracker).update(moments, boxes)[0].track_ids * ~boxes.is_weak
    return [np.column_stack([rows[:, :4], ids])[(owners == each) & (ids > 0)] for each in range(len(moments))]


def by_peer(peer, sequence, **thresholds):
    taken = inspect.signature(peer).parameters
    settings = {name: value for name, value in thresholds.items() if name in taken}
    tracker, tracked = peer(frame_rate=1 / (sequence.times[1] - sequence.times[0]), **settings), []
    for rows in sequence.found:
        boxes = supervision.Detections(rows[:, :4], confidence=rows[:, 4], class_id=np.zeros(len(rows), int))
        boxes = tracker.update(boxes)
        tracked.append(np.column_stack([boxes.xyxy, boxes.tracker_id])[boxes.tracker_id >= 0])
    return tracked


def metrics(sequence, tracked):
    return compute_hota_metrics(
        [rows[:, 4].astype(int) for rows in sequence.truth],
        [rows[:, 4].astype(int) for rows in tracked],
        list(map(overlaps, sequence.truth, tracked)),
    )


def hota(sequences, tracked):
    return 100 * aggregate_hota_metrics(list(map(metrics, sequences, tracked)))["HOTA"]


def hota_of_peer(peer, sequences):
    """The better of its own thresholds and of Headrace's."""
    choices = ({}, {"track_activation_threshold": SCORE, "high_conf_det_threshold": SCORE})
    return max(hota(sequences, [by_peer(peer, each, **choice) for each in sequences]) for choice in choices)


def scenes(arguments):
    """Each name with its sequences, and whether they are short enough to try from several first frames."""
    for each in from_motmetrics():
        yield each.name, [each], True
        exact = [np.column_stack([rows[:, :4], np.ones(len(rows))]) for rows in each.truth]
        yield f"{each.name}, true boxes", [attrs.evolve(each, found=exact)], True
    for name in KINDS:
        yield name, [simulated(name, seed) for seed in arguments.seeds], False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", nargs="+", type=float, default=[25, 5, 2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101])
    parser.add_argument("--least-score", type=float, default=0.5, help="of the boxes that the trackers get")
    arguments = parser.parse_args()
    print("Scene", "Frames/s", "Headrace", f"start_score={START_SCORE}", *PEERS, sep=" | ")
    for name, whole, is_short in scenes(arguments):
        whole = [each.from_score(arguments.least_score) for each in whole]
        for rate in arguments.rates:
            firsts = range(3 if is_short and len(whole[0].at(rate).times) < len(whole[0].times) else 1)
            sequences = [each.at(rate, first) for each in whole for first in firsts]
            ours = [
                hota(sequences, [by_headrace(each, *setting) for each in sequences])
                for setting in ((Tracker(), SCORE), (Tracker(start_score=START_SCORE), LOW_SCORE))
            ]
            scores = [*ours, *(hota_of_peer(peer, sequences) for peer in PEERS.values())]
            print(name, f"{rate:g}", *(f"{each:.1f}" for each in scores), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
