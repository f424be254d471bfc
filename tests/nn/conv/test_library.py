"""What is particular to one of the further convolutions."""

import pytest
import torch
import torch.nn.functional as F

import minidgl
from minidgl import nn
from tests.nn.cases import CASES, SCALERS, WIDTH, build
from tests.reference import assert_same, awkward_graph


@pytest.mark.parametrize("edge_feats", [WIDTH, 2])
def test_gated_gcn_is_its_formula(edge_feats):
    g, layer = awkward_graph(0), nn.GatedGCNConv(WIDTH, edge_feats, WIDTH).double()
    h, e = (torch.randn(*s).double().requires_grad_() for s in [(7, WIDTH), (20, edge_feats)])
    src, dst = g.edges()
    new_e = layer.D(h[src]) + layer.E(h[dst]) + layer.C(e)
    into, gate = F.one_hot(dst, 7).T.double(), new_e.sigmoid()
    new_h = layer.A(h) + into @ (gate * layer.B(h[src])) / (into @ gate + 1e-6)
    new_h, new_e = layer.bn_node(new_h).relu(), layer.bn_edge(new_e).relu()
    expected = (new_h + h, new_e + e) if edge_feats == WIDTH else (new_h, new_e)
    assert_same(torch.cat(layer(g, h, e)), torch.cat(expected), [h, e, *layer.parameters()])
    assert [name for name, _ in layer.named_children()][1:6] == list("ABDEC")


def test_atomic_convolution_tells_kinds_of_atom_apart_as_dgl_does(dgl):
    filters, kinds = torch.rand(3, 4) + 0.5, torch.tensor([1.0, 6.0, 8.0])
    ours, theirs = (lib.nn.AtomicConv(*filters, kinds) for lib in (minidgl, dgl))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    atoms = torch.tensor([1.0, 6, 6, 8, 7, 1, 8])[:, None]
    distances = torch.rand(20, 1).mul(2).requires_grad_()
    assert_same(
        ours(build(minidgl, "ordinary"), atoms, distances),
        theirs(build(dgl, "ordinary"), atoms, distances),
        [distances],
    )


@pytest.mark.parametrize("edge_feats", [0, 2])
def test_pna_moments_are_dgls(edge_feats, dgl):
    names = ["std", "moment3", "moment4", "moment5"]
    ours, theirs = (
        lib.nn.PNAConv(4, 4, names, SCALERS, 2.0, edge_feat_size=edge_feats).double()
        for lib in (minidgl, dgl)
    )
    ours.load_state_dict(theirs.state_dict())
    g = minidgl.rand_graph(8, 50)  # on degrees of 2, DGL's odd moments are roots of rounding errors
    x, e = (torch.randn(*shape).double().requires_grad_() for shape in [(8, 4), (50, 2)])
    assert g.in_degrees().min() > 2
    assert_same(ours(g, x, e), theirs(dgl.graph(g.edges()), x, e), [x, e])


def test_pna_finds_no_spread_in_one_message_and_no_skew_in_two():
    g, x = minidgl.graph(([0, 0, 1], [1, 2, 2])), (torch.randn(3, 4) + 100).requires_grad_()
    layer = nn.PNAConv(4, 4, ["moment3", "moment5"], ["identity"], 1.0).eval()
    assert_same(layer(g, x), layer(minidgl.graph(([], []), num_nodes=3), x), [x])
    layer = nn.PNAConv(4, 4, ["std"], ["identity"], 1.0).eval()
    assert_same(layer(g, x)[:2], layer(minidgl.graph(([], []), num_nodes=3), x)[:2], [x])


def test_egnn_turns_with_its_points_and_has_finite_gradients_on_loops():
    g, layer = build(minidgl, "loops"), nn.EGNNConv(WIDTH, 8, 3)
    h, x = torch.randn(7, WIDTH), torch.randn(7, 3, requires_grad=True)
    turn = torch.linalg.qr(torch.randn(3, 3)).Q
    (plain, moved), turned = layer(g, h, x), layer(g, h, x @ turn + 1)
    torch.testing.assert_close(turned, (plain, moved @ turn + 1))
    [force] = torch.autograd.grad(plain.sum() + moved.sum(), x, create_graph=True)
    assert (
        force.isfinite().all() and torch.autograd.grad(force.square().sum(), x)[0].isfinite().all()
    )


@pytest.mark.parametrize("out_feats", [3, 7])
def test_tag_treats_further_axes_as_a_batch(out_feats):
    g, layer, x = awkward_graph(0), nn.TAGConv(WIDTH, out_feats), torch.randn(7, 2, WIDTH)
    torch.testing.assert_close(layer(g, x), torch.stack([layer(g, h) for h in x.unbind(1)], 1))


@pytest.mark.parametrize("name", ["gatv2", "gine"])
def test_custom_messages_put_no_features_on_the_edges(name):
    case, g = CASES[name], minidgl.rand_graph(100, 5000)
    with minidgl.record.calls() as calls:
        case.make(nn)(g, torch.randn(100, WIDTH), *case.extra(g))
    assert calls
    assert all(shape[-1] == 1 for call in calls for shape in call.edge_shapes)


def test_half_precision_does_not_overflow_on_a_hub():
    n = 70_000  # more than float16 holds
    star = minidgl.graph((torch.arange(n), torch.zeros(n, dtype=torch.long)))
    out = nn.APPNPConv(1, 0.0)(star, torch.full((n,), 0.125, dtype=torch.float16))
    assert out[0].item() == pytest.approx(0.125 * n**0.5, rel=1e-2)


def test_a_dense_part_may_be_replaced_by_a_network():
    g, x, layer = build(minidgl, "loops"), torch.randn(7, WIDTH), nn.SGConv(WIDTH, 3)
    expected = layer(g, x).relu()
    layer.fc = torch.nn.Sequential(layer.fc, torch.nn.ReLU())
    torch.testing.assert_close(layer(g, x), expected)
