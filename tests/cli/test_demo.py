import av
import pytest

from headrace import ModelError, zoo
from tests.cli.files import HEADRACE, run


def test_the_demo_labels_real_clips(tmp_path):
    try:
        zoo.build("resnet18")
    except ModelError as error:
        pytest.skip(str(error))
    done = run(tmp_path, *HEADRACE, "demo", "--fps", "2")
    assert done.returncode == 0
    rows = done.stdout.partition("Most frequent labels\n")[2].splitlines()
    summary = dict(row.split(maxsplit=1) for row in rows[:3])
    assert summary.keys() == {"bikes", "bigbuckbunny", "carphone_pristine"}
    assert "bow tie" in summary["carphone_pristine"]
    assert rows[-1].startswith("39 frames of 3 clips")
    assert rows[-1].endswith("frames/s")


@pytest.mark.slow
def test_the_tracking_demo_leaves_a_video_and_a_picture(tmp_path):
    try:
        zoo.build("detr-resnet-50")
    except ModelError as error:
        pytest.skip(str(error))
    done = run(tmp_path, *HEADRACE, "demo", "--track", "--fps", "3")
    assert done.returncode == 0
    assert "bicycle #" in done.stdout
    assert ("Trying detr-resnet-50" in done.stderr) == ("Cannot download" in done.stderr)
    for name, frames in [("bikes.mp4", 30), ("bikes.jpg", 1)]:
        with av.open(tmp_path / "headrace-demo" / name) as container:
            assert [frame.width for frame in container.decode(video=0)] == [640] * frames
