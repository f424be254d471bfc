"""A real headless Chromium, on local files."""

import os
import shutil
from pathlib import Path

import pytest

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""
AUDIT = (Path(__file__).parent / "audit.js").read_text(encoding="utf-8")


def chromium():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs) and not os.environ.get("CI"):
        pytest.skip("needs chromium and chromedriver on PATH")
    assert all(programs), "install chromium and chromium-driver"
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    driver = webdriver.Chrome(options, webdriver.ChromeService(programs[1]))
    driver.set_script_timeout(120)
    return driver


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path
        self.run = browser.execute_script

    def screen(self, width, theme="light", height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        features = [{"name": "prefers-color-scheme", "value": theme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def open(self, view):
        view.save(self.path)
        self.browser.get(self.path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def click(self, selector):
        self.act(selector, lambda element: element.click())

    def press(self, selector, key):
        self.act(selector, lambda element: element.send_keys(key))

    def act(self, selector, action):
        """Do it, and wait until the page has drawn itself anew."""
        (element,), before = self.all(selector), self.all("figure")
        action(element)
        self.wait(lambda: self.all("figure") != before)

    def keys(self, *keys):
        """Type at whatever has the focus."""
        from selenium.webdriver import ActionChains

        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 60, poll_frequency=0.05).until(lambda _: condition())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".map((element) => element.innerText ?? element.textContent)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def hot(self):
        return sorted(edge.get_attribute("id") for edge in self.all(".edge.hot"))

    def faults(self, every_node=True):
        """What is clipped, covered, faint or unlabelled, in any state of the open view."""
        return self.run(AUDIT + "return everyState(arguments[0]);", every_node)


@pytest.fixture
def page(browser, tmp_path):
    page = Page(browser, tmp_path / "page.html")
    page.screen(1000)
    yield page
    assert browser.get_log("browser") == []
