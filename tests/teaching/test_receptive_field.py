import copy

import pytest
import torch
from torch import nn

import minidgl
from minidgl import DGLError
from minidgl import nn as gnn
from minidgl.dataloading import NeighborSampler
from minidgl.teaching import follow

close = torch.testing.assert_close


@pytest.fixture
def g():
    return minidgl.rand_graph(12, 30).add_self_loop()


class Net(nn.Module):
    def __init__(self, first, second, skip=False):
        super().__init__()
        self.first, self.second, self.skip = first, second, skip
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.5)

    def forward(self, g, x):
        first, second = g if isinstance(g, list) else (g, g)
        h = self.drop(self.norm(self.first(first, x).flatten(1)).relu_())
        return self.second(second, h) + (h[:, :3] + x if self.skip else 0)


def test_shares_are_those_of_the_dense_formula(g):
    model = Net(gnn.GraphConv(3, 4, bias=False), gnn.GraphConv(4, 3, bias=False)).eval()
    model.norm.eps, x = 1e-12, torch.randn(12, 3)
    src, dst = g.edges()
    A = torch.zeros(12, 12).index_put((dst, src), torch.ones(()), accumulate=True)
    S = A / (A.sum(1, keepdim=True) * A.sum(0)).sqrt()
    z, w = x @ model.first.weight.detach(), model.second.weight.detach()[:, 1]
    paths = torch.einsum("v,vu,uk,vk,k->vu", S[5], S, z, (S @ z > 0).float(), w)

    given, hidden, out = follow(model, g, x, node=5, column=1).layers
    assert [hidden.title, out.title] == ["first (GraphConv)", "second (GraphConv)"]
    close([given.shares, hidden.shares], [paths.sum(0), paths.sum(1)])
    close(out.shares.sum(), model(g, x)[5, 1])
    found = torch.zeros(12, 12)
    for v, senders in hidden.senders.items():
        for _, u, share in senders:
            found[v, u] = share
    close(found, paths)


@pytest.mark.parametrize("sparse", [False, True])
def test_skips_attention_and_biases_match_autograd_and_change_nothing(g, sparse):
    model, x = (
        Net(gnn.GATConv(3, 2, 2, attn_drop=0.5), gnn.SAGEConv(4, 3, "mean"), skip=True),
        torch.randn(12, 3),
    )
    before, dice = copy.deepcopy(model), torch.get_rng_state()
    with torch.no_grad():
        trail = follow(model, g, x.to_sparse() if sparse else x, node=2)
    close(model.state_dict(), before.state_dict())
    assert all(part.training for part in model.modules()) and torch.equal(
        dice, torch.get_rng_state()
    )
    assert all(p.grad is None for p in model.parameters()) and not g.ndata
    out = before.eval()(g, x.requires_grad_())[2]
    assert trail.column == out.argmax()
    close(trail.layers[0].gradient, torch.autograd.grad(out.max(), x)[0])
    assert {sender.layer for sender in trail.layers[-1].senders[2]} == {0, 1, 2}
    assert "biases and curvature" in trail.html() and str(trail).isascii()


def test_a_cached_sgc_goes_hop_by_hop(g):
    layer, x = gnn.SGConv(3, 2, k=3, cached=True, bias=False), torch.randn(12, 3)
    out = layer(g, x)
    trail = follow(layer, g, x, node=0, column=0)
    assert [x.title[:7] for x in trail.layers] == [
        "input",
        "round 1",
        "round 2",
        "round 3",
        "output",
    ]
    close([x.shares.sum() for x in trail.layers], [out[0, 0]] * 5)
    assert torch.equal(layer(g, x), out)


def test_inputs_from_the_graph_from_a_table_and_on_blocks(g):
    model, table = Net(gnn.SAGEConv(3, 4, "mean"), gnn.SAGEConv(4, 3, "mean")), nn.Embedding(12, 3)
    x = g.ndata["feat"] = table.weight.detach()
    wanted = follow(model, g, x, node=1).layers[0].shares
    for call in lambda g: model(g, g.ndata["feat"]), lambda g: model(g, table(g.nodes())):
        close(follow(call, g, node=1).layers[0].shares, wanted)
    ids, _, blocks = NeighborSampler([-1, -1]).sample_blocks(g, torch.tensor([1]))
    close(follow(model, blocks, x[ids], node=0, names=ids).layers[0].shares, wanted[ids])
    assert g.ndata["feat"] is x and model.training and model.drop.training


def test_a_hubs_text_adds_up_and_the_limit_is_told():
    g = minidgl.graph(([*range(1, 21), *[21] * 20], [0] * 20 + [*range(1, 21)]))
    x, hop = torch.ones(22), minidgl.ops.copy_u_sum
    trail = follow(lambda g, x: hop(g, hop(g, x)), g, x, node=0, limit=3)
    assert "and 8 more, summed 8 -" in " ".join(str(trail).split())
    assert len(trail.layers[1].senders) == 3 and "give a larger limit" in trail.html()


def test_a_result_that_nothing_made(g):
    trail = follow(lambda g, x: minidgl.ops.copy_u_sum(g, x).relu(), g, -torch.ones(12, 2), node=3)
    assert "gets 0" in str(trail) and trail.html()


def test_bad_arguments(g):
    layer, x = gnn.GraphConv(3, 2), torch.ones(12, 3)
    for model, options, message in [
        (layer, {"node": 12}, "from 0 to 11"),
        (layer, {"node": 0, "column": 2}, "from 0 to 1"),
        (layer, {"node": 0, "limit": 0}, "limit"),
        (layer(g, x), {"node": 0}, "cannot run a Tensor"),
        (lambda g, x: x.argmax(1), {"node": 0}, "returns floats"),
        (lambda g, x: x.detach(), {"node": 0}, "no gradient"),
    ]:
        with pytest.raises(DGLError, match=message):
            follow(model, g, x, **options)
