"""Images on results, what is drawn on them, and annotated videos."""

import io
import pickle

import attrs
import av
import numpy as np
import pytest
from PIL import Image

import headrace
from headrace import Classification, Detection, Mask, Result, Segmentation, UsageError, VideoWriter
from tests.stages.models.networks import REFERENCE, blank, blob_detector, blob_frames

GREY = (60, 60, 60)


def drawn(**fields):
    """Where the annotated picture differs from its plain grey image, and the picture."""
    result = Result(image=blank(320, 240, GREY), **fields)
    picture = np.asarray(Image.open(io.BytesIO(result.jpeg(annotate=True, quality=100))), int)
    assert (result.image == GREY).all()
    return np.abs(picture - GREY).max(-1) > 20, picture


def decoded(path):
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def test_results_keep_their_own_frames_after_the_pipeline_has_reused_its_memory():
    model, frames = headrace.load(blob_detector()), list(blob_frames(40))
    with headrace.stream(model, frames, images=True, **REFERENCE) as results:
        kept = list(results)
    np.testing.assert_array_equal([pickle.loads(pickle.dumps(each)).image for each in kept], frames)
    assert Result.from_dict(kept[0].to_dict()) == kept[0]
    np.testing.assert_array_equal(model.predict(frames[3], images=True, **REFERENCE).image, frames[3])


def test_without_images_there_are_none_and_jpeg_says_how_to_get_them():
    with headrace.stream(headrace.load(blob_detector()), blob_frames(1), **REFERENCE) as results:
        (result,) = results
    assert result.image is None
    with pytest.raises(UsageError, match="images=True"):
        result.jpeg()


def test_a_plain_jpeg_shows_only_the_image():
    result = Result(image=blank(33, 21, (200, 30, 90)), detections=[Detection("a", 0, 1, (2, 2, 20, 20))])
    picture = np.asarray(Image.open(io.BytesIO(result.jpeg())), int)
    assert np.abs(picture - result.image).max() <= 3
    with pytest.raises(UsageError, match="quality"):
        result.jpeg(quality=0.9)


def test_a_box_is_drawn_where_it_is_with_its_caption_above():
    changed, _ = drawn(detections=[Detection("car", 2, 0.9, (100, 80, 220, 200))])
    rows, columns = np.nonzero(changed[80:])
    assert (columns.min(), rows.max() + 80, columns.max()) == (100, 200, 220)
    assert not changed[84:197, 104:217].any()
    assert changed[66:79, 102:140].mean() > 0.7


def test_a_caption_makes_way_for_a_better_boxs():
    best, other = (Detection(label, 0, 0.5, (100, 80, 220, 200)) for label in ("best", "other"))
    (_, alone), (changed, together) = drawn(detections=[best]), drawn(detections=[best, other])
    np.testing.assert_array_equal(together[:80], alone[:80])
    assert changed[83:93, 104:140].mean() > 0.7


def test_a_track_keeps_its_colour_and_its_neighbour_has_another():
    def colour(class_id, track_id):
        return drawn(detections=[Detection("a", class_id, 1, (100, 80, 220, 200), track_id)])[1][150, 100]

    assert np.abs(colour(0, 5) - colour(3, 5)).max() <= 3
    assert np.abs(colour(0, 5) - colour(0, 6)).max() > 50


def test_masks_keypoints_classes_and_segmentations_show():
    pixels = np.zeros((240, 320), bool)
    pixels[120:150, 130:170] = True
    points = [(120, 180, 0.9), (200, 180, 0.1)]
    found = Detection("a", 0, 1, (100, 80, 220, 200), mask=Mask.from_array(pixels), keypoints=points)
    changed, _ = drawn(detections=[found])
    np.testing.assert_array_equal(changed[90:170, 110:210], pixels[90:170, 110:210])
    assert changed[180, 120]
    assert not changed[180, 200]
    assert drawn(classifications=[Classification("tabby", 1, 0.5)])[0][:30, :80].any()
    changed, _ = drawn(segmentation=Segmentation(np.array([[0, 3]]), (0, 0, 320, 240)))
    assert changed[:, 160:].all()
    assert not changed[:, :159].any()


def test_odd_boxes_and_labels_are_drawn_without_harm():
    boxes = [(-50, -50, 9e9, 9e9), (np.nan, 0, 5, 5), (300, 200, 10, 10), (319, 0, 320, 1)]
    labels = ["", "two\nlines\0", "人" * 5000, "grün \udcff"]
    assert drawn(
        detections=[Detection(*each, 0.5, box) for *each, box in zip(labels, [-1] * 4, boxes, strict=True)]
    )[0].any()


def test_a_video_has_the_sources_timing_and_colours_through_odd_and_changing_sizes(tmp_path):
    times = 3 + np.cumsum(np.random.default_rng(0).choice([0.02, 0.04, 0.3, 1.7], 30))
    colours = [(200, 40 + 5 * index, 90) for index in range(30)]
    with VideoWriter(tmp_path / "new" / "videos") as videos:
        for index, (time, colour) in enumerate(zip(times, colours, strict=True)):
            size = (101, 75) if index < 20 else (320, 120)
            path = videos.write(Result(stream="door", time=time, image=blank(*size, colour)))
    found_times, pictures = zip(*decoded(path), strict=True)
    assert path == tmp_path / "new" / "videos" / "door.mp4"
    np.testing.assert_allclose(found_times, times - times[0], atol=1e-4)
    assert {each.shape for each in pictures} == {(76, 102, 3)}
    np.testing.assert_allclose([each[38, 50] for each in pictures], colours, atol=6)
    assert pictures[-1][:10].max() < 20  # bars, not a stretch


def test_a_video_plays_while_it_is_still_being_written(tmp_path):
    with VideoWriter(tmp_path) as videos:
        for index in range(35):
            path = videos.write(Result(stream="a", time=index / 10, image=blank(64, 48)))
        assert len(decoded(path)) == 30


def test_no_name_leaves_the_folder_or_takes_anothers_file(tmp_path):
    folder, outside = tmp_path / "videos", tmp_path / "outside.mp4"
    folder.mkdir()
    outside.write_text("precious")
    (folder / "link.mp4").symlink_to(outside)
    names = [
        "../outside",
        str(tmp_path / "outside"),
        "..",
        "a/b",
        "a\\b",
        "A_B",
        "link",
        "é" * 300,
        "x\0\udcff",
    ]
    with VideoWriter(folder) as videos:
        result = Result(image=blank(16, 16))
        paths = [videos.write(attrs.evolve(result, stream=name)) for name in names]
        videos.finish("link")
        paths.append(videos.write(attrs.evolve(result, stream="link")))
    assert sorted(paths) == sorted(folder.iterdir())
    assert [len(decoded(path)) for path in paths] == [1] * len(paths)
    assert sorted(tmp_path.iterdir()) == [outside, folder]
    assert outside.read_text() == "precious"


def test_a_video_never_replaces_its_source(tmp_path):
    (tmp_path / "a.mp4").write_text("precious")
    with VideoWriter(tmp_path) as videos, pytest.raises(UsageError, match="could overwrite"):
        videos.write(Result(stream="a", source=str(tmp_path / "a.mp4"), image=blank(16, 16)))
    assert (tmp_path / "a.mp4").read_text() == "precious"


def test_a_box_inside_another_is_drawn_in_its_colour():
    face = Detection("face", 3, 0.9, (120, 120, 180, 200))
    _, picture = drawn(detections=[Detection("person", 0, 0.9, (40, 40, 280, 230), 7, detections=[face])])
    _, alone = drawn(detections=[face])
    assert np.abs(picture[160, 120] - picture[160, 40]).max() < 20 < np.abs(picture - alone)[160, 120].max()
