import matplotlib.pyplot as plt
import networkx as nx
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.teaching import draw, draw_formats, draw_influence
from tests.teaching.figures import faults


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def g():
    return minidgl.graph(([2, 0, 1, 0, 3, 3], [1, 1, 3, 2, 3, 1]), num_nodes=5)


def colours(ax):
    return [tuple(colour) for colour in ax.collections[-1].get_facecolors()]


def test_classes_share_a_colour_and_names_stay_text(g):
    g.ndata["$\\side$"] = torch.tensor([7, 3, 7, 3, 7])
    ax = draw(g, "$\\side$", names=["$\\a$", "b", "c", "d", "e"])
    ax.figure.canvas.draw()
    a, b, *rest = colours(ax)
    assert a != b and rest == [a, b, a]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["3", "7"]
    assert "$\\a$" in [text.get_text() for text in ax.texts]


def test_floats_lie_on_a_scale_that_ignores_infinity(g):
    found = colours(draw(g, torch.tensor([[0], [4], [2], [torch.inf], [torch.nan]])))
    assert found[:3] == [plt.get_cmap("viridis")(x) for x in (0.0, 1.0, 0.5)]
    assert found[3] == found[4] not in found[:3]


def test_formats_show_the_arrays_and_the_matrix(g):
    axes = {ax.get_label(): ax for ax in draw_formats(g).axes}
    text = " ".join(text.get_text() for text in axes["arrays"].texts)
    assert "src 2 0 1 0 3 3 dst 1 1 3 2 3 1" in text
    assert "source indptr 0 2 3 4 6 6 dst 1 2 3 1 3 1 edge id 1 3 2 0 4 5" in text
    assert "destination indptr 0 0 3 4 6 6 src 2 0 3 0 1 3 edge id 0 1 5 3 2 4" in text
    ones = {text.get_position()[::-1] for text in axes["matrix"].texts if text.get_text() == "1"}
    assert ones == {(2, 1), (0, 1), (1, 3), (0, 2), (3, 3), (3, 1)}


def test_influence_follows_the_edges_backwards():
    g = minidgl.rand_graph(30, 60)
    lengths = nx.single_source_shortest_path_length(g.to_networkx().reverse(), 4, cutoff=3)
    expected = [lengths.get(v, -1) for v in range(30)]
    assert {-1, 3} <= set(expected)
    found = colours(draw_influence(g, 4, hops=3))
    assert len(set(found)) == len(set(zip(found, expected))) == 5


@pytest.mark.parametrize("nodes", [0, 1])
def test_the_smallest_graphs(nodes):
    ax = draw(minidgl.graph(([], []), num_nodes=nodes))
    assert len(ax.texts) == nodes


def test_bad_arguments(g):
    for call, message in [
        (lambda: draw(g, torch.ones(5, 2)), "choose a column"),
        (lambda: draw(g, "missing"), "no field 'missing'"),
        (lambda: draw(g, names="ab"), "each of the 5"),
        (lambda: draw(minidgl.rand_graph(5000, 1)), "Draw a part"),
        (lambda: draw(nx.path_graph(2)), "Expected a minidgl graph"),
        (lambda: draw_formats(minidgl.rand_graph(8, 30)), "30 edges"),
        (lambda: draw_influence(g, 5), "from 0 to 4"),
    ]:
        with pytest.raises(DGLError, match=message):
            call()
    assert plt.get_fignums() == []


def test_the_check_of_figures_finds_what_it_looks_for(g):
    assert faults(draw_formats(g)) == []
    ax = draw(g, names=["a very long name " * 5] * 5)
    ax.figure.set(figwidth=5, layout_engine="none")
    ax.text(*ax.texts[-1].get_position(), "another")
    for fault in "too wide", "clipped", "meets":
        assert fault in " ".join(faults(ax.figure))


def test_a_signed_scale_is_centred_on_zero(g):
    found = colours(draw(g, torch.tensor([-1.0, 0, 4, 2, -0.5])))
    assert found[:3] == [plt.get_cmap("RdBu")(x) for x in (0.375, 0.5, 1.0)]


def test_each_edge_has_its_colour_in_the_graph_of_the_formats(g):
    (ax,) = [ax for ax in draw_formats(g).axes if ax.get_label() == "graph"]
    tints = [plt.get_cmap("tab10")(eid) for eid in (0, 1, 2, 3, 5)]  # edge 4 is a loop
    assert sorted(arrow.get_edgecolor() for arrow in ax.patches) == sorted(tints)


def test_types_and_relations_have_looks_that_a_view_keeps():
    g = minidgl.heterograph(
        {
            ("user", "_follows", "user"): ([0, 1], [1, 1]),
            ("user", "likes", "$\\film$"): ([0, 1], [0, 0]),
            ("user", "owns", "$\\film$"): ([0], [0]),
        }
    )

    def key(ax):
        legend = ax.get_legend()
        looks = [(line.get_color(), line.get_marker()) for line in legend.legend_handles]
        return dict(zip([text.get_text() for text in legend.get_texts()], looks))

    ax = draw(g, names={"user": ["Ann", "Bo"]})
    assert faults(ax.figure) == [] and {"Ann", "Bo", "0"} <= {t.get_text() for t in ax.texts}
    whole = key(ax)
    assert set(whole) == {*g.ntypes, *g.etypes} and len(set(whole.values())) == 5
    arrows = {(a.get_edgecolor(), a.get_connectionstyle().rad) for a in ax.patches}
    assert len(arrows) == 3 and len({bend for _, bend in arrows}) == 2  # likes and owns part
    assert key(draw(g["owns"])).items() <= whole.items()
    values = {"user": torch.tensor([0.0, 1.0]), "$\\film$": torch.tensor([2.0])}
    assert colours(draw(g, values)) == [plt.get_cmap("viridis")(x) for x in (0.0, 0.5)]
