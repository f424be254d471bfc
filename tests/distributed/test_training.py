"""Steps under DDP are one process's steps."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import NID, DGLError, distributed
from tests.distributed.one_process import NODES, noise, owners, small_graph


class Potential(nn.Module):
    """Scores for the nodes; and an energy, through a readout and a head, with its forces."""

    def __init__(self, momentum):
        super().__init__()
        self.conv = minidgl.nn.GraphConv(3, 4, allow_zero_in_degree=True)
        self.norm, self.head = nn.BatchNorm1d(4, momentum=momentum), nn.Linear(4, 1)
        self.radial = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

    def message(self, edges):
        return {"m": self.radial(edges.src["x"] - edges.dst["x"]) * edges.src["h"]}

    def forward(self, g, x, grad):
        with g.local_scope():
            g.ndata["x"], g.ndata["h"] = x.requires_grad_(), self.norm(self.conv(g, x).tanh())
            g.update_all(self.message, lambda nodes: {"h": nodes.mailbox["m"].sum(1).tanh()})
            g.ndata["h"] = scores = g.ndata["h"] - minidgl.max_nodes(g, "h")
            energy = self.head(minidgl.mean_nodes(g, "h")).sin().sum()
        return scores, energy, grad(energy, x, create_graph=True)[0]


def steps(layout, momentum):
    g, labelled = small_graph(), torch.tensor([1, 0, 0, 0, 1, 1, 1] + [0] * 17).bool()
    part, model = distributed.partition(g, owners(layout)), Potential(momentum).double()
    wrapped = distributed.parallel(copy.deepcopy(model))
    runs = (
        (model, g, slice(None), torch.mean, torch.autograd.grad),
        (wrapped, part, part.ndata[NID], distributed.mean, distributed.grad),
    )
    losses = []
    for net, graph, rows, mean, grad in runs:
        optimiser = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(3):
            scores, energy, forces = net(graph, noise(NODES, 3)[rows], grad)
            loss = mean(scores[labelled[rows]] ** 2) + (energy - 1) ** 2 + 50 * mean(forces**2)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        losses.append(mean(net.eval()(graph, noise(NODES, 3)[rows], grad)[0]))
    torch.testing.assert_close(wrapped.module.state_dict(), model.state_dict())
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("count", "layout", "momentum"),
    [(1, "scattered", 0.1), (2, "scattered", None), (3, "no edges", 0.1), (3, "no nodes", 0.1)],
)
def test_training_on_labels_energy_and_forces(ranks, count, layout, momentum):
    ranks(count, steps, layout, momentum)


def counted_once():
    part = distributed.partition(small_graph(), owners("scattered"))
    x = part.ndata["x"] = noise(NODES)[part.ndata[NID]].requires_grad_()
    for total in minidgl.sum_nodes(part, "x"), distributed.sum(x):
        with pytest.raises(DGLError, match=r"minidgl\.distributed\.grad"):
            torch.autograd.grad(total, x, retain_graph=True)
        assert distributed.grad(total, x)[0].eq(1).all()
    # Each rank's own rows count once as they are, whatever readouts they went through.
    whole = noise(NODES).requires_grad_()
    expected = torch.autograd.grad((whole - whole.mean()).sin().sum(), whole)[0]
    found = torch.autograd.grad((x - minidgl.mean_nodes(part, "x")).sin().sum(), x)[0]
    torch.testing.assert_close(found, expected[part.ndata[NID]])


def test_a_shared_total_is_never_counted_for_each_rank(ranks):
    ranks(2, counted_once)


def accuracy():
    hits = torch.tensor([[True], [False, False, True], []][dist.get_rank()], dtype=torch.bool)
    return distributed.mean(hits).item(), distributed.sum(torch.ones(70_000).half()).item()


def test_a_mean_weighs_rows_and_not_ranks(ranks):
    assert ranks(3, accuracy) == [(0.5, 210_000)] * 3


def mask():
    distributed.parallel(nn.Linear(1, 1))
    return nn.functional.dropout(torch.ones(64)).tolist()


def test_dropout_differs_between_ranks_and_follows_the_seed(ranks):
    first, second = ranks(2, mask)
    assert first != second and ranks(2, mask) == [first, second]


def compiled():
    g = small_graph()
    part, x = distributed.partition(g, owners("scattered")), noise(NODES, 3)
    conv = minidgl.nn.GATConv(3, 2, 1, allow_zero_in_degree=True).double()

    def model(graph, x):
        graph.ndata["h"] = conv(graph, x).flatten(1) * graph.out_degrees()[:, None]
        graph.update_all(lambda edges: {"m": edges.src["h"].sin()}, fn.sum("m", "h"))
        return graph.ndata["h"]

    found = torch.compile(model, backend="aot_eager")(part, x[part.ndata[NID]])
    torch.testing.assert_close(found, model(g, x)[part.ndata[NID]])


@pytest.mark.slow
def test_torch_compile(ranks):
    ranks(2, compiled)
