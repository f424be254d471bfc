"""Reducers that pick messages, and RNNs over a mailbox, against degree buckets."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradgradcheck

import minidgl
import minidgl.function as fn
from minidgl import record
from tests.compiler.test_dense import LEARNT, NET
from tests.compiler.test_same_result import graph, message_of, reducer_of, same, send


def best_row(m, score):
    return m.gather(1, score.argmax(1)[:, None, None].expand(-1, 1, m.shape[2])).squeeze(1)


def top_weighted(m, _):
    scores, index = m[..., 0].topk(min(m.shape[1], 3), dim=1)
    rows = m.gather(1, index.unsqueeze(-1).expand(-1, -1, 6))
    return (scores.softmax(1).unsqueeze(-1) * rows).sum(1)


def top_in_heads(m, _):
    top = m.topk(min(m.shape[1], 3), dim=1).values
    return top.view(top.shape[0], top.shape[1], 2, 3).sum(1)


def best_rows(m, _):
    index = m.sum(2).topk(min(m.shape[1], 2), dim=1).indices
    return m.gather(1, index[..., None].expand(*index.shape, 6)).sum(1)


SELECTIONS = [
    lambda m, _: m.topk(min(3, m.shape[1]), dim=1).values.mean(1),
    lambda m, _: torch.topk(m, k=min(m.size(1), 2), dim=-2, largest=False)[0].tanh().sum(1),
    lambda m, _: m.topk(min(3, m.shape[1]), 1)[0][:, -1],
    lambda m, _: (top := m.topk(min(3, m.shape[1]), 1)[0]).sum(1) / top.shape[1],
    lambda m, _: m.topk(1, 1).values.flatten(1),
    lambda m, _: m.topk(max(1, m.shape[1] // 2), 1).values.logsumexp(1),
    lambda m, _: m.median(1).values,
    lambda m, _: torch.median(m, 1, True)[0][:, 0],
    lambda m, _: m.kthvalue(m.shape[1] // 2 + 1, 1).values,
    lambda m, _: m.kthvalue(1, dim=1, keepdim=True)[0].squeeze(1),
    lambda m, _: m.sort(1).values[:, :2].amax(1),
    lambda m, _: m.sort(dim=1, descending=True)[0][:, -3:].sum(1),
    lambda m, _: (s := m.sort(1)[0])[:, (m.shape[1] - 1) // 2] + s[:, m.shape[1] // 2],
    lambda m, _: m[:, 0],
    lambda m, _: m[:, -1, 2:5],
    lambda m, _: m.select(1, m.shape[1] - 1) - m[:, 0, :],
    lambda m, _: m[:, -2:].mean(1),
    lambda m, _: best_row(m, m.sum(-1)),
    lambda m, n: best_row(m, (m * n.data["h"][:, None]).sum(-1)),
    lambda m, _: m[torch.arange(m.shape[0]), m[..., 1].argmin(1)],
    lambda m, _: m[torch.arange(m.size(0))[:, None], m[..., 0].argsort(1)[:, :1]].flatten(1),
    lambda m, _: m.take_along_dim(m.abs().argmax(1, keepdim=True), 1)[:, 0],
    lambda m, _: m.gather(1, m.argsort(1, descending=True)[:, :2]).mean(1),
    lambda m, _: m[torch.arange(len(m)), m[..., 0].argmax(1)],
    lambda m, n: m[range(len(n)), m[..., 0].argmax(1)],
    lambda m, _: m.topk(max(1, int(m.shape[1] * 0.5)), 1)[0].mean(1),
    lambda m, _: m.topk(min(3, m.shape[1]), 1, sorted=False)[0].mean(1),
    lambda m, _: m.topk(min(4, m.shape[1]), 1)[0][:, -2:].sum(1),
    lambda m, _: m.transpose(1, 2).median(axis=-1, keepdims=True)[0],
    lambda m, _: m.take_along_dim(m[..., :1].argsort(1), 1)[:, :2].mean(1),
    lambda m, n: ((top := m[:, -3:]).bmm(n.data["h"][..., None]).softmax(1) * top).sum(1),
    top_weighted,
    top_in_heads,
    best_rows,
]
MESSAGES = [lambda u, v, w: w, lambda u, v, w: u * w - v, lambda u, v, w: NET.linear(u + w).tanh()]


@pytest.mark.parametrize("reduce", SELECTIONS)
def test_selections_fuse(reduce, backend):
    for function in MESSAGES:
        call = same(message_of(function), reducer_of(reduce), also=LEARNT)
        assert call.buckets == 0 and call.schedules[0].verdict == "checked"


@pytest.mark.parametrize("reduce", SELECTIONS[:17])
@pytest.mark.parametrize("function", [lambda u, v, w: u, lambda u, v, w: u * w[:, :1]])
def test_no_wide_tensor_is_stored(function, reduce):
    g = minidgl.rand_graph(60, 400)
    g.ndata["h"], g.edata["w"] = (torch.randn(n, 6).double().requires_grad_() for n in (60, 400))
    call = same(message_of(function), reducer_of(reduce), g)
    assert (call.route, call.edge_bytes) == ("fused", 0)


def same_values(w, reduce):
    g, outs = graph(), []
    g.edata["w"] = w.double()
    for lowering in "off", "on":
        with minidgl.config.using(lowering=lowering):
            g.update_all(fn.copy_e("w", "m"), reducer_of(reduce))
        outs.append(g.ndata["out"])
    torch.testing.assert_close(*outs, equal_nan=True)
    assert not record.last().buckets


@pytest.mark.parametrize("reduce", SELECTIONS[:17])
def test_nan_and_infinity_are_as_in_torch(reduce, backend):
    w = torch.randn(24, 6)
    w[::3, 0], w[1::4, 1], w[::2, 2] = torch.nan, -torch.inf, torch.inf
    same_values(w, reduce)


@pytest.mark.parametrize(
    "reduce", [lambda m, _: m.argmax(1), lambda m, _: m.argmin(1), lambda m, _: m.min(1).indices]
)
def test_the_first_edge_wins_a_tie_and_nan_wins(reduce, backend):
    w = torch.randint(3, (24, 6)).float()
    same_values(w.masked_fill(torch.rand(24, 6) < 0.2, torch.nan), reduce)


def test_a_top_k_is_traced_twice_whatever_the_degrees():
    g, calls = minidgl.rand_graph(300, 3000), []
    g.ndata["h"] = torch.randn(300, 4)
    g.update_all(
        send, reducer_of(lambda m, _: calls.append(0) or m.topk(min(8, m.shape[1]), 1)[0].sum(1))
    )
    assert (len(calls), record.last().route) == (2, "fused")


@pytest.mark.parametrize(
    ("reduce", "error"),
    [(lambda m, _: m.topk(3, 1)[0].sum(1), RuntimeError), (lambda m, _: m[:, 2], IndexError)],
)
def test_a_mailbox_that_is_too_short_raises(reduce, error):
    g = minidgl.graph(([0, 0, 1, 2], [1, 2, 2, 2]))
    g.ndata["h"] = torch.randn(3, 2)
    with pytest.raises(error, match="out of"):
        g.update_all(send, reducer_of(reduce))


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: m.sort(1).values.cumsum(1).sum(1),
        lambda m, _: F.pad(top := m.topk(min(3, m.shape[1]), 1)[0], (0, 0, 0, 3 - top.shape[1])),
        lambda m, _: m.topk(min(3, m.shape[1]), 1)[0].prod(1),
        lambda m, _: ((top := m.topk(min(3, m.shape[1]), 1)[0]) + top.new_ones(top.shape)).sum(1),
        lambda m, _: m[:, 1:].sum(1),
        lambda m, _: m[:, ::2].sum(1),
        lambda m, _: m.sum(1) * torch.arange(m.shape[0])[:, None],
        lambda m, _: m.gather(1, (m.argmax(1, keepdim=True) + 1) % m.shape[1]).sum(1),
        lambda m, _: m.topk(2, 1)[0].mean(1) if m.shape[1] > 2 else m.mean(1),
    ],
)
def test_other_uses_of_the_order_keep_their_buckets(reduce):
    assert same(message_of(lambda u, v, w: w), reducer_of(reduce)).buckets > 1


def test_second_derivatives():
    g = graph()

    def f(h, w):
        g.ndata["h"], g.edata["w"] = h, w
        reduce = reducer_of(lambda m, n: SELECTIONS[0](m, n) * m.median(1)[0] + top_weighted(m, n))
        g.update_all(message_of(lambda u, v, w: (u * w).sin()), reduce)
        assert not record.last().buckets
        return g.ndata.pop("out")

    assert gradgradcheck(f, (g.ndata["h"], g.edata["w"]), fast_mode=True)


def zeros(m, module):
    state = m.new_zeros((1, m.shape[0], 3))
    return (state, state) if isinstance(module, nn.LSTM) else state


def hidden(state):
    return state[0] if isinstance(state, tuple) else state


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    ("options", "use"),
    [
        ({}, lambda rnn, m, n: hidden(rnn(m, zeros(m, rnn))[1]).squeeze(0)),
        ({}, lambda rnn, m, n: rnn(m)[0][:, -1]),
        ({"num_layers": 2}, lambda rnn, m, n: hidden(rnn(m)[1])[-1]),
        ({"bidirectional": True}, lambda rnn, m, n: torch.cat(hidden(rnn(m)[1]).unbind(), 1)),
        ({"bidirectional": True, "num_layers": 2}, lambda rnn, m, n: rnn(m)[0].mean(1)),
        ({"batch_first": False}, lambda rnn, m, n: hidden(rnn(m.transpose(0, 1))[1])[0]),
    ],
)
def test_an_rnn_runs_once_for_the_graph(kind, options, use):
    rnn = kind(6, 3, **{"batch_first": True} | options).double()
    call = same(send, reducer_of(lambda m, n: use(rnn, m, n)), also=list(rnn.parameters()))
    assert call.route == "fused"


def test_an_rnn_may_start_from_the_nodes_state_but_not_drop_out():
    gru = nn.GRU(6, 6, batch_first=True).double()
    assert not same(send, reducer_of(lambda m, n: gru(m, n.data["h"][None])[1][0])).buckets
    learnt = reducer_of(lambda m, _: gru(m, gru.bias_hh_l0[:6].expand(1, m.size(0), 6))[1][0])
    assert not same(send, learnt, also=[gru.bias_hh_l0]).buckets
    gru = nn.GRU(6, 3, 2, batch_first=True, dropout=0.5).double()
    assert same(send, reducer_of(lambda m, _: gru(m)[1][-1])).buckets
    assert not same(send, reducer_of(lambda m, _: gru.eval()(m)[1][-1])).buckets


def test_sageconvs_lstm_needs_no_buckets():
    g = graph(torch.float32)
    minidgl.nn.SAGEConv(6, 4, "lstm")(g, g.ndata["h"])
    assert record.last().route == "fused"


def test_a_built_in_message_is_picked_from_the_nodes():
    call = same(fn.copy_u("h", "m"), reducer_of(SELECTIONS[0]))
    assert call.kernels == ["rank(u0)", "pick(u0)"] and not call.edge_shapes
