"""Typed graphs: the faults that have been reported against DGL, views, scopes and bad input."""

import copy
import io
import pickle
import threading

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import EID, ETYPE, NID, NTYPE, DGLError
from minidgl.hetero import CrossReducer
from minidgl.runtime import private
from tests.hetero.twins import assert_same

FILM, BOOK, KNOWS = ("user", "likes", "film"), ("user", "likes", "book"), ("user", "knows", "user")
SUM = fn.copy_u("h", "m"), fn.sum("m", "o")
MAX = fn.copy_u("h", "m"), fn.max("m", "o")


@pytest.fixture
def g():
    edges = {FILM: ([0, 1, 2], [0, 0, 1]), BOOK: ([2, 0], [0, 0]), KNOWS: ([0, 1], [1, 2])}
    g = minidgl.heterograph(edges, {"shop": 2})
    g.nodes["user"].data["h"] = torch.tensor([[1.0], [2.0], [4.0]])
    return g


def two_relations():
    """Node 1 gets -2 on `r` and nothing on `s`. Node 2 gets one message on each."""
    g = minidgl.heterograph({("n", "r", "n"): ([0, 1], [1, 2]), ("n", "s", "n"): ([0], [2])})
    g.ndata["h"] = torch.tensor([-2.0, -3.0, 5.0], requires_grad=True)
    return g


def test_one_relation_is_an_ordinary_graph(g):
    assert type(minidgl.heterograph({FILM: ([0], [0])})) is minidgl.Graph
    assert type(g.edge_type_subgraph([FILM])) is minidgl.Graph
    assert isinstance(g, minidgl.DGLGraph) and isinstance(g[FILM], minidgl.DGLGraph)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda g: g.update_all(*MAX), [0, -2, -2]),
        (lambda g: g.multi_update_all({"r": MAX, "s": MAX}, "max"), [0, -2, -2]),
        (lambda g: g.multi_update_all({"r": SUM, "s": SUM}, "max"), [0, 0, -2]),
        (lambda g: g.multi_update_all({"r": MAX, "s": MAX}, "sum"), [0, -2, -5]),
        (lambda g: g.multi_update_all({"r": MAX, "s": MAX}, "min"), [0, -2, -3]),
        (lambda g: g.multi_update_all({"s": SUM, "r": SUM}, lambda x: x[0] - x[1]), [0, 2, 1]),
        (lambda g: g.update_all(SUM[0], fn.mean("m", "o")), [0, -2, -2.5]),
        (lambda g: g.update_all(lambda e: {"m": e.src["h"]}, MAX[1]), [0, -2, -2]),
        (lambda g: g.update_all(SUM[0], lambda n: {"o": n.mailbox["m"][:, 0]}), [0, -2, -3]),
        (lambda g: g.update_all(*SUM, lambda n: {"o": n.data["o"] + len(n.ntype)}), [1, -1, -4]),
    ],
)
def test_a_relation_without_messages(call, expected):
    call(g := two_relations())
    assert g.ndata["o"].tolist() == expected


def test_all_relations_at_once_have_the_gradient_of_their_sum(backend):
    g = two_relations()
    g.update_all(*SUM)
    g.ndata["o"].backward(torch.tensor([1.0, 10.0, 100.0]))
    assert g.ndata["h"].grad.tolist() == [110, 100, 0]


def test_built_ins_skip_relations_that_lack_their_fields(g):
    g.edges[FILM].data["w"] = torch.ones(3, 1)
    g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "o"))
    g.apply_edges(fn.u_add_v("h", "h", "sum"))
    assert list(g.ndata["o"]) == ["film"] and list(g.edata["sum"]) == [KNOWS]
    assert g.ndata["none"] == {} and "none" not in g.ndata and g.ndata.get("none") is None


def test_edge_softmax_spans_all_relations():
    scores = {"r": torch.tensor([3.0, 0.0]), "s": torch.tensor([3.0]).log()}
    found = minidgl.ops.edge_softmax(two_relations(), scores)
    assert_same(list(found.values()), [torch.tensor([1, 0.25]), torch.tensor([0.75])])
    found = minidgl.ops.edge_softmax(
        two_relations(), {"r": torch.zeros(1), "s": torch.zeros(1)}, {"r": [1], "s": [0]}
    )
    assert [x.tolist() for x in found.values()] == [[0.5], [0.5]]


def test_two_relations_with_one_name(g):
    g.multi_update_all({"likes": SUM, BOOK: MAX}, "sum")
    assert_same(g.ndata["o"], {"book": torch.tensor([[4.0]]), "film": torch.tensor([[3.0], [4.0]])})
    sample = g.sample_neighbors({"film": [0], "book": [0]}, {"likes": 1, "knows": 0})
    assert [sample.num_edges(e) for e in (FILM, BOOK)] == [1, 1]
    for call in g.__getitem__, g.num_edges, lambda name: g.edge_subgraph({name: [0]}):
        with pytest.raises(DGLError, match=r"'likes', 'book'.*'likes', 'film'"):
            call("likes")


def test_there_and_back_keeps_the_order_of_nodes_and_edges(g):
    g.ndata["x"] = {t: torch.randn(g.num_nodes(t)) for t in g.ntypes}
    g.edata["w"] = {e: torch.randn(g.num_edges(e)) for e in g.canonical_etypes}
    g = minidgl.remove_edges(g, [0, 1], BOOK)
    flat = minidgl.to_homogeneous(g, ["x"], ["w"])
    back = minidgl.to_heterogeneous(flat, g.ntypes, g.etypes, metagraph=g.metagraph())
    del back.ndata[NID], back.edata[EID], g.ndata["h"]
    assert_same(back, g)


def test_a_slice_merges_relations(g):
    both = g["user", "likes", :]
    assert both.canonical_etypes == [("user", "likes+likes", "book+film")]
    assert [x.tolist() for x in both.edges()] == [[2, 0, 0, 1, 2], [0, 0, 1, 1, 2]]
    assert both.dstdata[NTYPE].tolist() == [0, 1, 1] and both.dstdata[NID].tolist() == [0, 0, 1]
    assert both.edata[ETYPE].tolist() == [1, 1, 2, 2, 2] and "h" in both.srcdata


def test_a_view_stays_live_through_scopes_and_edits(g):
    films = g[FILM]
    with g.local_scope():
        films.update_all(*SUM)
        assert g.nodes["film"].data["o"].tolist() == [[3], [4]]
    assert "o" not in films.dstdata
    with films.local_scope():
        films.add_edges([0], [5])
        films.dstdata["o"] = torch.zeros(6)
        g.nodes["book"].data["kept"] = torch.ones(1)
        assert g.num_nodes("film") == 2 and "o" not in g.ndata
    films.add_edges([4], [0])
    assert g.num_nodes("user") == g[KNOWS].num_nodes() == 5 and "kept" in g.ndata
    films.remove_nodes([0], "user")
    g.remove_edges([0], FILM)
    assert [x.tolist() for x in films.edges()] == [[1, 3], [1, 0]] and g.num_edges(BOOK) == 1
    alone = films.clone()
    alone.srcdata["own"] = torch.ones(4)
    assert "own" not in g.ndata


def test_a_failed_call_writes_nothing(g):
    def fails(nodes):
        raise ZeroDivisionError

    before = g.clone()
    with pytest.raises(ZeroDivisionError):
        g.multi_update_all({FILM: SUM, KNOWS: SUM}, "sum", fails)
    with pytest.raises(DGLError, match="needs 3 rows"):
        g.ndata["x"] = {"film": torch.ones(2), "user": torch.ones(2)}
    with pytest.raises(KeyError, match="no field 'h'"):
        g.apply_edges(lambda edges: {"x": edges.dst["h"]})
    assert_same(g, before)


def test_copies_and_pickles(g):
    g.set_n_initializer(minidgl.init.zero_initializer, ntype="shop")
    for x in g, g[FILM], minidgl.batch([g, g]), minidgl.to_block(g), minidgl.to_block(g)[KNOWS]:
        torch.save(x, file := io.BytesIO())
        file.seek(0)
        for other in (
            pickle.loads(pickle.dumps(x)),
            copy.deepcopy(x),
            copy.copy(x),
            torch.load(file),
            x.int(),
        ):
            assert_same(other, x)
            assert other.batch_size == x.batch_size


def test_a_type_without_relations_goes_through_batches(g):
    g.nodes["shop"].data["h"] = torch.tensor([1.0, 2.0])
    other = minidgl.add_nodes(g, 1, ntype="shop")
    batch = minidgl.AddReverse()(minidgl.batch([g, other]))
    assert minidgl.sum_nodes(batch, "h", ntype="shop").tolist() == [3, 3]
    assert_same(minidgl.unbatch(batch), [minidgl.AddReverse()(x) for x in (g, other)])
    batch.remove_nodes([0, 4], "shop")
    assert batch.batch_num_nodes("shop").tolist() == [1, 2]
    part = g.subgraph({"user": [0, 1, 2], "shop": [1]})
    part.set_batch_num_nodes({"user": [3, 0], "shop": [0, 1], "film": [0, 0], "book": [0, 0]})
    assert part.batch_num_edges("knows").tolist() == [2, 0]


def test_transforms_leave_relations_between_types_alone(g):
    g = minidgl.Compose([minidgl.AddSelfLoop(), minidgl.GCNNorm()])(g)
    assert list(g.edata["w"]) == [KNOWS] and g.num_edges() == 10
    assert minidgl.DropEdge(1)(g).num_edges() == minidgl.DropNode(1)(g).num_nodes() == 0
    assert minidgl.FeatMask(1, ["h"])(g).nodes["user"].data["h"].sum() == 0


def test_the_cross_reducer_rounds_once_and_changes_no_result():
    cross, one = CrossReducer("sum"), torch.ones(2, dtype=torch.bfloat16)
    for _ in range(1000):
        cross.add("t", one)
    assert_same([cross.results()["t"], one], [one * 1000, torch.ones_like(one)])


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "stack"])
def test_the_cross_reducer_has_torchs_values_and_gradients(how):
    def combined(x):
        cross = CrossReducer(how)
        for row in x:
            cross.add("t", row.exp())
        return cross.results()["t"]

    x = torch.randn(4, 3, 2, dtype=torch.float64, requires_grad=True)
    expected = {"max": torch.amax, "min": torch.amin, "stack": lambda x, _: x.transpose(0, 1)}
    torch.testing.assert_close(combined(x), (expected.get(how) or getattr(torch, how))(x.exp(), 0))
    assert torch.autograd.gradcheck(combined, x)


def typed_model(g, x):
    with g.local_scope():
        g.nodes["user"].data["h"] = x
        with (films := g[FILM]).local_scope():
            films.update_all(*MAX)
            first = films.dstdata["o"]
        g.multi_update_all({"likes": SUM, "knows": MAX}, "max")
        second = g.ndata["o"]["user"]
        g.update_all(*SUM)
        g.apply_edges(fn.u_mul_v("h", "h", "e"))
        soft = minidgl.ops.edge_softmax(g, g.edata["e"])[KNOWS]
        third = minidgl.sum_nodes(g, "o", ntype="film")
        return torch.cat([first, second, soft, third]) * g.num_dst_nodes("book")


@pytest.mark.slow
def test_torch_compile_takes_a_typed_model_whole(g):
    x = torch.randn(3, 2, requires_grad=True)
    outs = typed_model(g, x), torch.compile(typed_model, fullgraph=True, backend="aot_eager")(g, x)
    torch.testing.assert_close(*[(out, torch.autograd.grad(out.square().sum(), x)) for out in outs])


def differing(g):
    return minidgl.batch([g, minidgl.AddSelfLoop(new_etypes=True)(g)])


def wide_and_narrow(call):
    g = minidgl.heterograph({("a", "r", "c"): ([0], [0]), ("b", "s", "c"): ([0], [0])})
    g.ndata["h"] = {"a": torch.ones(1, 1), "b": torch.ones(1, 3)}
    call(g)


BAD = [
    (lambda g: g.num_nodes("usr"), r"'usr'.*\['book', 'film', 'shop', 'user'\]"),
    (lambda g: g.nodes(), "node types are"),
    (lambda g: g.edges(), r"could be any of \[\('user', 'knows'"),
    (lambda g: g.in_degrees(etype="hates"), r"'hates'.*relations are \[\('user', 'knows'"),
    (lambda g: g["user", "knows"], "relations are"),
    (lambda g: g.subgraph([0]), r"dict by node type, of \['book'"),
    (lambda g: g.subgraph({"film": [2]}), "only 2 nodes of type 'film'"),
    (lambda g: g.edge_subgraph({"knows": [0], KNOWS: [1]}), "two entries"),
    (lambda g: g.ndata.update(x=torch.ones(3)), "dict by type"),
    (lambda g: g.edata.update(x={"hates": torch.ones(3)}), "relations are"),
    (lambda g: g.multi_update_all({FILM: SUM}, "prod"), "'prod' is not an option"),
    (lambda g: g.multi_update_all({FILM: SUM[0]}, "sum"), r"must be \(message, reduce\)"),
    (lambda g: g.update_all(fn.copy_u("x", "m"), SUM[1]), r"no field 'x' in nodes\['user'\]"),
    (lambda g: wide_and_narrow(lambda g: g.update_all(*SUM)), r"\(1,\).*\(3,\)"),
    (lambda g: wide_and_narrow(lambda g: g.multi_update_all({"r": SUM, "s": SUM}, "sum")), "alike"),
    (lambda g: minidgl.ops.copy_u_sum(g, torch.ones(3, 1)), "HeteroGraphConv"),
    (lambda g: minidgl.add_self_loop(g, etype=FILM), "one set of nodes"),
    (lambda g: minidgl.line_graph(g), "one relation"),
    (differing, r"only graph 1 has \[\('book', 'self', 'book'\)"),
    (lambda g: minidgl.to_homogeneous(g, ["h"]), "no such field"),
    (lambda g: minidgl.metapath_reachable_graph(g, [FILM, "knows"]), "does not start where"),
    (lambda g: minidgl.AddReverse()(minidgl.AddReverse()(g)), "already"),
    (
        lambda g: minidgl.to_heterogeneous(minidgl.to_homogeneous(g), ["a"], g.etypes),
        "only 1 ntypes",
    ),
    (lambda g: g[KNOWS].set_batch_num_nodes([1, 2]), "whole graph"),
    (lambda g: g.set_batch_num_nodes({"user": [1, 2]}), "for each of"),
    (lambda g: minidgl.heterograph({FILM: ([0], [3])}, {"film": 3}), "type 'film'.*at least 4"),
    (lambda g: minidgl.heterograph({FILM: ([0], [-1])}), "'film'.*the id -1"),
    (lambda g: minidgl.heterograph({"likes": ([0], [0])}), "source type, edge type"),
    (lambda g: minidgl.heterograph({}), "one or more relations"),
]


@pytest.mark.parametrize(("call", "message"), BAD, ids=[message[:30] for _, message in BAD])
def test_bad_input_names_the_types_and_changes_nothing(g, call, message):
    before = g.clone()
    with pytest.raises(DGLError, match=message):
        call(g)
    assert_same(g, before)


@pytest.mark.parametrize("spelling", ["users", "User"])
def test_a_misspelt_count_makes_no_new_type(spelling):
    with pytest.raises(DGLError, match=f"'{spelling}', but the relations have 'user'"):
        minidgl.heterograph({FILM: ([0], [0])}, {spelling: 9})
    assert minidgl.heterograph({FILM: ([0], [0])}, {spelling: 9, "user": 2}).num_nodes() == 12


@pytest.mark.parametrize("others", [{}, {"user": []}])
def test_a_block_has_no_edges_into_a_type_without_destinations(g, others):
    block = minidgl.to_block(g, {"book": [0]} | others)
    assert [block.num_edges(etype) for etype in (BOOK, FILM, KNOWS)] == [2, 0, 0]
    assert block.srcnodes["user"].data[NID].tolist() == [2, 0]
    with pytest.raises(DGLError, match="lacks it under 'film'"):
        minidgl.to_block(g, {"film": [0]})


@pytest.mark.parametrize("backward", [False, True])
def test_only_a_backward_thread_sees_a_views_scope(g, backward):
    view, seen = g[KNOWS], []

    def look(scopes):
        private.unshare_scope(scopes)  # what autograd does for the thread of a device
        seen.append("w" in view.edata)
        private.unshare_scope({})

    with view.local_scope():
        view.edata["w"] = torch.ones(2)
        thread = threading.Thread(target=look, args=(private._open_scopes() if backward else None,))
        thread.start()
        thread.join()
    assert seen == [backward] and "w" not in g.edata


def test_a_pattern_of_several_relations_cannot_be_written_to(g):
    with pytest.raises(DGLError, match="could be any of"):
        g.apply_edges(fn.copy_u("h", "e"), etype=("user", slice(None), slice(None)))
