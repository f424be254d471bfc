"""Marks for many answers to a few tasks: right in any style, near misses, and no answer at all."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minidgl.function as fn
from minidgl import DGLError, check_layer, ops
from minidgl import nn as gnn
from tests.teaching.checker.test_checker import Layer, column, dense, gcn, passed, reducing, summed

TEN = "runs repeatable tidy renumbering edge_order neighbours locality finite gradients reference"


def mean(g, x):
    return summed(g, x) / column(g.in_degrees())


def looped(layer):
    return lambda g, x: layer(g.add_self_loop(), x)


def scaled(g, x, src, dst):
    return passed(g, x * src[:, None]) * dst[:, None]


def with_a_loop(g, x):
    out, src, dst = torch.zeros_like(x), g.out_degrees().tolist(), g.in_degrees().tolist()
    for u, v in zip(*(ends.tolist() for ends in g.edges())):
        out[v] += x[u] / (src[u] * dst[v]) ** 0.5
    return out


def with_torch_sparse(g, x):
    src, dst = g.edges()
    w = (g.out_degrees()[src] * g.in_degrees()[dst]).rsqrt()
    return torch.sparse_coo_tensor(torch.stack([dst, src]), w, (len(x), len(x))) @ x


def with_edge_weights(g, x):
    g = g.local_var()
    g.ndata.update(h=x, u=column(g.out_degrees()) ** -0.5, v=column(g.in_degrees()) ** -0.5)
    g.apply_edges(fn.u_mul_v("u", "v", "w"))
    g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "h"))
    return g.ndata["h"]


@pytest.mark.parametrize(
    "answer",
    [with_a_loop, with_torch_sparse, with_edge_weights, lambda g, x: gcn(g, x).double()],
)
def test_a_right_answer_gets_1_in_any_style(answer):
    report = check_layer(looped(answer), 3, looped(gcn), forbid=gnn)
    assert report.mark == 1 and report.passed == TEN.split(), report


@pytest.mark.parametrize(
    "make",
    [
        lambda: Layer(lambda s, g, x: s.fc(torch.cat([x, mean(g, x)], 1)), fc=nn.Linear(6, 2)),
        lambda: Layer(lambda s, g, x: s.fc(x) + s.other(mean(g, x)), other=nn.Linear(3, 2)),
        lambda: Layer(
            lambda s, g, x: s.fc(x) + mean(g, x @ s.w), w=nn.Parameter(torch.randn(3, 2))
        ),
    ],
    ids=["one matrix on a concatenation", "two biases", "a bare parameter"],
)
def test_the_weights_may_be_laid_out_in_any_way(make):
    report = check_layer(make(), 3, gnn.SAGEConv(3, 2, "mean"))
    assert report.mark == 1, report


IGNORING = {
    "zeros": lambda g, x: torch.zeros(len(x), 3),
    "the input": lambda g, x: x,
    "noise": lambda g, x: torch.randn_like(x),
    "dropout": lambda g, x: F.dropout(x),
    "not a number": lambda g, x: x * torch.nan,
    "the mean of all": lambda g, x: x + x.mean(0) * g.num_edges(),
    "the row above": lambda g, x: x.roll(1, 0),
    "degrees alone": lambda g, x: x * column(g.in_degrees()),
    "messages times 0": lambda g, x: x + 0 * passed(g, x),
    "a linear layer": Layer(lambda s, g, x: s.fc(x)),
}


@pytest.mark.parametrize("name", IGNORING)
def test_a_layer_that_ignores_the_graph_gets_a_tenth(name):
    for options in (
        {"reference": gnn.GraphConv(3, 3)},
        {"hops": None, "skip": ["neighbours", "renumbering", "gradients"]},
    ):
        assert check_layer(IGNORING[name], 3, **options).mark == 0.1


def early_degrees(g, x):
    src, dst = (column(d)[:, 0].rsqrt() for d in (g.out_degrees(), g.in_degrees()))
    return scaled(g.add_self_loop(), x, src, dst)


def powers(src, dst):
    return looped(
        lambda g, x: scaled(g, x, g.out_degrees().float() ** src, g.in_degrees().float() ** dst)
    )


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (powers(-1, -1), "a square root is missing"),
        (powers(-0.5, -1), "a square root is missing"),
        (looped(lambda g, x: dense(g).T / dense(g).sum(0).outer(dense(g).sum(1)) @ x), "root is"),
        (powers(0, -1), "one end's degree"),
        (powers(0, 0), "scale by degree.pow(-0.5)"),
        (powers(0.5, 0.5), "scale by degree.pow(-0.5)"),
        (early_degrees, "before the self-loops"),
        (gcn, "No self-loops"),
        (lambda g, x: looped(gcn)(g.remove_self_loop(), x), "own self-loops"),
    ],
)
def test_a_near_miss_is_named_and_gets_most_of_the_mark(answer, cause):
    report = check_layer(answer, 3, looped(gcn))
    assert report.mark == 0.7 and cause in report.failures["reference"].cause, report
    assert sorted([*report.passed, *report.failures]) == sorted(TEN.split())


def squared_length(g, x):
    return ops.u_sub_v(g, x, x).square().sum(1)


def test_terms_that_cancel_on_a_self_loop_cost_no_mark():
    def expanded(g, x):
        squares = (x * x).sum(1)
        return ops.u_add_v(g, squares, squares) - 2 * ops.u_dot_v(g, x, x).squeeze(1)

    report = check_layer(expanded, 3, squared_length)
    assert report.mark == 1, report


def test_a_stray_axis_is_a_near_miss():
    report = check_layer(lambda g, x: squared_length(g, x).unsqueeze(1), 3, squared_length)
    assert report.mark == 0.7 and "keepdim" in report.failures["reference"].cause


def test_forgetting_nodes_without_edges_is_named():
    def rise(g, x):
        return ops.copy_e_max(g, ops.u_sub_v(g, x, x))

    report = check_layer(lambda g, x: ops.copy_u_max(g, x) - x, 3, rise)
    assert report.mark == 0.7 and "without edges" in report.failures["reference"].cause


def test_slips_in_the_degrees_are_named_behind_weights_an_activation_and_two_hops():
    def twice(step):
        return lambda g, x: step(g, step(g, x))

    unrooted = Layer(
        lambda s, g, x: s.fc(summed(g, x / column(g.out_degrees())) / column(g.in_degrees())).relu()
    )
    report = check_layer(unrooted, 3, gnn.GraphConv(3, 2, activation=torch.relu))
    assert "square root is missing" in report.failures["reference"].cause
    report = check_layer(twice(early_degrees), 3, twice(looped(gcn)), hops=2)
    assert "before the self-loops" in report.failures["reference"].cause
    assert "root" not in check_layer(mean, 3, summed).failures["reference"].cause


@pytest.mark.parametrize(
    ("answer", "mark"),
    [
        (lambda g, x: summed(g, x) / g.in_degrees()[:, None], 0.9),
        (lambda g, x: mean(g, x).squeeze(), 0.9),
        (passed, 0.7),
        (lambda g, x: mean(g.reverse(), x), 0.6),
        (lambda g, x: passed(g, x.square()).tanh(), 0.4),
        (lambda g, x: F.dropout(mean(g, x)), 0.4),
        (lambda g, x: summed(g, x) / 0, 0.3),
        (lambda g, x: None, 0),
    ],
    ids=[
        "degree of 0",
        "one node",
        "a sum",
        "backwards",
        "another layer",
        "random",
        "infinite",
        "nothing",
    ],
)
def test_marks_fall_with_the_distance_from_a_mean(answer, mark):
    report = check_layer(answer, 3, mean)
    assert report.mark == mark, report


def test_a_forgotten_bias_is_a_near_miss():
    layer = Layer(lambda s, g, x: s.fc(gcn(g, x)), fc=nn.Linear(3, 2, bias=False))
    report = check_layer(layer, 3, gnn.GraphConv(3, 2))
    assert report.mark == 0.7 and "bias" in report.failures["reference"].cause, report


class Heir(gnn.GraphConv):
    def forward(self, g, x):
        return super().forward(g, x)


@pytest.mark.parametrize("forbid", [gnn.GraphConv, [gnn.SGConv, gnn.GraphConv], gnn])
def test_the_librarys_layer_can_be_forbidden_however_it_is_reached(forbid):
    conv, reference = gnn.GraphConv(3, 3), gnn.GraphConv(3, 3)
    for answer in conv, Heir(3, 3), lambda g, x: conv.forward(g, x):
        report = check_layer(answer, 3, reference, forbid=forbid)
        assert report.mark == 0 and list(report.failures) == ["runs"]
        assert "GraphConv.forward, which is forbidden" in report.failures["runs"].seen
    assert check_layer(
        Layer(lambda s, g, x: s.fc(gcn(g, x))), 3, gnn.GraphConv(3, 2), forbid=forbid
    )


def test_bad_options():
    for options in {"forbid": "GraphConv"}, {"forbid": 3}, {"per": "nodes"}:
        with pytest.raises(DGLError, match=next(iter(options))):
            check_layer(mean, 3, **options)


@pytest.mark.parametrize(
    "reduce", [lambda m: m[:, m.shape[1] // 10 :].mean(1), lambda m: m[:, :100].sum(1)]
)
def test_hubs_are_tried(reduce):
    assert "edge_order" in check_layer(reducing(reduce), 3).failures


def pooled(function):
    return lambda g, x: torch.stack([*map(function, x.split(g.batch_num_nodes().tolist()))])


@pytest.mark.parametrize(
    ("answer", "mark", "failed"),
    [
        (pooled(lambda x: x.mean(0)), 1, []),
        (lambda g, x: pooled(lambda x: x.sum(0))(g, x.softmax(0)), 0.3, ["locality", "reference"]),
        (pooled(lambda x: x[0]), None, ["renumbering", "reference"]),
        (lambda g, x: x.mean(0).expand(g.batch_size, 3), 0.1, None),
        (lambda g, x: x[: g.batch_size], 0.1, None),
    ],
)
def test_readouts(answer, mark, failed):
    report = check_layer(answer, 3, gnn.AvgPooling())
    assert mark in (None, report.mark) and failed in (None, list(report.failures)), report


def test_a_readout_that_forgets_the_batch_is_told_so():
    failure = check_layer(lambda g, x: x.sum(0, keepdim=True), 3, per="graph").failures["runs"]
    assert "each graph of a batch" in failure.cause and failure.graph.batch_size == 2
    for readout in gnn.SumPooling(), gnn.MaxPooling(), gnn.GlobalAttentionPooling(nn.Linear(3, 1)):
        assert check_layer(readout, 3).mark == 1


def difference(g, x):
    return x[g.edges()[0]] - x[g.edges()[1]]


def test_layers_on_edges():
    assert check_layer(lambda g, x: ops.u_sub_v(g, x, x), 3, difference).mark == 1
    assert check_layer(lambda g, x: ops.edge_softmax(g, ops.u_dot_v(g, x, x)), 3).mark == 1
    assert check_layer(lambda g, x: torch.zeros(g.num_edges(), 3), 3, difference).mark == 0.1
    assert "locality" in check_layer(lambda g, x: difference(g, x).softmax(0), 3).failures
    assert "edge_order" in check_layer(lambda g, x: difference(g, x).flip(0), 3).failures
    assert "swapped" in str(check_layer(lambda g, x: -difference(g, x), 3, difference))
    assert check_layer(difference, 3, per="node").mark == 0


def test_a_misplaced_bias_is_named_by_a_reference_that_reads_the_layer():
    class Early(nn.Linear):
        def forward(self, g, x):
            return summed(g, super().forward(x))

    layer = Early(3, 4)
    report = check_layer(layer, 3, lambda g, x: F.linear(summed(g, x), layer.weight, layer.bias))
    assert "bias is in the wrong place" in report.failures["reference"].cause
    assert layer.bias.all()


def test_being_right_on_single_messages_is_no_near_miss():
    assert "Wrong reducer" in check_layer(ops.copy_u_max, 3, mean).failures["reference"].cause
    report = check_layer(lambda g, x: summed(g, x) * (g.in_degrees() == 1)[:, None], 3, mean)
    assert report.mark == 0.4


def test_a_layer_that_exits_gets_nothing():
    assert check_layer(lambda g, x: sys.exit(), 3, mean).mark == 0
