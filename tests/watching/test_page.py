"""The preview's page, as someone at a browser meets it."""

import contextlib
import json
import signal
import subprocess
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from onnx import helper
from selenium.webdriver import ActionChains, Keys

import headrace
from headrace import Source
from headrace.cli.config.reading import ConfigFile
from headrace.watching import preview as previews
from headrace.watching.bottlenecks import ADVICE
from tests.cli.files import HEADRACE, fill, run, write_frames
from tests.cli.serving import TOP
from tests.stages.models.networks import blob_frames, onnx_model
from tests.streaming.watching import wait_for
from tests.watching.browsing import LAPTOP, PHONE, browsing
from tests.watching.running import AWKWARD, camera, consumed, get, pipeline_of


@pytest.fixture(scope="module")
def shared_page():
    with browsing() as page:
        yield page


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.set_offline(False)
    shared_page.browser.get("about:blank")
    assert [each for each in shared_page.browser.get_log("browser") if each["source"] != "network"] == []


def cameras(*names):
    return {name: Source(camera(0.2), mode="live") for name in names}


@contextlib.contextmanager
def watched(pipeline, port=0):
    with headrace.Preview(pipeline, port=port) as preview, consumed(pipeline):
        yield preview.url


def is_live(tile):
    return tile["state"] == "running" and tile["width"] > 0 and "ms" in tile["latency"]


def test_twelve_streams_fit_on_a_laptop_and_a_click_enlarges_one(page):
    pipeline = pipeline_of(cameras(*(f"camera {number}" for number in range(12))))
    with headrace.Preview(pipeline, port=0) as preview:
        page.open(preview.url)
        assert page.says("#summary", "Compiling")
        with consumed(pipeline):
            first = page.each_tile(is_live)
            assert [x["box"]["bottom"] <= LAPTOP[1] for x in first.values()] == [True] * 12
            page.tiles(lambda tiles: all(tiles[x]["picture"] != first[x]["picture"] for x in first))
            page.find("article:nth-child(2)").click()
            large = page.tiles()["camera 1"]
            assert large["box"]["width"] > 900 > 3 * first["camera 1"]["box"]["width"]
            page.tiles(lambda tiles: tiles["camera 1"]["picture"] != large["picture"])
            ActionChains(page.browser).send_keys(Keys.ESCAPE).perform()
            page.tiles(lambda tiles: tiles["camera 1"]["box"] == first["camera 1"]["box"])
            ActionChains(page.browser).send_keys(Keys.ENTER).perform()
            assert page.says("#enlarged", "camera 1")
            pipeline.remove_stream("camera 1")
            page.tiles(lambda tiles: "camera 1" not in tiles)
            assert not page.find("#closeup").is_displayed()


def test_long_names_can_be_read_to_their_ends_on_a_phone(page):
    names = [f"warehouse_north_loading_dock_entrance_camera_{end}" for end in ("left", "right")]
    with watched(pipeline_of(cameras(*names))) as url:
        page.open(url, PHONE)
        page.each_tile(is_live)
        assert page.browser.execute_script("return document.documentElement.scrollWidth") <= PHONE[0]
        at_last_letters = """return [...document.querySelectorAll("article .name")].map((name) => {
          const range = new Range();
          range.selectNodeContents(name);
          range.setStart(name.firstChild, name.textContent.length - 1);
          const { x, y, width, height } = range.getBoundingClientRect();
          return document.elementFromPoint(x + width / 2, y + height / 2)?.textContent;
        })"""
        assert page.browser.execute_script(at_last_letters) == names


def test_the_header_counts_a_failed_stream_and_users_text_stays_text(page):
    pipeline = pipeline_of({**cameras(AWKWARD, "b"), "broken": "<b>.mp4"}, on_stream_end=lambda stream: None)
    with watched(pipeline) as url:
        page.open(url)
        tiles = page.tiles(lambda tiles: is_live(tiles[AWKWARD]) and tiles["broken"]["state"] == "failed")
        assert page.says("#summary", "2 running · 1 failed")
        assert "<b>.mp4" in tiles["broken"]["notice"]
        assert float(tiles[AWKWARD]["rate"]) > 0
        assert page.browser.title == "Headrace"
        assert len(page.browser.find_elements("tag name", "img")) == 3


def test_a_stop_differs_from_a_lost_network_and_another_run_gets_new_tiles(page, monkeypatch):
    for name in ("_FAREWELL_SECONDS", "_PAGE_SECONDS"):
        monkeypatch.setattr(previews, name, 60)  # a busy machine's browser is slow
    with watched(pipeline_of(cameras("kept", "old", "c", "d"))) as url:
        page.open(url, PHONE)
        page.tiles(lambda tiles: is_live(tiles["kept"]))
        page.set_offline(True)
        page.each_tile(lambda tile: tile["state"] == "offline")
        assert "no network" in page.text("#alarm")
        page.set_offline(False)
        page.each_tile(lambda tile: tile["state"] == "running")
        assert not page.find("#alarm").is_displayed()
    page.each_tile(lambda tile: tile["state"] == "stopped")
    assert page.says("#alarm", "The program has stopped")
    top = "scrollTo(0, 1e4); return [scrollY, document.getElementById('alarm').getBoundingClientRect().top]"
    scrolled, alarm = page.browser.execute_script(top)
    assert scrolled > alarm > 0
    pipeline = pipeline_of({"kept": "absent.mp4", **cameras("new")}, on_stream_end=lambda stream: None)
    with watched(pipeline, urlsplit(url).port):
        tiles = page.tiles(lambda tiles: "new" in tiles and is_live(tiles["new"]))
        assert (list(tiles), tiles["kept"]["picture"]) == (["kept", "new"], "")
        assert page.text("#alarm") == ""


def test_a_suspended_program_is_stale_and_a_killed_one_unreachable(page, tmp_path):
    flags = "blobs.onnx blobs.mp4 --loop --mode live --backends reference --preview-port 0 -o /dev/null"
    command = [*HEADRACE, "run", *flags.split()]
    with subprocess.Popen(command, cwd=fill(tmp_path), stderr=subprocess.PIPE, text=True) as process:
        try:
            page.open(next(line.split()[-1] for line in process.stderr if line.startswith("Preview")))
            page.each_tile(is_live)
            process.send_signal(signal.SIGSTOP)
            page.each_tile(lambda tile: (tile["state"], tile["rate"][0].isdecimal()) == ("stale", False))
            assert "suspended" in page.text("#alarm")
            process.send_signal(signal.SIGCONT)
            page.each_tile(is_live)
        finally:
            process.kill()
    page.each_tile(lambda tile: tile["state"] == "unreachable")


def test_events_and_counts_are_listed_and_a_clip_plays(page, tmp_path):
    write_frames(tmp_path / "blobs.mp4", list(blob_frames()))
    left = headrace.Zone("<b>left", [(0, 0), (0.5, 0), (0.5, 1), (0, 1)], classes="ball")
    places = [left, headrace.Line("middle", (0.5, 0), (0.5, 1), classes="crate")]
    source = Source(
        tmp_path / "blobs.mp4", zones=places, clips=headrace.Clips(tmp_path / "clips", on="cross")
    )
    pipeline = pipeline_of({"door": source}, track=True)
    with headrace.Preview(pipeline, port=0) as preview:
        with pipeline:
            events = [each for result in pipeline for each in result.events]
        page.open(preview.url)
        assert page.says("#events", "entered")
        (seconds,) = [each.seconds for each in events if each.kind == "exit"]
        assert page.text(".counts").splitlines() == [
            f"<b>left 0 inside · 1 entered · {seconds:.1f} s each",
            "middle 0 in · 1 out",
        ]
        rows = page.browser.find_elements("css selector", "#events li")
        words = {"enter": "entered <b>left", "exit": "left <b>left after", "cross": "crossed middle: out"}
        for row, event in zip(rows, reversed(events), strict=True):
            assert row.text.startswith(f"{event.label} #{event.track_id} {words[event.kind]}")
            assert row.find_element("tag name", "button").is_displayed() == (event.clip is not None)
        page.find(".clip:not([hidden])").click()
        wait_for(lambda: page.find("video").get_property("currentTime") > 0, 0.1)
        assert page.find("video").get_property("videoWidth") == 256

        url, (clip,) = page.find("#player a").get_property("href"), (tmp_path / "clips").iterdir()
        content = clip.read_bytes()
        assert get(url).content == content
        for wanted, status, part in [
            ("4-7", 206, b"ftyp"),
            ("9-", 206, content[9:]),
            ("9-99999999", 206, content[9:]),
            (f"{len(content)}-", 416, b""),
        ]:
            reply = get(url, headers={"Range": f"bytes={wanted}"})
            assert (reply.status_code, reply.content) == (status, part)
        assert get(f"{preview.url}clip", params={"key": str(clip)}).status_code == 404
        clip.unlink()
        assert get(url).status_code == 404


def overload(folder, bottleneck):
    """A model and a clip, of which one is far more work than the other."""
    random, is_heavy = np.random.default_rng(0), bottleneck == "device"
    width, size, side = (64, 256, 64) if is_heavy else (1, 8, 960)
    weights = {"a": (width, 3, 3, 3), "b": (width, width, 5, 5)}
    nodes = [
        helper.make_node("Conv", ["images", "a"], ["x"]),
        helper.make_node("Conv", ["x", "b"], ["y"]),
        helper.make_node("GlobalMaxPool", ["y"], ["out"]),
    ]
    constants = {name: random.normal(size=shape).astype(np.float32) for name, shape in weights.items()}
    onnx.save(onnx_model(nodes, [1, 3, size, size], ["out"], constants, {"preset": "raw"}), folder / "m.onnx")
    write_frames(folder / "clip.mp4", list(random.integers(0, 256, (10, side, side, 3), np.uint8)))
    return headrace.load(folder / "m.onnx"), Source(folder / "clip.mp4", loop=True)


@pytest.mark.parametrize(
    ("bottleneck", "row", "with_bench"),
    [
        ("device", "model", False),
        pytest.param("device", "model", True, marks=pytest.mark.slow),
        pytest.param("decode", "decoding", True, marks=pytest.mark.slow),
    ],
)
def test_an_overload_gets_the_verdict_that_bench_gives(page, tmp_path, bottleneck, row, with_bench):
    model, source = overload(tmp_path, bottleneck)
    with watched(headrace.stream(model, [source])) as url:
        page.open(url)
        wait_for(lambda: page.text("#verdict"), 0.1)
        verdict, limit, rows = (page.text(each) for each in ("#verdict", ".limit .name", "#loads"))
    busy = {name: int(share.rstrip("%")) for name, share, *_ in map(str.split, rows.splitlines())}
    assert (verdict, limit) == (f"Limited by {ADVICE[bottleneck]}", row)
    assert list(busy) == ["decoding", "preprocess", "model", "head", "consumer"]
    assert bottleneck != "device" or max(busy, key=busy.get) == "model"
    if with_bench:
        done = run(tmp_path, *HEADRACE, "bench", "m.onnx", "clip.mp4", "--streams", "1", "--seconds", "2")
        assert verdict.removeprefix("Limited") in done.stdout


def test_a_drawn_zone_and_line_are_copied_as_lines_that_a_config_takes(page, tmp_path):
    def point_at(x, y, actions=None):
        """The picture is square, with bars beside it."""
        sketch = page.find("svg")
        offsets = [round((each - 0.5) * sketch.size["height"]) for each in (x, y)]
        return (actions or ActionChains(page.browser, 0)).move_to_element_with_offset(sketch, *offsets)

    def copied():
        page.find("#copy").click()
        page.browser.set_permissions("clipboard-read", "granted")
        return page.browser.execute_async_script("navigator.clipboard.readText().then(arguments[0])")

    with watched(pipeline_of(cameras(AWKWARD))) as url:
        page.open(url)
        page.each_tile(is_live)
        page.find("article").click()
        page.find("#draw-zone").click()
        for corner in [(0.1, 0.1), (0.9, 0.2), (1.2, 0.9), (0.5, 0.5)]:
            point_at(*corner).click().perform()
        page.find("#undo").click()
        point_at(0.25, 0.4, point_at(0.1, 0.1).click_and_hold()).release().perform()
        page.find("#place-name").send_keys('"till" \\ é')
        lines = copied()
        page.find("#draw-line").click()
        page.find("#place-name").clear()
        assert not page.find("#copy").is_enabled()
        for end in [(0.2, 0.7), (0.8, 0.6)]:
            point_at(*end).click().perform()
        lines += copied()
    config = fill(tmp_path) / "c.toml"
    top = f'{TOP}track = true\n[sources.{json.dumps(AWKWARD)}]\ntarget = "a.mp4"\n'
    config.write_text(top + lines, encoding="utf-8")
    zone, line = ConfigFile(config).read().sources[AWKWARD].zones
    assert (zone.name, line.name) == ('"till" \\ é', "line")
    expected = [(0.25, 0.4), (0.9, 0.2), (1, 0.9), (0.2, 0.7), (0.8, 0.6)]
    np.testing.assert_allclose([*zone.polygon, line.start, line.end], expected, atol=0.005)
