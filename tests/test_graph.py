"""Message passing through `Graph`: selections, custom functions, and calls that fail."""

import math

import pytest
import torch
from torch import tensor

import minidgl
import minidgl.function as fn
from minidgl import DGLError
from tests.reference import awkward_graph


def small():
    """Node 2 gets edges 0, 2 and 3, node 1 gets edge 1, and nodes 0 and 3 get none."""
    g = minidgl.graph(([3, 0, 1, 0], [2, 1, 2, 2]))
    g.ndata["h"], g.edata["w"] = tensor([1.0, 2, 4, 8]), tensor([10.0, 20, 30, 40])
    return g


def copy(edges):
    return {"m": edges.src["h"]}


def total(nodes):
    return {"h": nodes.mailbox["m"].sum(1)}


def sevens(shape, dtype, device, ids):
    return torch.full(shape, 7, dtype=dtype, device=device)


both_ways = pytest.mark.parametrize(
    "functions",
    [(copy, total), (fn.copy_u("h", "m"), fn.sum("m", "h"))],
    ids=["custom", "built-in"],
)


@pytest.mark.parametrize("reduce", [total, fn.sum("m", "h"), fn.max("m", "h"), fn.mean("m", "h")])
@pytest.mark.parametrize("message", [copy, fn.copy_u("h", "m")])
def test_a_node_without_messages_gets_zero_and_is_updated(message, reduce):
    g = small()
    g.update_all(message, reduce, lambda nodes: {"seen": nodes.data["h"] + 100})
    assert g.ndata["seen"][[0, 3]].tolist() == [100, 100]
    assert g.ndata["h"].tolist() == [1, 2, 4, 8]  # only what the update returns is stored
    g.update_all(message, reduce)
    assert g.ndata["h"][[0, 1, 3]].tolist() == [0, 1, 0]


def test_mailboxes_come_by_degree_in_order_of_edge_id():
    def seen_by(call):
        seen = {}

        def reduce(nodes):
            assert len(nodes) == nodes.batch_size() == 1
            seen[nodes.nodes().item()] = nodes.mailbox["m"].tolist()
            return {}

        call(small(), lambda edges: {"m": edges.data["w"]}, reduce)
        return seen

    whole = {1: [[20]], 2: [[10, 30, 40]]}
    assert seen_by(lambda g, *f: g.update_all(*f)) == whole
    assert seen_by(lambda g, *f: g.pull([2, 3, 1], *f)) == whole
    assert seen_by(lambda g, *f: g.push([0, 1, 3], *f)) == whole
    assert seen_by(lambda g, *f: g.send_and_recv([3, 1, 2, 0], *f)) == whole


@both_ways
@pytest.mark.parametrize(
    ("method", "ids", "expected"),
    [
        ("pull", [2], [1, 2, 11, 8]),
        ("pull", [2, 2, 0], [0, 2, 11, 8]),
        ("pull", [], [1, 2, 4, 8]),
        ("push", [0, 0], [1, 1, 1, 8]),
        ("push", 2, [1, 2, 4, 8]),
        ("send_and_recv", [0, 0, 2], [1, 2, 18, 8]),
        ("send_and_recv", ([0, 1], [2, 2]), [1, 2, 3, 8]),
    ],
)
def test_selections_write_only_their_rows(functions, method, ids, expected):
    g = small()
    held = g.ndata["h"]
    getattr(g, method)(ids, *functions)
    assert g.ndata["h"].tolist() == expected
    assert held.tolist() == [1, 2, 4, 8]


def test_pull_without_edges_keeps_values_and_runs_the_update():
    g = small()
    g.pull([0, 3], copy, lambda nodes: 1 / 0, lambda nodes: {"h": nodes.data["h"] + 1})
    assert g.ndata["h"].tolist() == [2, 2, 4, 9]


def test_functions_are_shown_the_ids_of_the_graph_that_was_called():
    seen = []

    def message(edges):
        assert len(edges) == edges.batch_size()
        seen.append([ids.tolist() for ids in edges.edges()])
        return copy(edges)

    def update(nodes):
        seen.append(nodes.nodes().tolist())
        return {}

    for g in small(), small().int():
        seen.clear()
        g.pull(2, message, total, update)
        g.push(1, message, total, update)
        g.subgraph([2, 1]).update_all(message, total, update)
        pulled, pushed, part = [[3, 1, 0], [2, 2, 2], [0, 2, 3]], [[1], [2], [2]], [[1], [0], [0]]
        assert seen == [pulled, [2], pushed, [2], part, [0, 1]]


def test_apply_sees_rows_in_order_and_the_last_write_wins():
    g = small()
    g.apply_nodes(lambda n: {"at": 10 * torch.arange(3) + n.nodes()}, [3, 1, 3])
    g.apply_edges(lambda e: {"w": e.data["w"] + torch.arange(3)}, [3, 1, 3])
    assert g.ndata["at"].tolist() == [0, 11, 0, 23]
    assert g.edata["w"].tolist() == [10, 21, 30, 42]


def test_a_pair_selects_the_lowest_of_parallel_edges():
    g = minidgl.graph(([1, 0, 0], [0, 1, 1]))
    g.apply_edges(lambda edges: {"on": torch.ones(1)}, (0, 1))
    assert g.edata["on"].tolist() == [0, 1, 0]


def test_initialisers_replace_zero_except_for_builtin_reducers():
    g = small()
    g.set_n_initializer(sevens)
    g.set_n_initializer(minidgl.init.zero_initializer, "plain")
    g.set_e_initializer(sevens, "w")
    g.update_all(fn.copy_u("h", "m"), fn.sum("m", "fused"))
    g.apply_nodes(lambda n: {"new": n.data["h"], "plain": n.data["h"]}, 1)
    g.update_all(copy, total)
    g.add_edges(0, 4)
    assert {name: x.tolist() for name, x in g.ndata.items()} == {
        "fused": [0, 1, 11, 0, 7],
        "new": [7, 2, 7, 7, 7],
        "plain": [0, 2, 0, 0, 0],
        "h": [7, 1, 11, 7, 7],
    }
    assert g.edata["w"].tolist() == [10, 20, 30, 40, 7]


def test_without_edges_a_custom_reducer_gives_zeros_if_it_can_run():
    g = minidgl.graph(([], []), num_nodes=2)
    g.ndata["h"] = torch.ones(2, 3)
    g.update_all(copy, lambda n: {"bad": n.mailbox["m"].view(len(n), -1)})
    g.update_all(copy, total)
    assert list(g.ndata) == ["h"] and g.ndata["h"].tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize("value", [math.inf, -math.inf])
def test_max_keeps_infinities(value):
    g = minidgl.graph(([0], [1]))
    g.ndata["h"] = tensor([value, 1])
    g.update_all(fn.copy_u("h", "m"), fn.max("m", "h"))
    assert g.ndata["h"].tolist() == [0, value]


def test_pull_sends_no_gradient_from_empty_rows():
    g, x = minidgl.graph(([1], [2])), torch.ones(3, requires_grad=True)
    g.ndata["h"] = x
    g.pull(g.nodes(), fn.copy_u("h", "m"), fn.max("m", "out"))
    g.ndata["out"].sum().backward()
    assert (g.ndata["out"].tolist(), x.grad.tolist()) == ([0, 0, 1], [0, 1, 0])


@both_ways
def test_selections_are_differentiable(functions):
    def through(x):
        g = awkward_graph(0)
        g.ndata["h"] = x
        g.pull([4, 1], *functions)
        g.push([2, 1], *functions)
        g.apply_nodes(lambda n: {"h": n.data["h"].sin()}, [3, 0, 3])
        return g.ndata["h"]

    x = torch.randn(7, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(through, x)
    expected = torch.autograd.grad(through(x).sum(), x)[0]
    torch.testing.assert_close(torch.func.grad(lambda x: through(x).sum())(x), expected)


@both_ways
def test_pull_on_a_block_reads_the_destinations_fields(functions):
    g = minidgl.create_block(([2, 0], [1, 1]))
    g.srcdata["h"], g.dstdata["own"] = tensor([1.0, 2, 4]), tensor([10.0, 20])
    g.pull(1, *functions, lambda n: {"out": n.data["h"] + n.data["own"]})
    assert g.dstdata["out"].tolist() == [0, 25]


def test_both_spellings_of_the_keywords():
    update = lambda nodes: {"h": -nodes.data["h"]}  # noqa: E731
    a, b = small(), small()
    a.update_all(message_fn=copy, reduce_fn=total, update_fn=update)
    b.update_all(message_func=copy, reduce_func=total, apply_node_func=update)
    assert a.ndata["h"].tolist() == b.ndata["h"].tolist() == [0, -1, -11, 0]
    with pytest.raises(TypeError, match="reduce_function"):
        a.update_all(copy, reduce_function=total)


FAILURES = {
    "given twice": lambda g: g.update_all(copy, total, message_func=copy),
    "order is message, reduce": lambda g: g.update_all(fn.sum("m", "h"), copy),
    "must return a dict": lambda g: g.update_all(copy, total, lambda n: n.data["h"]),
    r"no field 'x'.*\['h'\]": lambda g: g.update_all(lambda e: {"m": e.src["x"]}, total),
    r"no field 'm'.*\['msg'\]": lambda g: g.update_all(fn.copy_u("h", "msg"), total),
    "sends only 'msg'": lambda g: g.update_all(fn.copy_u("h", "msg"), fn.sum("m", "h")),
    "dim=1": lambda g: g.update_all(copy, lambda n: {"h": n.mailbox["m"].sum(0)}),
    "a row for each": lambda g: g.apply_nodes(lambda n: {"h": -n.data["h"], "y": torch.ones(9)}),
    "new ones have": lambda g: g.apply_nodes(
        lambda n: {"y": n.data["h"], "h": torch.ones(1, 2)}, 0
    ),
    "id 4, but there are only 4 nodes": lambda g: g.pull([0, 4], copy, total),
    "id -1": lambda g: g.push(-1, copy, total),
    "id 9, but there are only 4 edges": lambda g: g.prop_edges([[0], [9]], copy, total),
    "id 7": lambda g: g.prop_nodes([[2], [7]], copy, total),
    "no edge from 2 to 0": lambda g: g.send_and_recv((2, 0), copy, total),
    "a tuple means": lambda g: g.apply_edges(copy, (0, 1, 2)),
    "etype is 'cites'": lambda g: g.update_all(copy, total, etype="cites"),
    "one bool a row": lambda g: g.filter_nodes(lambda n: torch.ones(4, 2)),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failed_call_explains_itself_and_writes_nothing(message):
    g = small()
    with pytest.raises(DGLError, match=message):
        FAILURES[message](g)
    assert {name: x.tolist() for name, x in g.ndata.items()} == {"h": [1, 2, 4, 8]}
    assert list(g.edata) == ["w"]


def test_the_users_own_exception_passes_through():
    g = small()
    with pytest.raises(ZeroDivisionError):
        g.update_all(copy, total, lambda nodes: 1 / 0)
    assert g.ndata["h"].tolist() == [1, 2, 4, 8]


def test_filters():
    g = small()
    assert g.filter_nodes(lambda n: n.data["h"][:, None] > 1, [3, 0, 1]).tolist() == [3, 1]
    assert g.filter_edges(lambda e: e.src["h"] < e.dst["h"]).tolist() == [1, 2, 3]
    assert (list(g.ndata), list(g.edata)) == (["h"], ["w"])


def test_scopes_fields_degrees_and_readouts_compile_whole():
    def model(g, x):
        with g.local_scope():
            g.ndata["h"] = x / (1 + g.in_degrees()[:, None])
            g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
            g.apply_edges(fn.u_add_v("h", "h", "w"))
            pooled = minidgl.mean_nodes(g, "h", "h") + minidgl.max_edges(g, "w")
            pooled = pooled + minidgl.topk_nodes(g, "h", 2)[0].sum(1)
            pooled = pooled * (g.batch_num_nodes() + g.batch_num_edges())[:, None] / g.batch_size
            return minidgl.broadcast_nodes(g, pooled) * minidgl.softmax_nodes(g, "h")

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for g in awkward_graph(0), minidgl.batch([awkward_graph(0), awkward_graph(1)]).add_self_loop():
        x = torch.randn(g.num_nodes(), 2, requires_grad=True)
        outs = compiled(g, x), model(g, x)
        torch.testing.assert_close(*outs)
        torch.testing.assert_close(*[torch.autograd.grad(out.sum(), x) for out in outs])
        assert not g.ndata


def test_indexing_by_the_one_relation():
    g = minidgl.heterograph({("user", "rates", "film"): ([0], [1])})
    assert g["rates"] is g and g["user", "rates", "film"] is g
    with pytest.raises(minidgl.DGLError, match="likes"):
        g["likes"]
    with pytest.raises(TypeError, match="not iterable"):
        list(g)
