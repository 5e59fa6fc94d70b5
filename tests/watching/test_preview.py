import io
import os
import shutil
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

import headrace
from tests.stages.models.networks import blank, blob_frames
from tests.watching.running import AWKWARD, camera, consumed, get, pipeline_of

OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"
TILES = """return Object.fromEntries([...document.querySelectorAll("article")].map((tile) => [
  tile.querySelector(".name").textContent,
  Object.fromEntries([
    ...["state", "rate", "latency", "dropped", "notice"]
      .map((name) => [name, tile.querySelector(`.${name}`).textContent]),
    ["width", tile.querySelector("img").naturalWidth],
    ["picture", tile.querySelector("img").src],
  ]),
]))"""


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in f"--headless --disable-gpu --disable-quic --window-size=1700,1400 {OFFLINE}".split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_the_page_shows_every_stream_live_in_a_browser(browser):
    names = [AWKWARD, *(f"camera {number}" for number in range(7))]  # more than a browser has connections
    sources = {name: headrace.Source(camera(), mode="live") for name in names}
    pipeline = pipeline_of({**sources, "broken": "<b>.mp4"}, track=True, on_stream_end=lambda stream: None)

    def text(id):
        return browser.find_element("id", id).text

    def tiles_once(condition):
        def look(browser):
            tiles = browser.execute_script(TILES)
            return tiles and condition(tiles) and tiles

        return WebDriverWait(browser, 120, 0.1).until(look)

    with headrace.Preview(pipeline, port=0) as preview:
        browser.get(preview.url)
        WebDriverWait(browser, 60).until(lambda _: text("summary").startswith("Compiling"))
        with consumed(pipeline):
            first = tiles_once(
                lambda tiles: all(tiles[x]["width"] == 256 and "ms" in tiles[x]["latency"] for x in names)
            )
            for name in names:
                assert first[name]["state"] == "running"
                assert float(first[name]["rate"]) > 0
                assert first[name]["dropped"].isdecimal()
            later = tiles_once(lambda tiles: all(tiles[x]["picture"] != first[x]["picture"] for x in names))
            assert later["broken"]["state"] == "failed"
            assert "<b>.mp4" in later["broken"]["notice"]
            assert [row.split()[0] for row in text("stages").splitlines()] == [
                name.split()[0] for name in pipeline.statistics().stages
            ]
            assert browser.title == "Headrace"
            assert len(browser.find_elements("tag name", "img")) == len(later)
            pipeline.remove_stream("camera 0")
            tiles_once(lambda tiles: "camera 0" not in tiles)
            assert browser.get_log("browser") == []
    WebDriverWait(browser, 60).until(lambda _: text("summary") == "The pipeline has stopped")


def test_a_picture_is_annotated_and_sent_only_once():
    pipeline = pipeline_of({"a": blob_frames(1)})
    with headrace.Preview(pipeline, port=0) as preview, pipeline:
        (result,) = pipeline
        reply = get(f"{preview.url}picture?stream=a")
        again = get(f"{preview.url}picture?stream=a&seen={reply.headers['Picture-Number']}")
        statuses = [get(preview.url + path).status_code for path in ("picture?stream=b", "preview.py")]
        foreign = get(preview.url, headers={"Host": "cameras.example"})
    assert result.image is None
    changed = np.abs(np.asarray(Image.open(io.BytesIO(reply.content)), int) - next(blob_frames(1))).max(-1)
    assert (changed[50:80, 20] > 60).all()  # the red square's box
    assert [again.status_code, *statuses, foreign.status_code] == [204, 204, 404, 403]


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
