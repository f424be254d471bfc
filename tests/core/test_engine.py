"""The reading path: how long it is, how deep, and that one switch leads down it."""

import re
import sys
from pathlib import Path

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl.core import reference
from minidgl.kernels import portable

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_the_page_repeats_the_import_rule():
    rule = (ROOT / "pyproject.toml").read_text("utf-8").split("layers = [")[1].split("]")[0]
    levels = [line.split(" : ") for line in re.findall(r'"(.*)"', rule)]
    shown = PAGE.split("## The tree")[1].split("```text\n")[1].split("```")[0].splitlines()
    assert [line.split() for line in shown] == levels


def test_graph_has_no_chain_of_base_classes():
    assert all(base.__bases__ == (object,) for base in minidgl.Graph.__bases__)
    assert {"ndata", "edata", "update_all"} <= set(vars(minidgl.Graph))


def calls_under(function):
    """Each Python function that `function` reaches, with its depth."""
    found, stack = [], []

    def profile(frame, event, _):
        if event == "call":
            stack.append(frame)
            found.append((frame.f_code, len(stack) - 1))
        elif event == "return":
            stack.pop()

    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return found


@pytest.mark.parametrize("edges", [20, 5000])
@pytest.mark.parametrize("name", ["auto", "numba"])
def test_a_built_in_call_is_shallow(edges, name):
    g = minidgl.rand_graph(100, edges)
    g.ndata["h"] = torch.ones(100, 3, requires_grad=True)
    with minidgl.config.using(backend=name):
        g.update_all(*(functions := (fn.copy_u("h", "m"), fn.sum("m", "o"))))
        assert max(depth for _, depth in calls_under(lambda: g.update_all(*functions))) <= 11


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.update_all(fn.copy_u("h", "m"), fn.max("m", "o")),
        lambda g: g.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"o": n.mailbox["m"].sum(1)}),
        lambda g: minidgl.nn.GATConv(3, 2, 2, allow_zero_in_degree=True)(g, g.ndata["h"]),
        lambda g: minidgl.mean_nodes(g, "h"),
    ],
)
def test_one_switch_leads_every_call_to_the_reference_kernel(call):
    g = minidgl.rand_graph(500, 150_000)
    g.ndata["h"] = torch.ones(500, 3)
    with minidgl.config.using(backend="reference"):
        reached = {code for code, _ in calls_under(lambda: call(g))}
    assert reference.run.__code__ in reached
    reached.discard(portable.softmax.__code__)  # four passes of whichever kernel it is given
    files = {
        Path(x.co_filename).as_posix().rpartition("/minidgl/")[2]
        for x in reached
        if "/minidgl/" in x.co_filename
    }
    assert [name for name in files if re.search("lowering|compiler|portable|cpu", name)] == []


def write(data):
    data["w"] = data["w"] + 1
    data["new"] = data["w"] * 2


@pytest.mark.parametrize("lowering", ["on", "off"])
def test_a_write_to_the_edges_is_kept_unless_the_call_fails(lowering):
    g = minidgl.graph(([0, 1], [1, 2]))
    g.edata["w"] = torch.ones(2)

    def message(edges):
        write(edges.data)
        return {"m": edges.data["w"]}

    with minidgl.config.using(lowering=lowering):
        with pytest.raises(ZeroDivisionError):
            g.update_all(message, fn.sum("m", "o"), lambda nodes: 1 / 0)
        g.send_and_recv([0], message, fn.sum("m", "o"))
        assert {name: x.tolist() for name, x in g.edata.items()} == {"w": [1, 1]}
        g.update_all(message, fn.sum("m", "o"))
    assert {name: x.tolist() for name, x in g.edata.items()} == {"w": [2, 2], "new": [4, 4]}
