import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from benchmarks.zoo import ZOO
from minidgl import DGLError, explain, ops, record
from minidgl import nn as gnn
from minidgl.teaching import placement

close = torch.testing.assert_close
SRC, DST = [0, 1, 3, 2, 2, 4, 1], [2, 2, 2, 3, 4, 0, 2]  # 1 → 2 twice, and nothing into 1
COPY, SUM = fn.copy_u("h", "m"), fn.sum("m", "s")


@pytest.fixture
def g():
    g = minidgl.graph((SRC, DST))
    g.ndata["h"] = torch.tensor([[1.0, 0], [2, 4], [0, 1], [3, 3], [5, 1]])
    g.edata["w"] = torch.tensor([[0.5], [1], [2], [1], [1], [3], [0.25]])
    return g


def weigh(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def add_up(nodes):
    return {"s": nodes.mailbox["m"].sum(1)}


def add_own(nodes):
    return {"h": nodes.data["h"] + nodes.data["s"]}


@pytest.mark.parametrize("message", [weigh, fn.u_mul_e("h", "w", "m")])
@pytest.mark.parametrize("reduce", [add_up, SUM])
def test_every_number_of_a_node(g, message, reduce):
    (step,) = explain(g, message, reduce, add_own).steps
    mail = step.mailbox(2)
    assert (mail.eids.tolist(), mail.src.tolist()) == ([0, 1, 2, 6], [0, 1, 3, 1])
    assert mail.values["m"].tolist() == [[0.5, 0], [2, 4], [6, 6], [0.5, 1]]
    assert step.inputs(2).values["edge w"].tolist() == [[0.5], [1], [2], [0.25]]
    assert step.reduced(2)["s"].tolist() == [9, 11]
    assert step.own(2)["h"].tolist() == [0, 1]
    assert step.stored(2)["h"].tolist() == [9, 12]
    assert len(step.mailbox(1).eids) == 0 and step.stored(1)["h"].tolist() == [2, 4]


def test_the_text(g):
    text = str(explain(g, fn.u_mul_e("h", "w", "m"), SUM, node=2, names="abcde"))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for line in "#2 d -> c [3, 3] [2] [6, 6]", "reduced s [9, 11]", "Route: fused":
        assert line in lines
    assert "#3 d -> c [1, 1] [1, 1] [1]" in lines and "sum at c [2, 2]" in lines  # c → d, reversed
    assert "mailbox is empty" in str(explain(g, COPY, SUM).at(1))


def test_wide_rows_fit_a_terminal(g):
    text = str(explain(gnn.GATConv(2, 16, 4), g.add_self_loop(), g.ndata["h"]))
    assert "(4x16)" in text and max(map(len, text.splitlines())) <= 110


def test_one_update_all_stores_nothing_and_gives_its_fields(g):
    h, topology = g.ndata["h"], g.topology
    found = explain(g, weigh, add_up, update_fn=add_own).result
    assert list(g.ndata) == ["h"] and g.ndata["h"] is h and g.topology is topology
    g.update_all(weigh, add_up, add_own)
    assert torch.equal(found["h"], g.ndata["h"])


class Noisy(nn.Module):
    """Dropout and BatchNorm on the edges and in the reducer, and state of its own."""

    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.calls = nn.Linear(2, 6), nn.BatchNorm1d(6), 0

    def message(self, edges):
        self.calls += 1
        self.sent = F.dropout(self.norm(self.fc(edges.src["h"])), 0.5) * np.random.rand()
        print("sent")
        return {"m": self.sent}

    def reduce(self, nodes):
        return {"s": F.dropout(nodes.mailbox["m"], 0.2).sum(1)}

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = h
            g.update_all(self.message, self.reduce)
            return g.ndata["s"].relu_() + torch.rand(())


@pytest.mark.parametrize("limit", [100, 2], ids=["small", "large"])
def test_dropout_and_batch_norm_are_shown_as_they_ran_and_nothing_changes(
    g, limit, monkeypatch, capsys
):
    monkeypatch.setattr(placement, "MAX_EDGES", limit)
    plain = Noisy()
    watched, outcomes = copy.deepcopy(plain), []
    for model in plain, watched:
        torch.manual_seed(1)
        np.random.seed(1)
        report = explain(model, g, g.ndata["h"], node=2) if model is watched else None
        out = report.result if report else model(g, g.ndata["h"])
        (out.square().sum() + model.sent.sum()).backward()
        gradients = [p.grad for p in model.parameters()]
        outcomes.append([out, gradients, model.state_dict(), model.calls])
        outcomes[-1] += [torch.get_rng_state(), np.random.rand()]
    close(*outcomes, rtol=0, atol=0)
    close(report.steps[0].mailbox(2).values["m"], plain.sent[[0, 1, 2, 6]])
    assert capsys.readouterr().out == "sent\nsent\n"


def test_numbers_that_cannot_be_repeated_are_not_shown(g):
    dice = torch.Generator().manual_seed(0)
    report = explain(g, lambda edges: {"m": torch.rand(len(edges), generator=dice)}, SUM)
    assert "cannot be shown" in str(report) and "cannot be shown" in report.html()
    with pytest.raises(DGLError, match="generator of their own"):
        report.steps[0].mailbox(2)


def test_in_place_changes_reach_neither_the_graph_twice_nor_the_report(g):
    def run():
        g.update_all(COPY, SUM, lambda nodes: {"t": nodes.data["s"].mul_(2)})
        g.ndata["t"].zero_()
        g.ndata["h"].zero_()

    (step,) = explain(run).steps
    assert step.mailbox(3).values["m"].tolist() == [[0, 1]]
    assert (step.reduced(3)["s"].tolist(), step.stored(3)["t"].tolist()) == ([0, 1], [0, 2])
    explain(g, lambda edges: {"m": edges.data["w"].mul_(2)}, SUM)
    assert g.edata["w"][0] == 1


@pytest.mark.parametrize("reduce", [add_up, fn.mean("m", "s"), fn.max("m", "s")])
def test_backward_messages_add_up_to_the_real_gradient(g, reduce):
    h, w = g.ndata["h"].requires_grad_(), g.edata["w"].requires_grad_()
    fc = nn.Linear(2, 2)
    report = explain(g, lambda edges: {"m": fc(edges.src["h"]) * edges.data["w"]}, reduce)
    assert "taken as 1" in " ".join(str(report).split())
    report.result["s"].square().sum().backward()
    torch.optim.SGD(fc.parameters(), lr=1).step()
    for node in range(5):
        back = report.steps[0].backward(node)
        assert back.dst.tolist() == [v for u, v in zip(SRC, DST) if u == node]
        close(back.values["src h"].sum(0), h.grad[node])
        close(back.values["edge w"], w.grad[back.eids])
    assert "from your backward pass" in " ".join(str(report).split())


def test_a_model_shows_each_step_with_its_layer(g):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = gnn.SGConv(2, 3, k=2), gnn.GATConv(3, 2, 2)

        def forward(self, g, h, scale):
            return scale * self.second(g, self.first(g, h))

    model, g = Model(), g.add_self_loop()
    report = explain(model, g, g.ndata["h"], scale=2)
    assert [s.layer for s in report.steps] == ["first (SGConv)"] * 2 + ["second (GATConv)"] * 3
    assert report.steps[0].where.startswith("layers.py:") and report.steps[0].output is None
    close(report.steps[1].output, model.first(g, g.ndata["h"]))
    assert torch.equal(report.result, model(g, g.ndata["h"], 2))
    assert "Step 4 of 5: ops.edge_softmax" in str(report) and "Step" not in str(report.step(2))


def test_attention_shows_its_weights_after_dropout(g):
    left, right, value = torch.randn(5, 3, 1), torch.randn(5, 3, 1), torch.randn(5, 3, 2)
    w = g.edata["w"][:, 0]
    report = explain(ops.attention, g, left, right, value, dropout=0.5, edge_weight=w)
    weight = report.steps[0].mailbox(2).values["weight"]
    kept = (
        F.leaky_relu(left[[0, 1, 3, 1]] + right[2], 0.2).softmax(0)
        * 2
        * w[[0, 1, 2, 6], None, None]
    )
    assert (weight == 0).any() and (weight != 0).any()
    close(weight, kept * (weight != 0))
    close((weight * value[[0, 1, 3, 1]]).sum(0), report.result[2])


def test_ops_and_apply_edges(g):
    h = g.ndata["h"]

    def run():
        score = ops.u_dot_v(g, h, h)
        ops.edge_softmax(g, score[[6, 0, 3]], eids=[6, 0, 3])
        ops.u_mul_e_max(g, h, ops.edge_softmax(g, score, norm_by="src"))
        ops.copy_e_sum(g, score)
        g.apply_edges(lambda edges: {"d": edges.dst["h"] - edges.src["h"]}, [5, 2])

    dot, some, _, largest, summed, applied = (report := explain(run)).steps
    assert dot.mailbox(2).values["out"].flatten().tolist() == [0, 4, 3, 4]
    assert dot.call.edge_bytes == 7 * 4 and largest.call.kernels == ["u_mul_e_max"]
    assert some.mailbox(2).eids.tolist() == [6, 0]
    close(some.mailbox(2).values["out"][:, 0], torch.tensor([4.0, 0]).softmax(0))
    assert largest.stored(2)["out"].tolist() == [3, 3] and summed.stored(2)["out"] == 11
    assert applied.mailbox(2).eids.tolist() == [2]
    assert applied.mailbox(2).values["d"].tolist() == [[-3, -2]]
    assert "cannot be shown" not in str(report) + report.html()


def test_selections_keep_the_graphs_ids(g):
    report = explain(g.pull, [4, 2], weigh, add_up)
    (step,) = report.steps
    assert step.mailbox(4).eids.tolist() == [4] and step.stored(2)["s"].tolist() == [9, 11]
    assert "not among the destinations" in str(report.at(3))
    assert explain(g.push, [1], COPY, SUM).steps[0].stored(2)["s"].tolist() == [4, 8]
    assert explain(g.pull, [1], weigh, add_up).steps[0].stored(1) == {}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_integers_numpy_and_grad_modes(g, mode):
    def through_numpy(nodes):
        return {"s": torch.from_numpy(nodes.mailbox["m"].numpy().sum(1))}

    with mode():
        assert explain(g, COPY, through_numpy).steps[0].stored(2)["s"].tolist() == [8, 11]
        g.ndata["h"] = g.nodes()
        assert "No gradient comes back" in str(explain(g, COPY, SUM))


@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges(nodes):
    g = minidgl.graph(([], []), num_nodes=nodes)
    g.ndata["h"] = torch.ones(nodes, 2)
    report = explain(g, COPY, add_up)
    assert ("No edge leads" in str(report)) == bool(nodes) and report.html()


def test_a_large_graph_keeps_one_neighbourhood():
    g = minidgl.rand_graph(3000, 30_000)
    h = g.ndata["h"] = torch.randn(3000, 2)
    report = explain(g, COPY, SUM, node=7)
    (step,), (src, dst) = report.steps, g.edges()
    assert torch.equal(step.mailbox(7).values["m"], h[src[dst == 7]])
    assert step.backward(7).dst.tolist() == dst[src == 7].tolist()
    assert len(step.replay.eids) < 5000 and len(report.html()) < 200_000
    far = next(v for v in range(3000) if not step.has(v))
    assert f"again with node={far}" in " ".join(str(report.at(far)).split())


def test_an_error_is_the_calls_own_and_the_watching_ends(g):
    with pytest.raises(ZeroDivisionError):
        explain(g, lambda edges: 1 / 0, SUM)
    report = explain(g, COPY, SUM)
    assert record.last() is report.steps[0].call
    g.update_all(COPY, SUM)
    assert len(report.steps) == 1 and record._log.watcher is None
    assert not nn.modules.module._global_forward_hooks
    assert not nn.modules.module._global_forward_pre_hooks


def note_of(*args, **kwargs):
    """What `explain` adds to the error of a call, which must be torch's own."""
    with pytest.raises(RuntimeError, match="must match the size") as caught:
        explain(*args, **kwargs)
    assert type(caught.value) is RuntimeError and "explain" not in str(caught.value)
    return [" ".join(line.split()) for line in caught.value.__notes__[-1].splitlines()]


def misfit(batch):
    return {"x": torch.ones(2) + torch.ones(3)}


@pytest.mark.parametrize("lowering", ["on", "off"])
@pytest.mark.parametrize("message", [weigh, fn.u_mul_e("h", "w", "m")])
def test_a_function_that_raises_shows_how_far_the_call_got(g, message, lowering):
    with minidgl.config.using(lowering=lowering):
        first = note_of(g, misfit, SUM)
        second = note_of(g, message, misfit, node=2, names="abcde")
        third = note_of(g, message, add_up, misfit, node=2)
    assert first[-1] == "The next one failed at its Message stage."
    assert "The next one failed at its Reduce stage." in second
    assert "#2 d -> c [3, 3] [2] [6, 6]" in second and not any("reduced" in x for x in second)
    assert "The next one failed at its Update stage." in third
    assert third[-1] == "reduced s [9, 11]" and list(g.ndata) == ["h"]


def test_a_model_that_raises_between_its_steps_shows_those_that_finished(g):
    def model(g, h):
        return ops.copy_u_sum(g, ops.copy_u_sum(g, h)) + torch.ones(3)

    note = note_of(model, g, g.ndata["h"], node=3)
    assert note[0] == "explain saw 2 steps finish before this error." and "failed" not in str(note)
    assert note[1].startswith("ops.copy_u_sum test_explain.py:")
    assert note[-1] == "new out [8, 11]"


def test_sgconv_with_edge_weights_shows_the_entries_of_its_matrix(g):
    g, h = g.add_self_loop(), g.ndata["h"]
    w = torch.rand(g.num_edges()) + 0.5
    src, dst = g.edges()
    A = torch.zeros(5, 5).index_put((dst, src), w, accumulate=True)
    entries = w / (A.sum(0)[src] * A.sum(1)[dst]).sqrt()
    report = explain(gnn.SGConv(2, 3, k=2), g, h, edge_weight=w)
    first, _ = [step for step in report.steps if step.title.startswith("update_all")][-2:]
    close(first.mailbox(2).values["m"], (entries[:, None] * h[src])[dst == 2])
    assert "cannot be shown" not in str(report) + report.html()


def test_a_sparse_product_is_shown_as_messages_from_the_users_line(g):
    (step,) = explain(lambda: g.adj().T @ g.ndata["h"]).steps
    (messages,) = step.mailbox(2).values.values()
    assert messages.sum(0).tolist() == [8, 11] and step.where.startswith("test_explain.py:")


def test_no_messages():
    assert "passed no messages" in str(explain(torch.ones, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"node": 5}, "from 0 to 4"), ({"node": "a"}, "node='a'"), ({"names": "ab"}, "each of the 5")],
)
def test_bad_arguments(g, options, message):
    with pytest.raises(DGLError, match=message):
        explain(g, COPY, SUM, **options)


def test_a_result_is_not_a_call(g):
    with pytest.raises(DGLError, match="in parts"):
        explain(g.update_all(COPY, SUM))


@pytest.mark.slow
def test_importing_loads_no_drawing_library():
    code = "import sys, minidgl; assert not {'matplotlib', 'networkx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_route_of_custom_functions_that_fuse(g):
    lines = [" ".join(line.split()) for line in str(explain(g, weigh, add_up)).splitlines()]
    assert lines[-9] == "Route: fused" and lines[-7:-5] == ["buckets none", "on edges 0 bytes"]
    assert lines[-8].startswith("kernels sum(")
    assert lines[-5] == "as written" and lines[-4].startswith("per edge t1 = h[u] * ")
    assert lines[-2] == "as run" and lines[-1].startswith("per destination s = sum(h[u] * ")


def running(nodes):
    return {"s": nodes.mailbox["m"].cummax(1).values.sum(1)}


def in_numpy(edges):
    return {"m": torch.from_numpy(edges.src["h"].numpy() * 2)}


def branching(nodes):
    return {"s": nodes.mailbox["m"].sum(1) if nodes.mailbox["m"].shape[1] > 1 else nodes.data["h"]}


@pytest.mark.parametrize(
    ("message", "reduce", "culprit"),
    [(COPY, running, running), (in_numpy, SUM, in_numpy), (COPY, branching, branching)],
)
def test_the_route_names_the_line_that_prevented_fusion_with_its_advice(
    g, message, reduce, culprit
):
    report = explain(g, message, reduce)
    text, call = " ".join(str(report).split()), report.steps[0].call
    assert f'test_explain.py:{culprit.__code__.co_firstlineno + 1}: return {{"' in text
    assert call.stops[0].advice and f"advice {call.stops[0].advice}" in text
    assert call.edge_bytes >= 7 * 2 * 4 and f"{call.edge_bytes} bytes (7x2" in text
    assert ("buckets 2," in text) == (reduce is not SUM)


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_published_layers_are_explained_and_give_the_same_result(name):
    g, layer = minidgl.rand_graph(12, 40), ZOO[name](16)
    h, e = torch.randn(12, 16), torch.randn(40, 16) if layer.edge_features else None
    torch.manual_seed(1)
    expected = copy.deepcopy(layer)(g.local_var(), h, e)
    torch.manual_seed(1)
    report = explain(layer, g.local_var(), h, e)
    close(report.result, expected, rtol=0, atol=0)
    assert report.steps and "cannot be shown" not in str(report) + report.html()
    assert all(step.backward(int(g.edges()[0][0])).values for step in report.steps[-1:])


def test_backward_accounts_for_all_of_a_nodes_gradient(g):
    def product(edges):
        return {"m": edges.src["h"] * edges.dst["h"]}

    g.add_edges(0, 5)  # nothing leaves node 5
    h = g.ndata["h"].requires_grad_()
    report = explain(g, product, SUM, add_own)
    report.result["h"].square().sum().backward()
    step = report.steps[0]
    for node in range(6):
        close(
            step.backward(node).values["src h"].sum(0) + sum(step.direct(node).values()),
            h.grad[node],
        )
    fresh = explain(g, product, SUM, add_own)
    assert "it gets [8, 11] as dst h and [1, 1] as own h" in " ".join(str(fresh.at(2)).split())
    assert "but node 5 gets [1, 0] as dst h" in " ".join(str(fresh.at(5)).split())


def test_each_side_of_a_bipartite_graph_has_its_own_names():
    g = minidgl.heterograph({("user", "buys", "item"): ([0, 1, 2], [0, 0, 1])})
    g.srcdata["h"] = torch.ones(3)
    report = explain(
        g, COPY, SUM, node=0, names={"src": ["Ann", "Bo", "Cy"], "dst": ["tea", "jam"]}
    )
    for words in "Node tea has", "Bo -> tea", "return to source Ann", "tea -> Ann":
        assert words in str(report)
    assert '"name":"jam"' in report.html() and '"name":"Cy"' in report.html()
    with pytest.raises(DGLError, match="numbered apart"):
        explain(g, COPY, SUM, names=["Ann", "Bo", "Cy"])
    with pytest.raises(DGLError, match="each of the 2 nodes"):
        explain(g, COPY, SUM, names={"dst": ["tea"]})


def test_long_names_leave_room_for_the_numbers(g):
    text = str(explain(g, COPY, SUM, node=2, names=["a long\ntitle " * 5] * 5))
    assert "a long title a ..." in text and ", ...]" not in text
    assert max(map(len, text.splitlines())) <= 88


def test_a_layer_after_the_graph_is_told_to_go_first(g):
    with pytest.raises(DGLError, match="put that first"):
        explain(g, gnn.GraphConv(2, 2), g.ndata["h"])


@pytest.mark.parametrize("lowering", ["on", "off"])
@pytest.mark.parametrize("call", ["update_all", "apply_edges"])
def test_a_write_to_the_edges_is_stored_once_and_its_messages_are_shown(g, call, lowering):
    def gate(edges):
        edges.data["w"] = edges.data["w"] * 2 + 1
        return {"m": edges.src["h"] * edges.data["w"]}

    h, w = g.ndata["h"], g.edata["w"]
    with minidgl.config.using(lowering=lowering):
        explain(g, gate, SUM)
        assert g.edata["w"] is w
        (step,) = explain(getattr(g, call), gate, *[SUM] * (call == "update_all")).steps
    close(g.edata["w"], w * 2 + 1)
    close(step.inputs(2).values["edge w"], w[[0, 1, 2, 6]])
    close(step.mailbox(2).values["m"], (h[SRC] * (w * 2 + 1))[[0, 1, 2, 6]])


def test_a_reducers_steps_are_shown_and_each_total_stands_under_its_column(g):
    def message(edges):
        return {"z": edges.src["h"], "score": edges.data["w"]}

    def attend(nodes):
        alpha = F.softmax(nodes.mailbox["score"], dim=1)
        top = nodes.mailbox["score"].max(dim=1).values
        total = (alpha * nodes.mailbox["z"]).sum(dim=1)
        return {"s": total, "top": top, "mixed": total / (1 + top) + nodes.data["h"]}

    report = explain(g, message, attend, node=2)
    lines = {line.label: line for line in report.steps[0].working(2)[0]}
    alpha = g.edata["w"][[0, 1, 2, 6]].softmax(0)
    close(lines["alpha = softmax(score)"].value, alpha)
    close(lines["alpha * z"].value, alpha * g.ndata["h"][[0, 1, 3, 1]])
    assert [label for label, line in lines.items() if not line.per_edge] == [
        "top = max(score)",
        "total = sum(alpha * z)",
        "top + 1",
        "total / (top + 1)",
        "(total / (top + 1)) + own h",
    ]
    table = str(report).split("Reduce:")[1].split("Update:")[0].splitlines()
    row = {line.strip()[:11].strip(): line for line in table}
    assert row["reduced s"].index("[") == row["edge"].index("alpha * z")
    assert row["reduced top"].index("[") == row["edge"].index("mailbox score")
    assert row["reduced mix"].startswith("  reduced mixed: [")
    # Node 3 has one message, and a sum over it is still no column.
    assert [x.per_edge for x in report.steps[0].working(3)[0]] == [
        x.per_edge for x in lines.values()
    ]


def test_a_hubs_rows_add_up_and_can_all_be_printed():
    g = minidgl.graph((torch.arange(1, 18), torch.zeros(17, dtype=torch.long)))
    g.ndata["h"] = torch.arange(18.0)
    report = explain(g, COPY, SUM, node=0)
    assert "and 5 more, summed 75" in " ".join(str(report).split())
    assert "more" not in report.text(rows=17) and "#16  17 -> 0" in report.text(rows=17)
    assert "summed" not in str(explain(g, COPY, fn.max("m", "s"), node=0))


def test_every_drawn_node_of_a_large_graph_has_its_whole_backward_table():
    g = minidgl.rand_graph(10_000, 200_000)
    g.ndata["h"] = torch.ones(10_000)
    (step,) = explain(g, COPY, SUM, node=0)._data()["steps"]
    assert len(step["nodes"]) == 20
    for node in step["nodes"]:
        assert node["panels"][-1]["total"][0][-1] == str(g.out_degrees(node["key"]))
