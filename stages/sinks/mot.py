"""Results as the lines of a MOTChallenge file."""

from headrace.stages.results.result import Result


def mot_lines(result: Result, *, is_tracked: bool) -> list[str]:
    """Frames count from 1. Without tracking every id is -1; with it, boxes that got no id are left out."""
    lines = []
    for each in result.detections:
        if each.track_id is not None or not is_tracked:
            x1, y1, x2, y2 = each.box
            box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            lines.append(f"{result.frame + 1},{each.track_id or -1},{box},{each.score:g},-1,-1,-1")
    return lines
