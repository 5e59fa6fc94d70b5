"""The preview's page in a real browser."""

import contextlib
import os
import shutil

import pytest
from selenium import webdriver

from tests.streaming.watching import wait_for

LAPTOP, PHONE = (1366, 768), (390, 844)
_OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"
_TILES = """return Object.fromEntries([...document.querySelectorAll("article")].map((tile) => [
  tile.querySelector(".name").textContent,
  Object.fromEntries([
    ...["state", "rate", "latency", "dropped", "notice", "counts"]
      .map((name) => [name, tile.querySelector(`.${name}`).textContent]),
    ["width", tile.querySelector("img").naturalWidth],
    ["picture", tile.querySelector("img").src],
    ["box", tile.getBoundingClientRect().toJSON()],
  ]),
]))"""


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, url, size=LAPTOP):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.get(url)

    def set_offline(self, offline):
        conditions = {"offline": offline, "latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        self.browser.execute_cdp_cmd("Network.enable", {})
        self.browser.execute_cdp_cmd("Network.emulateNetworkConditions", conditions)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)

    def tiles(self, condition=bool):
        """By name, once there are some and they meet the condition."""

        def look():
            tiles = self.browser.execute_script(_TILES)
            return tiles and condition(tiles) and tiles

        return wait_for(look, 0.1)

    def each_tile(self, condition):
        return self.tiles(lambda tiles: all(map(condition, tiles.values())))

    def says(self, selector, words):
        wait_for(lambda: words in self.text(selector), 0.1)
        return True


@contextlib.contextmanager
def browsing():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in f"--headless --disable-gpu --disable-quic --window-size=1400,1000 {_OFFLINE}".split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield Page(browser)
