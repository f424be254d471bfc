"""Results that depend on the call alone: exact integers, caches, scopes and bucket order."""

import threading
from collections import UserList
from types import MappingProxyType

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import nn, ops
from minidgl.core import engine
from minidgl.runtime import private

NOW = 1_700_000_000_000_000_000


@pytest.mark.parametrize("backend", ["reference", "torch", "numba"])
def test_integers_stay_exact_until_the_division(backend):
    g = minidgl.graph(([0, 1] * 4, [2] * 8))
    t = torch.tensor([0, 10, 20]) + NOW
    g.ndata["t"] = t
    with minidgl.config.using(backend=backend):
        g.update_all(fn.v_sub_u("t", "t", "m"), fn.mean("m", "o"))
        assert g.ndata["o"].tolist() == [0, 0, 15]
        assert ops.copy_u_mean(g, torch.tensor([NOW + 1, -NOW, 0]))[2] == 0.5
        assert ops.copy_u_mean(g, t)[2].item() == pytest.approx(NOW)  # the sum has no int64


@pytest.mark.parametrize("changed", ["feat", "edge_weight", "result"])
def test_a_cache_sees_a_change_to_any_one_number(changed):
    g = minidgl.add_self_loop(minidgl.rand_graph(700, 2000))
    x, w, seen = torch.randn(700, 8), torch.rand(2700), []
    layer = nn.SGConv(8, 4, k=2, cached=True, norm=lambda h: seen.append(h) or h)
    layer(g, x, w), layer(g, x.clone(), w)
    assert seen[0] is seen[1]
    if changed == "result":
        seen[0].zero_()
    else:
        (x if changed == "feat" else w).numpy()[333] += 5
    fresh = nn.SGConv(8, 4, k=2)
    fresh.load_state_dict(layer.state_dict())
    torch.testing.assert_close(layer(g, x, w), fresh(g, x, w))


def test_only_a_backward_thread_inherits_a_scope():
    g, seen = minidgl.graph(([0], [1])), []

    def look(scopes):
        if scopes:  # what autograd does for the thread of a device
            private.unshare_scope(scopes)
        for _ in range(2):
            with g.local_scope():
                seen.append(list(g.ndata))
                g.ndata["inner"] = torch.ones(2)
        private.unshare_scope({})
        seen.append(list(g.ndata))

    with g.local_scope():
        g.ndata["outer"] = torch.ones(2)
        for scopes in None, private._open_scopes():
            thread = threading.Thread(target=look, args=(scopes,))
            thread.start()
            thread.join()
        assert list(g.ndata) == ["outer"]
    assert seen == [[], [], [], ["outer"], ["outer"], []] and not private._open_scopes()


@pytest.mark.parametrize("lowering", ["on", "off"])
def test_built_in_messages_reach_a_mailbox_in_order_of_edge_id(lowering):
    g = minidgl.rand_graph(12, 60)
    (src, dst), g.ndata["h"], g.edata["w"] = g.edges(), torch.randn(12, 2), torch.randn(60, 1)
    with minidgl.config.using(lowering=lowering):
        g.update_all(
            fn.u_mul_e("h", "w", "m"),
            lambda n: {"o": n.mailbox["m"].cumsum(1).prod(1) + n.data["h"]},
        )
    h, messages = g.ndata["h"], g.ndata["h"][src] * g.edata["w"]
    for v in dst.unique():
        torch.testing.assert_close(g.ndata["o"][v], messages[dst == v].cumsum(0).prod(0) + h[v])


def test_any_mapping_of_any_sequences():
    g = minidgl.heterograph({("a", "r", "b"): ([0], [0]), ("a", "s", "b"): ([1], [0])})
    g.nodes["a"].data["h"] = torch.tensor([1.0, 2.0])
    pair = UserList([fn.copy_u("h", "m"), fn.sum("m", "h")])
    g.multi_update_all(MappingProxyType({"r": pair, "s": pair}), "sum")
    assert g.nodes["b"].data["h"].tolist() == [3]


def test_explain_shows_weighted_sgconv_and_messages_against_the_edges():
    g, w = minidgl.graph(([0, 1, 1], [1, 0, 1])), torch.tensor([1.0, 3.0, 1.0])
    x = torch.tensor([[1.0], [10.0]])
    [step] = minidgl.explain(nn.SGConv(1, 1), g, x, w).steps
    entries = w / (torch.tensor([1.0, 4.0, 4.0]) * torch.tensor([2.0, 3.0, 2.0])).sqrt()
    torch.testing.assert_close(step.replay.messages["m"], entries[:, None] * x[[0, 1, 1]])
    [step] = minidgl.explain(lambda: ops.gspmm(g, "mul", "sum", x, w, reverse=True)).steps
    assert step.replay.messages["m"].flatten().tolist() == [10, 3, 10]


def _calls():
    g, kinds = minidgl.graph(([0, 1, 2, 2, 1], [1, 2, 0, 1, 1])), torch.tensor([0, 2, 2, 0, 0])
    x, w, weight = torch.randn(3, 2), torch.randn(5, 1), torch.randn(3, 2, 4)
    return [
        (ops.gspmm, g, "mul", "max", x, w),
        (ops.gsddmm, g, "dot", x, x),
        (ops.edge_softmax, g, w),
        (ops.attention, g, x, x.cos(), x.sin()),
        (ops.typed_spmm, g, x, weight, kinds),
        (ops.typed_spmm, g, x, weight, ops.typed_pairs(g, kinds, 3), w[:, 0], "mean"),
    ]


def test_every_operator_with_a_definition_is_compared_with_it():
    defined = {x for x in vars(ops).values() if hasattr(x, "definition")}
    assert defined == {operator for operator, *_ in _calls()}


@pytest.mark.parametrize("i", range(len(_calls())))
def test_an_operator_computes_its_definition(i):
    operator, *args = _calls()[i]
    _, on, message, reduce, update = operator.definition(*args)
    with minidgl.config.using(backend="reference"):
        found = (
            engine.update_all(on, message, reduce, update)
            if reduce
            else engine.apply_edges(on, message)
        )
    torch.testing.assert_close(operator(*args), found["out"])
