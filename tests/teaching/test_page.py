"""The saved pages, in a real headless Chromium."""

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl.nn import GATConv, GraphConv, SGConv
from minidgl.teaching import follow, smoothing

pytestmark = pytest.mark.slow
COPY, SUM = fn.copy_u("h", "m"), fn.sum("m", "s")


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
    assert page.texts("#step option:checked")[0].startswith("Step 2 of 2")
    page.click("#step option:first-child")
    assert page.texts("#step option:checked")[0].startswith("Step 1 of 2")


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
        page.wait(lambda: frame.size["height"] != 640)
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


def views():
    club = minidgl.data.KarateClubDataset()[0].add_self_loop()
    ids, layer = torch.eye(34), SGConv(34, 2, k=2)
    names = [f"member no. {v} of the club" for v in range(34)]
    return {
        "explain": lambda: minidgl.explain(GATConv(34, 3, 2), club, ids, node=0, names=names),
        "follow": lambda: follow(layer, club, ids, node=33, names=names),
        "smoothing": lambda: smoothing(layer, club, ids, labels=club.ndata["label"]),
    }


@pytest.mark.parametrize("kind", views())
def test_tab_goes_through_a_view_and_out_of_it(page, kind):
    from selenium.webdriver import Keys

    frame = views()[kind]()._repr_html_()
    markup = f"<meta charset=utf-8><button id=before></button>{frame}<button id=after></button>"
    page.path.write_text(markup, encoding="utf-8")
    page.browser.get(page.path.as_uri())
    page.all("#before")[0].click()
    page.browser.switch_to.frame(0)
    controls = "button:enabled, select, input, .node"
    wanted, reached = [x.get_attribute("id") for x in page.all(controls)], []
    for _ in wanted:
        page.keys(Keys.TAB)
        reached.append(page.run("return document.activeElement.id"))
    assert reached == wanted and wanted
    page.keys(Keys.TAB)
    page.browser.switch_to.default_content()
    page.wait(lambda: page.run("return document.activeElement.id") == "after")


def test_the_focus_stays_where_it_was_used(page, g):
    from selenium.webdriver import Keys

    page.open(minidgl.explain(g, COPY, SUM, node=3))
    page.press("#node-1", Keys.SPACE)
    page.keys(Keys.TAB, Keys.ENTER)
    assert page.texts("h2") == page.texts("#spoken") == ["Message at node 2"]
    page.press("#next", Keys.ENTER)
    page.keys(Keys.ENTER, Keys.ENTER)  # to the last stage, where Next is disabled
    assert page.run("return document.activeElement.id") == "Backward"


@pytest.mark.parametrize(("width", "theme"), [(320, "dark"), (1280, "light")])
@pytest.mark.parametrize("kind", views())
def test_hubs_and_long_names_stay_legible(page, kind, width, theme):
    page.screen(width, theme)
    page.open(views()[kind]())
    assert page.faults(every_node=width == 320) == []


def test_the_audit_finds_what_it_looks_for(page, g):
    page.open(minidgl.explain(g, COPY, SUM, node=2))
    style = "svg text { font-size: 90px } td { padding: 0 400px !important; color: #ccc }"
    page.run("document.querySelector('style').append(arguments[0])", style)
    found = " ".join(page.faults())
    for fault in "is clipped", "meets another", "is covered", "is faint", "is cut off":
        assert fault in found


def test_a_hubs_rows_open_and_add_up(page):
    g = minidgl.graph((torch.arange(1, 18), torch.zeros(17, dtype=torch.long)))
    g.ndata["h"] = torch.arange(18.0)
    page.open(minidgl.explain(g, COPY, SUM, node=0))
    page.click("#Reduce")
    assert page.texts("tbody tr")[12:] == ["and 5 more, summed 75"]
    assert sum(map(int, page.texts("tbody td + td"))) == int(page.texts("tfoot td")[1]) == 153
    page.click("#more-0")
    assert page.texts("tbody td + td") == [str(v) for v in range(1, 18)]
    assert sorted(map(int, page.texts(".carried"))) == [*range(1, 18)]


def test_backward_draws_the_features_gradient_and_says_so(page, g):
    def message(edges):
        return {"m": edges.src["d"].rsqrt() * edges.src["x"] / edges.src["e"]}

    g.ndata.update(x=torch.ones(4, 2), d=torch.full((4, 1), 4.0), e=torch.ones(4, 1))
    page.open(minidgl.explain(g, message, SUM, node=0))
    page.click("#Backward")
    assert page.texts("option:checked") == ["∂ src x"] and page.texts(".carried") == ["[0.5, 0.5]"]
    page.click("option:last-child")
    assert page.texts("option:checked") == ["∂ src e"] and page.texts(".carried") == ["[-1]"]


def test_follow_a_result_down_to_an_input(page):
    g = minidgl.graph(([0, 1, 2, 3, 4], [3, 3, 4, 5, 5]))
    x = torch.tensor([[1.0, 2], [4, 0], [0, -16], [0, 0], [0, 0], [0, 0]])
    layer = GraphConv(2, 2, "none", weight=False, bias=False, allow_zero_in_degree=True)
    page.open(follow(lambda g, x: layer(g, layer(g, x)).sum(1), g, x, node=5))
    assert page.texts("h1")[0].startswith("Node 5 gets -9 in column 0")
    page.click("#row-2-5")
    assert page.texts("tbody td:is(:first-child, :last-child)") == ["4", "-16", "3", "7"]
    page.click("#row-1-3")
    assert page.texts("tbody tr, tfoot tr") == ["1 input 4", "0 input 3", "in all 7"]
    page.click("#stop-3-0-0 rect")
    assert page.texts("h2") == ["input at node 0"]
    assert page.texts("tbody tr") == ["1 2 1 2", "0 1 1 1"]


def test_drag_k_until_the_features_collapse(page):
    from selenium.webdriver import ActionChains, Keys

    def spread():
        xs = [float(x.get_attribute("cx")) for x in page.all(".point")]
        return max(xs) - min(xs)

    page.open(found := views()["smoothing"]())
    page.press("#k", Keys.ARROW_RIGHT)
    assert page.texts("output") == ["K = 1"] and spread() > 100
    assert page.texts("td + td")[1] == f"{found.overall[1]:.3f}"
    (slider,) = page.all("#k")
    drag = ActionChains(page.browser).click_and_hold(slider)
    drag.move_by_offset(50, 0).move_by_offset(slider.size["width"] // 2 - 55, 0).release().perform()
    assert page.texts("output") == ["K = 128"] and spread() < 2
    assert page.run("return performance.getEntriesByType('resource')") == []
