"""Recurrence over mailboxes, against torch's module on one node at a time."""

from functools import partial

import pytest
import torch
from torch import nn

from minidgl.core.topology import Topology
from minidgl.ops.recurrence import recur

MODULES = {
    "rnn_tanh": nn.RNN,
    "rnn_relu": partial(nn.RNN, nonlinearity="relu"),
    "gru": nn.GRU,
    "lstm": nn.LSTM,
}


def skewed(*degrees):
    dst = torch.repeat_interleave(torch.tensor(degrees))
    dst = dst[torch.randperm(len(dst))]
    return Topology(torch.randint(4, dst.shape), dst, 4, len(degrees))


def run(kind, module, t, x, place, state):
    options = module.bias, module.num_layers, module.bidirectional
    return recur(kind, t, x, place, state, list(module.parameters()), *options, outputs=True)


def compare(kind, module, place, given, dtype=torch.float64):
    t, module = skewed(2, 0, 7, 1, 2, 4), module.to(dtype)
    x = torch.randn(t.count(place), 3, dtype=dtype, requires_grad=True)
    depth = module.num_layers * (1 + module.bidirectional)
    sizes = [module.proj_size or 5, 5] if kind == "lstm" else [5]
    state = [torch.randn(depth, 6, n, dtype=dtype, requires_grad=True) for n in sizes]
    first = [s * given for s in state]
    found = run(kind, module, t, x, place, first if given else None)

    expected = [torch.zeros_like(found[0]), *[s.clone() for s in first]]
    for node in t.dst.unique():
        mailbox, own = (x[t.src] if place == "u" else x)[t.dst == node], [s[:, node] for s in first]
        out, last = module(mailbox, tuple(own) if kind == "lstm" else own[0])
        expected[0][t.dst == node] = out
        for whole, part in zip(expected[1:], last if kind == "lstm" else [last]):
            whole[:, node] = part
    torch.testing.assert_close(list(found), expected)
    leaves, grads = [x, *module.parameters(), *state * given], [torch.randn_like(y) for y in found]
    ours = torch.autograd.grad(found, leaves, grads, retain_graph=True)
    torch.testing.assert_close(ours, torch.autograd.grad(expected, leaves, grads))


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize(("layers", "both"), [(1, False), (2, False), (1, True), (2, True)])
@pytest.mark.parametrize(("place", "given"), [("u", False), ("e", True)])
def test_results_and_gradients_are_the_modules(kind, layers, both, place, given):
    compare(kind, MODULES[kind](3, 5, layers, bias=given, bidirectional=both), place, given)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("projection", [0, 2])
def test_an_lstm_in_single_precision(projection):
    compare("lstm", nn.LSTM(3, 5, 2, proj_size=projection), "u", False, torch.float32)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_second_derivatives(kind):
    module, t = MODULES[kind](2, 2).double(), skewed(2, 0, 3)
    x = torch.randn(4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: run(kind, module, t, x, "u", None), x)
    assert torch.autograd.gradgradcheck(lambda x: run(kind, module, t, x, "u", None), x)


def test_a_graph_without_edges():
    out, last = run("gru", nn.GRU(3, 5), skewed(0, 0), torch.ones(4, 3), "u", None)
    assert out.shape == (0, 5)
    assert torch.equal(last, torch.zeros(1, 2, 5))
