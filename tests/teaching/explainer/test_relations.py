"""`explain` and `follow` on graphs with several relations."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import DGLError, explain, ops
from minidgl import nn as gnn
from minidgl.dataloading import NeighborSampler
from minidgl.teaching import Combination, follow

close = torch.testing.assert_close
COPY, SUM = fn.copy_u("h", "m"), fn.sum("m", "s")
FOLLOWS, LIKES, LIKED = (
    ("user", "follows", "user"),
    ("user", "likes", "film"),
    ("film", "by", "user"),
)


@pytest.fixture
def g():
    g = minidgl.heterograph(
        {FOLLOWS: ([0, 1], [2, 2]), LIKES: ([2, 2, 0], [0, 1, 1]), LIKED: ([0, 1, 1], [2, 2, 0])}
    )
    g.nodes["user"].data["h"] = torch.tensor([[1.0], [2], [4]])
    g.nodes["film"].data["h"] = torch.tensor([[10.0], [20]])
    return g


def lines(report):
    return [" ".join(line.split()) for line in str(report).splitlines()]


def into(report, ntype):
    (step,) = [x for x in report.steps if x.ntype == ntype and isinstance(x, Combination)]
    return step


def test_multi_update_all_shows_each_mailbox_and_the_cross_reducer(g):
    def halve(nodes):
        return {"s": nodes.data["s"] / 2}

    functions = {"follows": (COPY, SUM), "by": (COPY, fn.mean("m", "s")), "likes": (COPY, SUM)}
    report = explain(g, functions, "sum", halve, node=("user", 2), names={"film": ["Up", "Jaws"]})
    step = into(report, "user")
    assert step.relations[FOLLOWS].mailbox(2).values["m"].tolist() == [[1], [2]]
    assert step.relations[LIKED].mailbox(2).values["m"].tolist() == [[10], [20]]
    assert step.each(2) == {FOLLOWS: {"s": 3}, LIKED: {"s": 15}} and step.stored(2) == {"s": 9}
    for line in (
        "#1 Jaws -> user 2 [20]",
        "by 2 [15]",
        "follows 2 [3]",
        "combined [18]",
        "new s: [9]",
    ):
        assert line in lines(report)
    assert "s" not in g.nodes["user"].data and report.html()
    explain(g.multi_update_all, functions, cross_reducer="sum", apply_node_func=halve)
    close(report.result, {ntype: {"s": x} for ntype, x in g.ndata["s"].items()})


@pytest.mark.parametrize(("reduce", "idle", "wanted"), [(fn.max, {}, -20), (fn.sum, {"s": 0}, 0)])
def test_a_relation_without_messages_is_shown_as_it_counts(g, reduce, idle, wanted):
    g.nodes["film"].data["h"] *= -1
    step = into(explain(g, dict.fromkeys(g.etypes, (COPY, reduce("m", "s"))), "max"), "user")
    assert step.each(0) == {LIKED: {"s": -20}, FOLLOWS: idle} and step.stored(0) == {"s": wanted}


def doubled(edges):
    return {"m": F.dropout(edges.src["h"], 0.1) * (2 if edges.canonical_etype == LIKED else 1)}


def largest(nodes):
    return {"s": nodes.mailbox["m"].max(1).values * (nodes.ntype == "user")}


@pytest.mark.parametrize("message", [COPY, fn.u_mul_v("h", "h", "m"), doubled])
@pytest.mark.parametrize("reduce", [fn.mean("m", "h"), largest])
def test_update_all_has_one_mailbox_and_gives_each_relation_its_gradient(g, message, reduce):
    h = {ntype: x.requires_grad_() for ntype, x in g.ndata["h"].items()}
    report = explain(g, message, reduce, node=2)
    step, (out,) = into(report, "user"), report.result["user"].values()
    mail = torch.cat([part.mailbox(2).values["m"] for part in step.parts])
    assert len(mail) == 4 and "cannot be shown" not in str(report) + report.html()
    close(
        [*step.stored(2).values(), out[2]],
        [mail.max(0)[0] if reduce is largest else mail.mean(0)] * 2,
    )
    assert any(line.startswith("follows #1 user 1 -> user 2") for line in lines(report))
    assert any(line.startswith("by #1 film 1 -> user 2") for line in lines(report))
    out.square().sum().backward()
    for film in 0, 1:
        close(step.relations[LIKED].backward(film).values["src h"].sum(0), h["film"].grad[film])


class Net(nn.Module):
    def __init__(self, how="sum"):
        super().__init__()
        mods = {"follows": gnn.GraphConv(1, 2), "by": gnn.SAGEConv(1, 2, "mean")}
        self.conv = gnn.HeteroGraphConv(mods | {"likes": gnn.GATConv(1, 2, 1)}, how)

    def forward(self, g, h):
        return self.conv(g, h)


@pytest.mark.parametrize("how", ["sum", "max", "stack", lambda found, _: sum(found)])
def test_a_layer_shows_each_relations_output(g, how):
    model, h = Net(how), g.ndata["h"]
    report = explain(model, g, h)
    step, wanted = into(report, "user"), model(g, h)
    assert len(report.steps) == 4  # GATConv's scores and their softmax stay steps of their own
    assert step.layer == "conv (HeteroGraphConv)" and step.node == 2
    close(report.result, wanted)
    close(step.stored(2)["out"], wanted["user"][2])
    close(step.each(2)[LIKED]["out"], model.conv.mods["by"](g["by"], (h["film"], h["user"]))[2])
    assert step.relations[LIKED].mailbox(2).src.tolist() == [0, 1]
    assert "Combine:" in str(report) and "cannot be shown" not in str(report) + report.html()


def test_blocks_one_relation_and_a_softmax_over_all(g):
    inputs, _, [block] = NeighborSampler([-1]).sample_blocks(g, {"user": torch.tensor([2])})
    report = explain(Net(), block, {t: x[inputs[t]] for t, x in g.ndata["h"].items()}, names=inputs)
    assert "Message (follows): Node 2 has 2 edges" in str(report) and report.html()
    assert "#0 film 0 -> user 2 [10] [10]" in lines(explain(g, COPY, SUM, etype="by", node=2))
    scores = {FOLLOWS: torch.zeros(2), LIKED: torch.zeros(3)}
    assert "end to end" in str(explain(ops.edge_softmax, g, scores))


def test_a_large_graph_keeps_the_same_nodes_in_every_relation():
    edges = {("a", name, "b"): torch.randint(3000, (2, 15_000)).unbind() for name in "rst"}
    g = minidgl.heterograph(edges | {("a", "none", "b"): ([], [])})
    g.nodes["a"].data["h"] = torch.ones(g.num_nodes("a"))
    for report in explain(g, COPY, SUM), explain(g, dict.fromkeys(g.etypes, (COPY, SUM)), "sum"):
        (step,) = report.steps
        assert step.stored(step.node)["s"] == sum(g.in_degrees(step.node, e) for e in g.etypes)
        assert not all(map(step.has, range(20))) and len(report.html()) < 300_000


def test_typed_layers_on_one_graph(g):
    flat = minidgl.to_homogeneous(g, ndata=["h"])
    kinds, x = flat.edata[minidgl.ETYPE], flat.ndata["h"]
    mine, weight, w = flat.edges()[1] == 4, torch.randn(3, 1, 2), torch.rand(8, 1)
    wanted = (w * x[flat.edges()[0]] * weight[kinds, 0])[mine]
    for given in kinds, ops.typed_pairs(flat, kinds, 3):
        (step,) = explain(ops.typed_spmm, flat, x, weight, given, w).steps
        assert step.inputs(4).values["edge kind"].tolist() == kinds[mine].tolist()
        close(step.mailbox(4).values["m"], wanted)
    assert explain(gnn.RelGraphConv(1, 2, 3), flat, x, kinds, w).steps[-1].has(4)


def test_follow_goes_through_each_relation(g):
    model, h = Net(), {ntype: x.requires_grad_() for ntype, x in g.ndata["h"].items()}
    trail = follow(model, g, h, node=("user", 2), column=0)
    model(g, h)["user"][2, 0].backward()
    close({x.ntype: x.gradient for x in trail.layers[:2]}, {t: x.grad for t, x in h.items()})
    titles = {trail.layers[sender.layer].title for sender in trail.layers[-1].senders[2]}
    assert titles == {"conv.mods.by (SAGEConv)", "conv.mods.follows (GraphConv)"}
    with pytest.raises(DGLError, match="one of these"):
        follow(model, g, h, node=0)


def test_bad_arguments_name_the_types(g):
    for options in {"node": ("cat", 0)}, {"names": "abc"}, {"names": {"cat": "abc"}}:
        with pytest.raises(DGLError, match=r"'film'.*'user'"):
            explain(g, COPY, SUM, **options)
    with pytest.raises(DGLError, match="from 0 to 1"):
        explain(g, COPY, SUM, node=("film", 2))


def test_backward_says_which_relation_has_no_edge(g):
    report = explain(g, COPY, SUM, node=("user", 2))
    text = " ".join(str(report.step(report.steps.index(into(report, "user")))).split())
    assert "No edge of 'follows' leaves node user 2" in text and "send along 'likes'" in text


def test_combine_repeats_the_reduced_values_where_a_layer_does_more_after_them(g):
    conv = gnn.HeteroGraphConv({r: gnn.GINConv(lambda h: 10 * h, "sum") for r in g.etypes})
    assert "follows 2 [3] [70]" in lines(explain(conv, g, g.ndata["h"], node=2))
    assert "follows 2 [3]" in lines(explain(g, {"follows": (COPY, SUM)}, "sum", node=2))


class OnACopy(nn.Module):
    def forward(self, g, pair):
        return ops.copy_u_sum(g.local_var(), pair[0])


def test_a_failing_relation_shows_its_messages_after_those_that_finished(g):
    with pytest.raises(ZeroDivisionError) as caught:
        explain(g, {"follows": (COPY, SUM), "by": (COPY, lambda nodes: 1 / 0)}, "sum", node=2)
    note = " ".join(caught.value.__notes__[-1].split())
    assert "saw 1 step finish" in note and "#1 film 1 -> user 2 [20] [20]" in note


def test_a_relation_and_a_type_look_the_same_in_every_explanation(g):
    reports = [
        explain(g, COPY, SUM),
        explain(g, {"follows": (COPY, SUM), "by": (COPY, SUM)}, "sum"),
        explain(g, {"by": (COPY, SUM), "follows": (COPY, SUM)}, "sum"),
        explain(g["likes"], COPY, SUM),
        explain(gnn.HeteroGraphConv(dict.fromkeys(g.etypes, OnACopy())), g, g.ndata["h"]),
    ]
    steps = [step for report in reports for step in report._data()["steps"]]
    tints = {pair for step in steps for pair in zip(step["relations"], step["tints"])}
    assert len(tints) == len({tint for _, tint in tints}) == 3
    looks = {(ntype, *look) for step in steps for ntype, look in step["types"].items()}
    assert [len(set(column)) for column in zip(*looks)] == [2, 2, 2] and len(looks) == 2
