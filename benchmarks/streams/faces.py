"""Person, face and embedding in one cascade, against the same steps with ONNX Runtime and OpenCV.

python -m benchmarks.streams.faces yolox_nano.onnx yunet_n_dynamic.onnx embedder.onnx portrait.png a.mp4

The embedder takes RGB of 112x112, as (pixel - 127.5) / 127.5. A picture is shown at nine angles.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from scipy import ndimage

import headrace
from examples.yunet_head import read_faces

# The eyes, the nose and the corners of the mouth, where InsightFace's ArcFace models expect them.
FACE = [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
PEOPLE_SIDE, FACES_SIDE, SCORE, IOU = 416, 256, 0.5, 0.45


def similarity(points, template):
    """Umeyama's least-squares estimate, as a matrix for warpAffine."""
    points, template = np.asarray(points, float), np.asarray(template, float)
    arms, goals = points - points.mean(0), template - template.mean(0)
    u, singular, vt = np.linalg.svd(goals.T @ arms)
    signs = np.array([1, np.sign(np.linalg.det(u @ vt))])
    linear = u * signs @ vt * (singular @ signs) / (arms**2).sum()
    return np.column_stack([linear, template.mean(0) - linear @ points.mean(0)])


def letterboxed(rgb, side, pad):
    """BGR planes, and the picture's pixels for each of theirs."""
    size = np.array(rgb.shape[1::-1])
    width, height = np.rint(size * side / size.max()).astype(int)
    canvas = np.full((side, side, 3), pad, np.float32)
    canvas[:height, :width] = cv2.resize(np.float32(rgb[..., ::-1]), (width, height))
    return canvas.transpose(2, 0, 1), size / (width, height)


def cells(side):
    """Column, row and stride."""
    return np.float32([(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)])


def decoded(table, grid, scores, scale, size):
    """The indices and boxes that survive suppression."""
    centres, sides = (table[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(table[:, 2:4]) * grid[:, 2:]
    kept = list(cv2.dnn.NMSBoxes(np.hstack([centres - sides / 2, sides]), scores, SCORE, IOU))
    boxes = np.hstack([centres - sides / 2, centres + sides / 2])[kept] * np.tile(scale, 2)
    return kept, boxes.clip(0, np.tile(size, 2))


class Script:
    def __init__(self, *paths):
        self._people, self._faces, self._embedder = (onnxruntime.InferenceSession(each) for each in paths)
        self._people_grid, self._faces_grid = cells(PEOPLE_SIDE), cells(FACES_SIDE)

    def __call__(self, rgb):
        """Each person's box and faces."""
        planes, scale = letterboxed(rgb, PEOPLE_SIDE, 114)
        ((table,),) = _run(self._people, planes).values()
        scores = table[:, 4] * table[:, 5]
        _, boxes = decoded(table, self._people_grid, scores, scale, rgb.shape[1::-1])
        return [(box, list(self._faces_in(rgb, *map(round, box.round(2))))) for box in boxes]

    def _faces_in(self, rgb, left, top, right, bottom):
        planes, scale = letterboxed(rgb[top:bottom, left:right], FACES_SIDE, 0)
        outputs, grid = _run(self._faces, planes), self._faces_grid
        classes, objects, table, points = (
            np.vstack([outputs[f"{name}_{stride}"][0] for stride in (8, 16, 32)])
            for name in ("cls", "obj", "bbox", "kps")
        )
        kept, boxes = decoded(table, grid, (classes * objects).ravel(), scale, (right - left, bottom - top))
        for index, box in zip(kept, boxes, strict=True):
            landmarks = (points[index].reshape(5, 2) + grid[index, :2]) * grid[index, 2] * scale + (left, top)
            portrait = cv2.warpAffine(np.float32(rgb), similarity(landmarks, FACE), (112, 112))
            yield box + (left, top) * 2, landmarks, self.embed(portrait.transpose(2, 0, 1))

    def embed(self, planes):
        embedding, *_ = _run(self._embedder, planes / 127.5 - 1).values()
        return np.float64(embedding.ravel())


def exactly_warped(rgb, landmarks):
    """OpenCV 4 rounds the places of its samples to a 32nd of a pixel, and SciPy does not."""
    by_row_and_column = cv2.invertAffineTransform(similarity(landmarks, FACE))[::-1, [1, 0, 2]]
    settings = {"output_shape": (112, 112), "order": 1, "mode": "grid-constant"}
    planes = np.float32(rgb).transpose(2, 0, 1)
    return np.stack([ndimage.affine_transform(each, by_row_and_column, **settings) for each in planes])


def _run(session, planes):
    outputs = session.run(None, {session.get_inputs()[0].name: planes[None]})
    return {each.name: value for each, value in zip(session.get_outputs(), outputs, strict=True)}


def cascade(people, faces, embedder):
    fitting = {
        "channels": "bgr",
        "std": 1,
        "fit": "letterbox",
        "align": "top-left",
        "score": SCORE,
        "iou": IOU,
    }
    faces = headrace.load(faces, head=read_faces, labels=["face"], size=FACES_SIDE, **fitting)
    embedder = headrace.load(embedder, preset="embedding", mean=127.5, std=127.5)
    people = headrace.load(people, preset="yolox", classes=[0], score=SCORE, iou=IOU)
    return people, headrace.Crops(faces, then=headrace.Crops(embedder, classes="face", align=FACE))


def frames_of(path, every):
    if (picture := cv2.imread(path)) is not None:
        size = picture.shape[1::-1]
        turns = (cv2.getRotationMatrix2D(np.divide(size, 2), angle, 1) for angle in range(-40, 41, 10))
        return [cv2.warpAffine(picture[..., ::-1], turn, size) for turn in turns]
    video, frames = cv2.VideoCapture(path), []
    while video.grab():
        if video.get(cv2.CAP_PROP_POS_FRAMES) % every == 0:
            frames.append(np.ascontiguousarray(video.retrieve()[1][..., ::-1]))
    return frames


def errors(results, frames, script):
    """For each face. A different number of people or faces raises."""
    for result, rgb in zip(results, frames, strict=True):
        assert headrace.Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result
        for person, (person_box, faces) in zip(result.detections, script(rgb), strict=True):
            for face, (box, landmarks, embedding) in zip(person.detections, faces, strict=True):
                ours = next(iter(face.outputs.values())).ravel().astype(float)
                exact = script.embed(exactly_warped(rgb, face.keypoints))
                yield (
                    np.abs([person.box - person_box, face.box - box]).max(),
                    np.abs(face.keypoints - landmarks).max(),
                    np.linalg.norm(ours - embedding) / np.linalg.norm(embedding),
                    1 - ours @ embedding / np.linalg.norm(ours) / np.linalg.norm(embedding),
                    np.linalg.norm(ours - exact) / np.linalg.norm(exact),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=3, metavar="MODEL")
    parser.add_argument("media", nargs="+")
    parser.add_argument("--every", type=int, default=10, help="take one in so many of a video's frames")
    arguments = parser.parse_args()
    script, (people, crops) = Script(*arguments.models), cascade(*arguments.models)
    for path in arguments.media:
        frames = frames_of(path, arguments.every)
        with headrace.stream(people, {"frames": frames}, then=crops, precision="fp32") as pipeline:
            results = list(pipeline)
        table = np.array(list(errors(results, frames, script))).reshape(-1, 5)
        count = sum(len(result.detections) for result in results)
        boxes, landmarks, relative, cosine, exact = table.max(0, initial=0)
        print(
            f"{Path(path).name}: {len(frames)} frames, the same {count} people and "
            f"{len(table)} faces, whole through JSON. At most: boxes {boxes:.3f} px, landmarks "
            f"{landmarks:.3f} px, embeddings {relative:.1e} relative L2 and {cosine:.1e} cosine distance; "
            f"{exact:.1e} relative L2 against an exact warp by our landmarks."
        )


if __name__ == "__main__":
    main()
