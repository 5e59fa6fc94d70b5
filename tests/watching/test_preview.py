import io
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import headrace
from headrace.stages.clips.folder import clip_name, seconds_after_first
from tests.stages.models.networks import blank, blob_frames
from tests.watching.running import get, pipeline_of


def test_a_picture_is_annotated_and_sent_only_once():
    pipeline = pipeline_of({"a": blob_frames(1)})
    with headrace.Preview(pipeline, port=0) as preview, pipeline:
        (result,) = pipeline
        reply = get(f"{preview.url}picture?stream=a")
        again = get(f"{preview.url}picture?stream=a&seen={reply.headers['Picture-Tag']}")
        statuses = [get(preview.url + path).status_code for path in ("picture?stream=b", "preview.py")]
        foreign = get(preview.url, headers={"Host": "cameras.example"})
    assert result.image is None
    changed = np.abs(np.asarray(Image.open(io.BytesIO(reply.content)), int) - next(blob_frames(1))).max(-1)
    assert (changed[50:80, 20] > 60).all()  # the red square's box
    assert [again.status_code, *statuses, foreign.status_code] == [204, 204, 404, 403]


@pytest.mark.parametrize("epoch", [None, 1.8e9])
def test_a_merged_clip_is_played_from_its_later_event(epoch):
    clip = "/a_b/" + clip_name("c_d", "e", 3725.5, epoch)
    later = headrace.Event("exit", time=3745.75, timestamp=epoch and epoch + 20.25, clip=clip)
    assert seconds_after_first(later) == 20.25
    assert seconds_after_first(headrace.Event("mine", time=5, clip="mine.mp4")) == 0


def test_a_browser_that_reads_nothing_holds_up_neither_results_nor_closing():
    noise = np.random.default_rng(0).integers(0, 256, (720, 960, 3), np.uint8)
    pipeline = pipeline_of({"a": [noise, *[blank(64, 64)] * 200]}, batch=1)
    with socket.socket() as stalled, headrace.Preview(pipeline, port=0) as preview, pipeline:
        next(pipeline)
        stalled.connect(("127.0.0.1", urlsplit(preview.url).port))
        stalled.sendall(b"GET /picture?stream=a HTTP/1.1\r\n\r\n" * 100)  # far more than its buffers hold
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert len(list(pipeline)) == 200
        assert get(f"{preview.url}state").json()["delivered"] == 201
