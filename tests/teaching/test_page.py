"""The saved page, in a real headless Chromium."""

import os
import shutil

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl.nn import SGConv

pytestmark = pytest.mark.slow
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=900,800"""
COPY, SUM = fn.copy_u("h", "m"), fn.sum("m", "s")


@pytest.fixture(scope="module")
def browser():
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
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, report):
        report.save(self.path)
        self.browser.get(self.path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def click(self, selector):
        self.act(selector, lambda element: element.click())

    def press(self, selector, key):
        self.act(selector, lambda element: element.send_keys(key))

    def act(self, selector, action):
        """Do it, and wait until the page has drawn itself anew."""
        (element,), before = self.all(selector), self.all("header")
        action(element)
        self.wait(lambda: self.all("header") != before)

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 10, poll_frequency=0.05).until(lambda _: condition())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".map((element) => element.innerText ?? element.textContent)"
        texts = self.browser.execute_script(script, selector)
        return [" ".join(text.split()) for text in texts]

    def hot(self):
        return sorted(edge.get_attribute("id") for edge in self.all(".edge.hot"))


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path / "page.html")
    assert browser.get_log("browser") == []


@pytest.fixture
def g():
    g = minidgl.graph(([0, 1, 2, 2], [2, 2, 3, 0]))
    g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0, 8.0])
    return g


def test_click_a_node_and_step_through_the_stages(page, g):
    def update(nodes):
        return {"h": nodes.data["h"] * nodes.data["s"]}

    page.open(minidgl.explain(g, COPY, SUM, update, node=3))
    assert page.texts("tbody tr") == ["#2 2 → 3 4 4"] and page.hot() == ["edge-2"]
    page.click("#node-2 rect")
    assert page.texts("h2") == ["Message at node 2"] and page.hot() == ["edge-0", "edge-1"]
    assert page.texts("tbody tr") == ["#0 0 → 2 1 1", "#1 1 → 2 2 2"]
    page.click("#next")
    assert page.texts("tfoot tr") == ["reduced s 3"]
    page.click("#next")
    assert page.texts("tbody tr, tfoot tr") == ["own h 4", "reduced s 3", "new h 12"]
    page.click("#Backward")
    assert page.hot() == ["edge-2", "edge-3"] and not page.all("#next")[0].is_enabled()
    assert page.texts("tbody tr, tfoot tr") == ["#2 3 → 2 1 8", "#3 0 → 2 1 1", "sum at 2 9"]
    assert page.texts("dd")[0] == "fused"
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_keys_move_through_nodes_stages_and_steps(page, g):
    from selenium.webdriver import Keys

    page.open(minidgl.explain(SGConv(1, 1, k=2), g.add_self_loop(), g.ndata["h"][:, None]))
    page.press("#node-1", Keys.ENTER)
    page.press("#node-1", Keys.ARROW_RIGHT)
    assert page.texts("h2") == ["Reduce at node 1"]
    page.click("#Backward")
    page.click("#next")
    assert page.texts("h2") == ["Message at node 1"]
    assert page.texts("option:checked")[0].startswith("Step 2 of 2")
    page.click("option:first-child")
    assert page.texts("option:checked")[0].startswith("Step 1 of 2")


@pytest.mark.parametrize("framed", [False, True], ids=["file", "notebook"])
def test_labels_and_field_names_stay_text(page, g, framed):
    odd = "</script><b id=made>\"'&amp;<!--"
    g.ndata[odd] = g.ndata["h"]
    report = minidgl.explain(g, fn.copy_u(odd, odd), fn.sum(odd, odd), node=2, names=[odd] * 4)
    page.open(report)
    if framed:
        page.path.write_text(f"<meta charset=utf-8>{report._repr_html_()}", encoding="utf-8")
        page.browser.refresh()
        assert page.all("#made") == []
        (frame,) = page.all("iframe")
        page.wait(lambda: frame.size["height"] not in (640, 642))
        page.browser.switch_to.frame(0)
    page.click("#Reduce")
    assert page.texts("h2") == [f"Reduce at node {odd}"] and f"mailbox {odd}" in page.texts("th")
    assert page.all("#made") == []


def test_a_large_graph_shows_the_neighbourhood(page):
    g = minidgl.rand_graph(5000, 30_000)
    g.ndata["h"] = torch.randn(5000, 32)
    page.open(minidgl.explain(g, COPY, SUM, node=7))
    assert len(page.all(".node")) == 20 and len(page.hot()) == g.in_degrees(7) > 0
    assert "around node 7, of 5,000" in page.texts("figcaption")[0]


def test_two_sides_are_numbered_apart(page):
    g = minidgl.heterograph({("user", "likes", "item"): ([0, 1, 2], [0, 0, 1])})
    g.srcdata["h"] = torch.tensor([1.0, 2.0, 4.0])
    page.open(minidgl.explain(g, COPY, SUM, node=0))
    assert page.texts(".name") == ["0", "1", "2", "0", "1"]
    assert page.hot() == ["edge-0", "edge-1"]
    page.click("#node-2 rect")
    page.click("#Backward")
    assert page.texts("tbody tr") == ["#2 1 → 2 1 1"]


def test_nothing_to_show(page):
    page.open(minidgl.explain(torch.ones, 3))
    assert "passed no messages" in page.texts("body")[0]


def test_a_table_that_fits_has_no_scroll_bar(page, g):
    page.open(minidgl.explain(g, COPY, SUM, node=2))
    (section,) = page.all("section")
    assert section.get_property("offsetWidth") == section.get_property("clientWidth")
