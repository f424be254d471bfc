"""Edits, batches and readouts change no value that they were not asked to."""

import copy
import pickle
import tracemalloc
import warnings
from collections import UserDict

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee

import minidgl
from minidgl import DGLError
from minidgl.structure.categories import with_words

TIMES = [1_700_000_001, 1_700_000_002]


def timed():
    g = minidgl.graph(([0, 1], [1, 1]))
    g.ndata["t"], g.edata["t"] = torch.tensor(TIMES), torch.tensor(TIMES)
    return g


@pytest.mark.parametrize(
    "edit",
    [
        lambda g, x: g.add_edges(0, 0, {"t": x}),
        lambda g, x: g.add_nodes(1, {"t": x}),
        lambda g, x: g.nodes[[1]].data.update(t=x),
        lambda g, x: g.apply_edges(lambda edges: {"t": x}, [1]),
    ],
)
def test_an_edit_never_rounds_old_integers(edit):
    g = timed()
    with pytest.raises(DGLError, match="without rounding"):
        edit(g, torch.tensor([0.5]))
    assert g.ndata["t"].tolist() == g.edata["t"].tolist() == TIMES
    for x in torch.tensor([4.0]), torch.tensor([0.5], dtype=torch.float64):
        edit(g := timed(), x)
        assert g.ndata["t"][0].item() == g.edata["t"][0].item() == TIMES[0]
        assert x.item() in (g.ndata["t"][-1].item(), g.edata["t"][-1].item())


def test_new_integers_are_not_rounded_either():
    g = minidgl.graph(([0], [1]))
    g.edata["t"] = torch.tensor([0.5])
    with pytest.raises(DGLError, match="without rounding"):
        g.add_edges(0, 0, {"t": torch.tensor(TIMES[:1])})


def test_loops_with_a_mean_leave_the_old_rows():
    assert timed().add_self_loop(fill_data="mean").edata["t"][:2].tolist() == TIMES


def test_a_fraction_on_the_loops_is_not_cut_to_0():
    g = minidgl.graph(([0], [1])).edge_subgraph([0])
    g.edata["w"], g.edata["mask"] = torch.tensor([3]), torch.tensor([False])
    loops = g.add_self_loop(fill_data=0.5).edata
    assert loops["w"].tolist() == [3, 0.5, 0.5]
    assert loops["mask"].dtype is torch.bool and loops[minidgl.EID].dtype is torch.int64
    assert coded().add_self_loop(fill_data=0.5).edata["kind"].dtype is torch.int64
    assert g.add_self_loop(fill_data=2.0).edata["w"].dtype is torch.int64
    with pytest.raises(DGLError, match="without rounding"):
        timed().add_self_loop(fill_data=0.5)


def test_an_integer_mean_is_exact_until_the_division():
    g = minidgl.graph(([0, 1], [1, 0]))
    g.ndata["t"] = g.edata["t"] = torch.tensor([2**60 + 30, -(2**60)])
    g.ndata["w"] = torch.tensor([2, 2])
    assert minidgl.mean_nodes(g, "t").item() == minidgl.mean_edges(g, "t").item() == 15
    assert minidgl.mean_nodes(g, "t", "w").item() == 30


def coded(words=("home", "work")):
    g = minidgl.graph(([0, 1], [1, 1]))
    g.edata["kind"] = with_words(torch.tensor([1, 0]), words)
    return g


def rewritten(g):
    g.edges[[0]].data["kind"] = torch.tensor([0])
    return g


@pytest.mark.parametrize(
    "change",
    [
        lambda g: minidgl.unbatch(minidgl.batch([g, g]))[1],
        lambda g: minidgl.slice_batch(minidgl.batch([g, g]), 1),
        lambda g: minidgl.merge([g, g]),
        lambda g: g.edge_subgraph([0] * 5000),
        lambda g: g.add_reverse_edges(copy_edata=True),
        lambda g: g.add_self_loop().remove_self_loop(),
        lambda g: g.to_simple(copy_edata=True),
        lambda g: g.to("cpu", copy=True).int(),
        lambda g: pickle.loads(pickle.dumps(g)),
        minidgl.AddReverse(),
        minidgl.reorder_graph,
        minidgl.to_half,
        copy.deepcopy,
        rewritten,
    ],
)
def test_categories_follow_their_field(change):
    g = change(coded())
    assert minidgl.categories(g.edata["kind"]) == ["home", "work"]
    other = coded(("club", "home")).astype(g.idtype)
    with pytest.raises(DGLError, match="cannot be joined"):
        minidgl.batch([other, g], None, ["kind"])


def test_a_replaced_field_has_no_categories():
    g = coded()
    clone, g.edata["kind"] = g.clone(), torch.tensor([5, 6])
    with pytest.raises(DGLError, match="no categories"):
        minidgl.categories(g.edata["kind"])
    assert minidgl.categories(clone.edges[[0]].data["kind"]) == ["home", "work"]


def typed():
    g = minidgl.heterograph({("a", "r", "b"): ([0, 1], [0, 0]), ("a", "s", "a"): ([0], [1])})
    g.ndata["h"] = {"a": torch.ones(2), "b": torch.ones(1)}
    return g


def test_a_write_to_one_type_of_a_field_is_stored():
    g = typed()
    g.ndata["h"]["b"] = torch.tensor([2.0])
    g.ndata["h"]["b"] *= 3
    g.edata["w"]["s"] = torch.tensor([4.0])
    g.edata["w"].update(r=torch.zeros(2))
    del g.ndata["h"]["a"]
    assert g.ndata["h"] == {"b": 6} and g.edges["s"].data["w"] == 4 and len(g.edata["w"]) == 2
    with pytest.raises(DGLError, match="needs 1 rows"):
        g.ndata["h"]["b"] = torch.ones(5)
    with pytest.raises(DGLError, match="the types are"):
        g.ndata["h"]["c"] = torch.ones(1)
    h = g.ndata["h"]
    h |= {"b": torch.tensor([9.0])}
    assert g.nodes["b"].data["h"] == 9


def test_copies_of_a_field_by_type_and_scopes_leave_the_graph_alone():
    g, zero = typed(), torch.zeros(1)
    before = g.ndata["h"]
    with g.local_scope():
        before["b"], inside = zero, g.ndata["h"]
    for h in inside, copy.copy(g.ndata["h"]), pickle.loads(pickle.dumps(g.ndata["h"])):
        h["b"] = zero
    assert g.ndata["h"]["b"] == 1
    g.ndata.pop("h")["b"] = zero
    assert "h" not in g.ndata


def test_graphs_without_edges_batch_whatever_their_edge_fields():
    ion, salt = minidgl.graph([], num_nodes=2), minidgl.graph([], num_nodes=2)
    salt.edata["order"] = torch.ones(0, 3)
    for graphs in [ion, salt], [salt, ion]:
        assert minidgl.batch(graphs).edata["order"].shape == (0, 3)
        assert minidgl.batch(graphs, edata=["order"]).edata["order"].shape == (0, 3)


def test_add_reverse_warns_of_a_mask_that_it_leaves_out():
    g = typed()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        minidgl.AddReverse()(g)
        g.edges["r"].data["seen"] = torch.tensor([True, False])
        minidgl.AddReverse(copy_edata=True)(g)
    with pytest.warns(UserWarning, match="'seen'.*copy_edata=True"):
        minidgl.AddReverse()(g)


def test_any_mapping_and_any_collection_of_ids(tmp_path):
    g = minidgl.heterograph(UserDict({("a", "r", "b"): (range(2), (0, 0)), ("a", "s", "a"): []}))
    g.ndata["h"] = torch.nn.ParameterDict({"a": torch.ones(2), "b": torch.ones(1)})
    g.add_nodes(1, torch.nn.ParameterDict({"h": torch.zeros(1)}), "b")
    assert g.ndata["h"]["b"].tolist() == [1, 0]
    for ids in {1: 0}.keys(), {0: 1}.values(), iter([1]):
        assert g.out_degrees(ids, "r").tolist() == [1]
    minidgl.save_graphs(tmp_path / "g", (g,), torch.nn.ParameterDict({"y": torch.ones(1)}))
    assert minidgl.load_graphs(tmp_path / "g")[1] == {"y": 1}


def test_an_edit_of_one_relation_rebuilds_no_other():
    g = minidgl.heterograph({("a", f"r{i}", "b"): ([0, 1], [1, 0]) for i in range(12)})
    clone, other = g.clone(), g["r5"].state
    g.add_edges(0, 0, etype="r0")
    g.remove_edges([0], "r1")
    g["r2"].add_edges(1, 1)
    assert g["r5"].state is other
    assert [g.num_edges(f"r{i}") for i in range(4)] == [3, 1, 3, 2] and clone.num_edges() == 24
    new = minidgl.add_edges(g, 0, 0, etype="r0")
    new.edges["r5"].data["w"], new.nodes["a"].data["h"] = torch.ones(2), torch.ones(2)
    assert not g.edata and not g.ndata


@pytest.mark.parametrize("sortby", [None, 1])
def test_topk_does_not_pad_to_the_largest_graph(sortby):
    sizes = [2, 0, 5] * 300 + [4000, 200]
    g = minidgl.graph([], num_nodes=sum(sizes))
    g.set_batch_num_nodes(sizes)
    g.ndata["h"] = torch.randn(sum(sizes), 2, dtype=torch.float64)
    tracemalloc.start()
    top, at = minidgl.topk_nodes(g, "h", 3, sortby=sortby)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(sizes) * 4000  # less than a byte for each cell of a padded table
    for i, x in enumerate(g.ndata["h"].split(sizes)):
        order = (x if sortby is None else x[:, 1]).argsort(dim=0, descending=True)[:3]
        best = x.gather(0, order) if sortby is None else x[order]
        assert torch.equal(at[i, : len(x)], order) and torch.equal(top[i, : len(x)], best)
        assert not top[i, len(x) :].any()


@pytest.mark.parametrize("edges", [30, 200, 900])
def test_rcmk_is_scipys(edges):
    g = minidgl.rand_graph(60, edges)
    g.add_edges(0, np.arange(40))
    expected = reverse_cuthill_mckee(g.adj_external(scipy_fmt="csr"))
    assert minidgl.reorder_graph(g, "rcmk").ndata[minidgl.NID].tolist() == expected.tolist()


def test_complex_rows_do_not_round_integers():
    g = minidgl.graph(([0], [1]))
    g.ndata["small"], g.ndata["large"] = torch.tensor([1, 2]), torch.tensor([1, 2**24 + 1])
    with pytest.raises(minidgl.DGLError, match="without rounding"):
        g.add_nodes(1, {"large": torch.tensor([1j])})
    g.add_nodes(1, {"small": torch.tensor([1j])})
    assert g.ndata["small"].tolist() == [1, 2, 1j]


def test_weighted_readouts_of_integers_do_not_overflow():
    g = minidgl.graph(([0], [1]))
    g.ndata["n"] = torch.tensor([200, 100], dtype=torch.uint8)
    assert minidgl.sum_nodes(g, "n", "n").tolist() == [50_000]
    assert minidgl.mean_nodes(g, "n", "n").tolist() == [25_000]


def test_the_mean_of_a_matrix_of_integers():
    A = minidgl.sparse.diag(torch.tensor([2**24 + 1, 2, -(2**24)]))
    assert A.smean().item() == 1


def test_setdefault_stores_a_field_by_type():
    g = minidgl.heterograph({("a", "r", "b"): ([0], [0])})
    for value in 1, 2:
        assert g.ndata.setdefault("h", {"a": torch.tensor([value])})["a"].tolist() == [1]
    assert g.nodes["a"].data["h"].tolist() == [1]
