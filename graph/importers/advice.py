"""What to do about a model with ops that cannot run."""

from collections.abc import Mapping


def remedy(metadata: Mapping[str, str]) -> str:
    if "'nms': True" in metadata.get("args", ""):
        return (
            "They come from Ultralytics' option nms=True. Export the model without it, and the preset 'yolo' "
            "suppresses boxes itself."
        )
    return "Export the model without them, or pass outputs=[...] to stop at tensors before them."
