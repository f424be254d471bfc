"""A custom function means what it means in DGL: writes, outputs, gradients and errors."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import minidgl
import minidgl.function as fn
from minidgl import DGLError, record
from minidgl.compiler.tracer.message import MessageTrace
from tests.compiler.test_same_result import Cube, graph, message_of, reducer_of, same, send, total

EDITS = {
    "new": lambda fields, key, x: fields.update(z=x),
    "replace": lambda fields, key, x: fields.update({key: x}),
    "pop": lambda fields, key, x: fields.pop(key),
    "in place": lambda fields, key, x: fields[key].add_(x),
}
CALLS = {
    "update_all": lambda g, message, reduce: g.update_all(message, reduce),
    "apply_edges": lambda g, message, reduce: g.apply_edges(message),
    "some edges": lambda g, message, reduce: g.apply_edges(message, [0, 2]),
    "pull": lambda g, message, reduce: g.pull([2], message, reduce),
    "push": lambda g, message, reduce: g.push([0], message, reduce),
}


@pytest.mark.parametrize("call", CALLS)
def test_what_a_batch_keeps_is_what_dgl_keeps(dgl, call):
    def run(lib, where, edit):
        def message(edges):
            if where in ("src", "dst", "data"):
                edit(getattr(edges, where), "h", edges.src["k"] * edges.dst["k"])
            return {"m": edges.src["k"] + edges.data.get("h", 0), "h": edges.src["k"] * 1}

        def reduce(nodes):
            if where in ("nodes", "mailbox"):
                fields = nodes.data if where == "nodes" else nodes.mailbox
                edit(fields, "h", fields["h"] * 2)
            return total(nodes)

        g = lib.graph(([0, 1, 2, 0], [1, 2, 2, 2]))
        g.ndata["h"], g.ndata["k"], g.edata["h"] = torch.ones(3), torch.arange(3.0), torch.ones(4)
        CALLS[call](g, message, reduce)
        return [{name: x.tolist() for name, x in data.items()} for data in (g.ndata, g.edata)]

    for where in "src", "dst", "data", "nodes", "mailbox":
        for name, edit in EDITS.items():
            assert run(minidgl, where, edit) == run(dgl, where, edit), (where, name)


def test_a_write_to_the_edges_is_stored_and_the_rest_fuses():
    def message(edges):
        assert edges._graph is g and edges.data["w"] is w
        edges.data["w"] = edges.data["w"] + edges.src["h"] + edges.dst["h"]
        return {"m": edges.data["w"].sigmoid() * edges.src["h"]}

    g = graph()
    (u, v), h, w = g.edges(), g.ndata["h"], g.edata["w"]
    g.update_all(message, total)
    assert record.last().route == "fused" and type(g.edata["w"]) is torch.Tensor
    torch.testing.assert_close(g.edata["w"], w + h[u] + h[v])
    [slope] = torch.autograd.grad(g.ndata["out"].sum(), g.edata["w"])
    torch.testing.assert_close(slope, h[u] * g.edata["w"].sigmoid() * (-g.edata["w"]).sigmoid())


def pair_vectors(make):
    def message(edges):
        d = edges.src["h"] - edges.dst["h"]
        return {"b": make(d), "a": d}

    return message


@pytest.mark.parametrize(
    "message",
    [
        pair_vectors(lambda d: d.norm(dim=1)),
        pair_vectors(lambda d: d.view(-1, 2, 3).tanh()),
        pair_vectors(lambda d: d[:, :2]),
        pair_vectors(lambda d: d),
        pair_vectors(Cube.apply),
        pair_vectors(lambda d: Cube.apply(d * 2)),
        lambda edges: {"b": (edges.src["h"] * 2).flip(0), "a": edges.src["h"]},
        lambda edges: {"b": edges.src["h"] * edges.data["w"], "a": edges.data["w"]},
    ],
)
def test_the_gradient_of_one_output_by_another(message):
    g, grads = graph(), []
    for lowering in "off", "on", "check":
        with minidgl.config.using(lowering=lowering), g.local_scope():
            g.apply_edges(message)
            energy = g.edata["b"].square().sum() + g.edata["a"].sum()
            grads.append(torch.autograd.grad(energy, [g.edata["a"], g.ndata["h"]]))
    torch.testing.assert_close(grads[1:], grads[:1] * 2)


@pytest.mark.parametrize("reduce", [total, fn.max("m", "out"), reducer_of(lambda m, _: m.amax(1))])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, w, p: torch.tanh(u + w + p),
        lambda u, v, w, p: (u + p).sin() * (w + 1),
        lambda u, v, w, p: (u - w).norm(dim=1),
        lambda u, v, w, p: F.linear(torch.cat([u, w], 1), p.repeat(3, 2)).relu(),
        lambda u, v, w, p: Cube.apply((u + w + p).tanh()),
        lambda u, v, w, p: w,
    ],
)
def test_inputs_can_be_changed_before_the_backward_pass(function, reduce):
    g, grads = minidgl.add_self_loop(graph()), []
    leaves = [g.ndata["h"], g.edata["w"], torch.randn(6).double().requires_grad_()]
    for lowering, change in ("off", None), ("on", lambda x: x.data), ("on", lambda x: x):
        g.ndata["h"], g.edata["w"], p = inputs = [x * 1 for x in leaves]
        with minidgl.config.using(lowering=lowering):
            g.update_all(message_of(lambda u, v, w, p=p: function(u, v, w, p)), reduce)
        for x in inputs if change else ():
            change(x).add_(2)
        loss = g.ndata["out"].sum()
        grads.append(torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True))
    torch.testing.assert_close(grads[1:], grads[:1] * 2)


def test_a_message_can_be_changed_after_its_mailbox_was_used():
    g, grads = graph(), []
    w = g.edata["w"]
    for lowering in "off", "on":
        g.edata["w"] = w * 1
        with minidgl.config.using(lowering=lowering):
            g.update_all(
                message_of(lambda u, v, w: w), reducer_of(lambda m, _: (m * m.sin()).sum(1))
            )
        g.edata["w"] += 1
        grads.append(torch.autograd.grad(g.ndata["out"].sum(), w))
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, _: m.sum(1) / torch.FloatTensor([m.shape[1]]),
        lambda m, _: m.sum(1) / torch.Tensor([m.shape[1]]),
        lambda m, _: m.sum(1) + torch.FloatTensor(m.size(0), 6).zero_(),
        lambda m, _: m[:, np.random.permutation(m.shape[1])].sum(1),
        lambda m, _: m[:, np.arange(m.shape[1])].sum(1),
        lambda m, _: m.sum(1) * torch.broadcast_shapes(m.shape, (1,))[1],
        lambda m, _: m.sum(1) * len(json.dumps(m.shape[1] * 3)),
    ],
)
def test_a_degree_is_taken_wherever_an_int_is(reduce):
    same(send, reducer_of(reduce))


def test_what_ran_before_a_stand_in_failed_is_undone():
    def reduce(nodes):
        degree = nodes.mailbox["m"].shape[1]
        m = norm(F.dropout(nodes.mailbox["m"]).transpose(1, 2).repeat(2, 1, 1))
        return {"out": m[: len(nodes)].sum(2) * len(json.dumps(degree))}

    g, found = graph(), []
    for lowering in "off", "on":
        torch.manual_seed(0)
        norm = torch.nn.BatchNorm1d(6).double()
        with minidgl.config.using(lowering=lowering):
            g.update_all(send, reduce)
        found.append([g.ndata["out"], norm.state_dict()])
    torch.testing.assert_close(*found)
    assert "TypeError" in record.last().stops[-1].reason


def test_a_failed_call_stores_no_write():
    def message(edges):
        edges.data["z"] = edges.src["h"] * 2
        raise KeyError("mine")

    g = graph()
    with pytest.raises(KeyError, match="mine") as caught:
        g.update_all(message, total)
    assert list(g.edata) == ["w"] and caught.value.__context__ is None


@pytest.mark.parametrize("field", ["src", "dst", "data", "nodes"])
def test_a_field_that_shrank_is_refused(field, backend):
    g = graph()
    g.ndata["k"], g.edata["k"] = (torch.ones(n, 6) for n in (9, 24))
    (g.edata if field == "data" else g.ndata)["k"].data = torch.ones(2, 6)
    with pytest.raises(DGLError, match=r"rows|row for each"):
        if field == "nodes":
            g.update_all(send, reducer_of(lambda m, nodes: (m * nodes.data["k"][:, None]).sum(1)))
        else:
            g.update_all(lambda edges: {"m": getattr(edges, field)["k"]}, total)


def test_check_sees_writes_and_paths_between_outputs(monkeypatch):
    def message(edges):
        edges.data["w"] = edges.data["w"] + edges.src["h"]
        return {"m": edges.data["w"]}

    g = graph()
    expected = g.edata["w"] + g.ndata["h"][g.edges()[0]]
    with minidgl.config.using(lowering="check"):
        g.update_all(message, total)
        torch.testing.assert_close(g.edata["w"], expected)
        realise = MessageTrace.realise
        monkeypatch.setattr(
            MessageTrace,
            "realise",
            lambda self, numbers, _: [realise(self, [i]) for i in sorted(numbers, reverse=True)],
        )
        with pytest.raises(DGLError, match="gradient of 'b'"):
            g.apply_edges(pair_vectors(lambda d: d.norm(dim=1)))
