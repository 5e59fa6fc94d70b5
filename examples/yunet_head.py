"""Faces and their five landmarks, from YuNet (github.com/ShiqiYu/libfacedetection.train) and a head of ours.

python examples/yunet_head.py yunet_n_dynamic.onnx photo.png
"""

import sys

import numpy as np

import headrace


def read_faces(outputs: dict[str, np.ndarray], context: headrace.HeadContext) -> headrace.Candidates:
    width, height = context.input_size
    boxes, scores, landmarks = [], [], []
    for stride in (8, 16, 32):
        cells = np.stack(np.meshgrid(range(width // stride), range(height // stride)), -1).reshape(-1, 2)
        box = outputs[f"bbox_{stride}"][0]
        centres, sizes = (box[:, :2] + cells) * stride, np.exp(box[:, 2:]) * stride
        boxes.append(np.hstack([centres - sizes / 2, centres + sizes / 2]))
        scores.append((outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel())
        landmarks.append((outputs[f"kps_{stride}"].reshape(-1, 5, 2) + cells[:, None]) * stride)
    return headrace.Candidates(np.vstack(boxes), np.hstack(scores), keypoints=np.vstack(landmarks))


if __name__ == "__main__":
    model = headrace.load(
        sys.argv[1],
        head=read_faces,
        labels=["face"],
        size=512,
        channels="bgr",
        std=1,
        fit="letterbox",
        align="top-left",
        score=0.5,
        iou=0.5,
    )
    for face in model.predict(sys.argv[2]).detections:
        print(f"{face.label} {face.score:.3f} at {face.box}, eyes at {face.keypoints[:2]}")
