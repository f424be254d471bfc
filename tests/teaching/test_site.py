"""The built site, opened from disk as a student would."""

import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
LESSONS = [path.stem for path in sorted(ROOT.glob("course/[0-9]*.py"))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    source = shutil.copytree(ROOT / "docs", folder / "docs")  # building writes pages into it
    for name in "examples", "benchmarks", "README.md", "CHANGELOG.md":  # pages may link to these
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    command = [sys.executable, "-m", "sphinx", "-q", "-c", ROOT / "docs"]
    subprocess.run([*command, source, folder / "site"], check=True)
    return folder / "site"


class Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.loads = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        target = attributes.get("href") or attributes.get("src")
        (self.links if tag == "a" else self.loads).extend([target] * bool(target))


def test_no_link_is_dead_and_nothing_comes_from_the_network(site):
    pages = {path: Links(path) for path in site.rglob("*.html")}
    for path, page in pages.items():
        assert not any(urlsplit(url).netloc for url in page.loads), path
        for url in map(urlsplit, page.links + page.loads):
            if not url.netloc:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                assert target.exists(), (path, url)
                assert not url.fragment or unquote(url.fragment) in pages[target].ids, (path, url)


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("dgl.nn.GraphConv", "api/nn.html#minidgl.nn.GraphConv"),
        ("dgl.nn.pytorch.conv.SGConv", "api/nn.html#minidgl.nn.SGConv"),
        ("DGLGraph.update_all", "api/graph.html#minidgl.Graph.update_all"),
        ("update_all()", "api/graph.html#minidgl.Graph.update_all"),
        ("g.in_degrees(v)", "api/graph.html#minidgl.Graph.in_degrees"),
        ("fn.u_dot_v", "api/ops.html#minidgl.function.u_dot_v"),
        ("dgl.add_self_loop", "api/transforms.html#minidgl.add_self_loop"),
        ("low-pass filter", "course/05_sgc.html"),
    ],
)
def test_search_works_from_disk(site, page, query, wanted):
    page.browser.get(f"{(site / 'search.html').as_uri()}?q={quote(query)}")
    page.wait(lambda: "found" in "".join(page.texts(".search-summary")))
    first = [link.get_attribute("href") for link in page.all("ul.search a")[:4]]
    assert any(wanted in link for link in first), first


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("lesson", LESSONS)
def test_a_lesson_is_legible(site, page, lesson, width, theme):
    def is_dark(selector):
        script = "return getComputedStyle(document.querySelector(arguments[0])).backgroundColor"
        return int(re.findall(r"\d+", page.run(script, selector))[0]) < 60

    page.screen(width, theme)
    page.browser.get((site / f"course/{lesson}.html").as_uri())
    assert page.run("return document.documentElement.scrollWidth") <= width
    assert is_dark("body") == (theme == "dark")
    prose = " ".join(page.texts("article :is(p, li):not(:has(math))"))
    assert not re.search(r"[$^\\½√ᴷᵤᵥ]", prose) and not page.all("merror")
    for image in page.all("article img"):
        # No filter turns a scale upside down. A figure's own theme darkens its paper alone.
        assert image.value_of_css_property("filter") == "none"
        page.run("arguments[0].scrollIntoView({behavior: 'instant', block: 'center'})", image)
        shot = plt.imread(io.BytesIO(image.screenshot_as_png))
        assert (shot[2, 2, 0] < 0.2) == (theme == "dark")
        # An SVG has 96 pixels an inch, and type of 9 points or more.
        assert 9 / 72 * 96 * image.size["width"] / image.get_property("naturalWidth") >= 9.5
    for frame in page.all("article iframe"):
        page.run("arguments[0].scrollIntoView({behavior: 'instant'})", frame)
        page.browser.switch_to.frame(frame)
        page.wait(lambda: page.run("return document.body.offsetHeight <= innerHeight"))
        assert is_dark("html") == (theme == "dark") and page.all("svg text")
        # A theme moves nothing, so each width needs its visit to every node in only one.
        assert page.faults(every_node=(width == 390) == (theme == "light")) == []
        page.browser.switch_to.default_content()


def test_explanations_follow_the_sites_own_switch(site, page):
    page.screen(1280, "light")
    page.browser.get((site / "course/01_graphs.html").as_uri())
    page.all(".content-icon-container .theme-toggle")[0].click()
    page.run("localStorage.clear(); document.querySelector('iframe').scrollIntoView()")
    page.browser.switch_to.frame(0)
    page.wait(lambda: page.run("return matchMedia('(prefers-color-scheme: dark)').matches"))
