import sys

import matplotlib.pyplot as plt
import pytest
import torch

import minidgl
from minidgl.teaching.notebook import graph_html


def test_a_small_graph_has_a_table_and_a_picture_and_names_stay_text():
    g = minidgl.heterograph({("<b>", "$\\x$ 猫", "v"): ([0, 1], [0, 0])})
    g.nodes["<b>"].data["<script>"] = torch.ones(2, 3)
    before, page = plt.get_fignums(), graph_html(g)
    assert "<td>&lt;script&gt;</td><td>(2, 3)</td><td>torch.float32</td>" in page
    assert "<b>" not in page and "<img" in page and plt.get_fignums() == before


@pytest.mark.parametrize(
    ("make", "text", "pictured"),
    [
        (lambda: minidgl.graph(([], [])), "0 nodes", False),
        (lambda: minidgl.graph(([0], [1]), num_nodes=10**9), "1,000,000,000 nodes", False),
        (lambda: minidgl.batch([minidgl.graph(([0], [1]))] * 2), "a batch of 2", True),
        (lambda: minidgl.create_block(([0, 1], [0, 0])), "destination", True),
        (
            lambda: minidgl.heterograph({("a", str(r), "a"): ([0], [1]) for r in range(99)}),
            "and 40 more",
            False,
        ),
    ],
    ids=["empty", "large", "batch", "block", "many relations"],
)
def test_any_graph_has_a_table(make, text, pictured):
    page = graph_html(make())
    assert text in page and ("<img" in page) == pictured


def test_the_fields_of_the_whole_graph_are_listed():
    g = minidgl.batch([minidgl.graph(([0], [1]))] * 2)
    g.gdata["energy"] = torch.ones(2)
    assert "<td>each graph</td><td>energy</td><td>(2,)</td>" in g._repr_html_()
    assert "<table>" in g.subgraph([3, 0, 2])._repr_html_()  # its gdata can no longer be read


def test_without_matplotlib_there_is_the_table_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert graph_html(minidgl.graph(([0], [1]))).endswith("</table>")
