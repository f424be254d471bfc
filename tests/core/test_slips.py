"""A beginner's slips explain themselves where they happen."""

import warnings

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import DGLError, nn


@pytest.fixture(params=["on", "off"])
def g(request):
    g = minidgl.graph(([0, 1, 2, 3, 4, 0, 1, 2], [1, 2, 3, 4, 0, 2, 3, 4]))
    g.ndata.update(h=torch.ones(5, 3), one=torch.ones(5, 1), unread=torch.ones(5, 7))
    g.edata["w"] = torch.ones(8)
    with minidgl.config.using(lowering=request.param):
        yield g


def note_of(call, kind=RuntimeError):
    with pytest.raises(kind) as caught:
        call()
    assert type(caught.value) is kind
    [note] = caught.value.__notes__
    return str(caught.value), note


def test_a_weight_without_unsqueeze(g):
    def message(edges):
        return {"m": edges.src["h"] * edges.data["w"]}

    with pytest.raises(RuntimeError) as plain:
        torch.ones(8, 3) * torch.ones(8)
    for call in lambda: g.update_all(message, fn.sum("m", "o")), lambda: g.apply_edges(message):
        text, note = note_of(call)
        assert text == str(plain.value)
        assert "edges.src['h']: (8, 3)" in note and "edges.data['w']: (8,)" in note
        assert "unsqueeze(-1)" in note and "unread" not in note


def test_errors_in_reducers_and_updates_show_shapes(g):
    def reduce(nodes):
        return {"o": nodes.mailbox["m"] @ torch.ones(4, 2)}

    _, note = note_of(lambda: g.update_all(fn.copy_u("h", "m"), reduce))
    assert "nodes.mailbox['m']: (2, 1, 3)" in note
    _, note = note_of(lambda: g.apply_nodes(lambda n: {"o": n.data["h"][:, 9]}), IndexError)
    assert "nodes.data['h']: (5, 3)" in note


def test_edges_by_edges_at_width_one(g):
    with pytest.warns(UserWarning, match=r"\(8, 1\) \* \(8,\).*unsqueeze") as seen:
        g.update_all(lambda e: {"m": e.src["one"] * e.data["w"]}, fn.sum("m", "o"))
    assert seen[0].filename == __file__


def test_a_width_that_happens_to_be_the_number_of_edges(g):
    linear = torch.nn.Linear(1, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        g.apply_edges(lambda e: {"m": linear(e.src["one"])})
        g.apply_edges(lambda e: {"m": linear(e.src["one"] * e.data["w"].unsqueeze(1))})


def test_batches_print_their_fields(g, capsys):
    g.update_all(
        lambda edges: print(edges) or {"m": edges.src["h"]},
        lambda nodes: print(nodes) or {"o": nodes.mailbox["m"].prod(1)},
    )
    edges, nodes, *_ = capsys.readouterr().out.splitlines()
    assert edges.startswith("EdgeBatch(8 edges, src={'h': (8, 3)") and "data={'w': (8,)}" in edges
    assert nodes.startswith("NodeBatch(2 nodes") and "mailbox={'m': (2, 1, 3)}" in nodes


@pytest.mark.parametrize("layer", [nn.GraphConv, nn.SGConv])
def test_features_that_do_not_suit_a_layer(layer):
    g = minidgl.graph(([0, 1], [1, 0]))
    for dtype in torch.int64, torch.float64:
        with pytest.raises(DGLError, match=r"\.float\(\)"):
            layer(3, 2)(g, torch.ones(2, 3, dtype=dtype))
    with pytest.raises(DGLError, match="in_feats"):
        layer(4, 2)(g, torch.ones(2, 3))
    with pytest.raises(DGLError, match=r"g = minidgl\.add_self_loop\(g\)"):
        layer(3, 2)(minidgl.graph(([0], [1])), torch.ones(2, 3))
