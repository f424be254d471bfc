"""Random typed graphs, with empty types and relations, give what they give in DGL."""

import random

import pytest
import torch

from tests.hetero.twins import assert_same, plain, twins

SEEDS = range(40)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def some(g, count, rng):
    """Distinct ids below `count`, in any order."""
    return torch.tensor(rng.sample(range(count), rng.randint(0, count)), dtype=g.idtype)


def some_nodes(g, rng):
    types = rng.sample(sorted(g.ntypes), rng.randint(1, len(g.ntypes)))
    return {t: some(g, g.num_nodes(t), rng) for t in types}


def some_edges(g, rng):
    types = rng.sample(g.canonical_etypes, rng.randint(1, len(g.etypes)))
    return {e: some(g, g.num_edges(e), rng) for e in types}


def dense(g, etype):
    return torch.tensor(g.adj_external(etype=etype, scipy_fmt="coo").toarray())


def by_id(g):
    """A sample's edges in the order of their ids in its parent, with the parent's ends."""
    found = {}
    for e in g.canonical_etypes:
        u, v = (ids.long() for ids in g.edges(etype=e))
        if g.is_block:
            u, v = g.srcnodes[e[0]].data["_ID"][u], g.dstnodes[e[2]].data["_ID"][v]
        eids, order = g.edges[e].data["_ID"].sort()
        found[e] = eids, u[order], v[order], g.edges[e].data["w"][order]
    return found


@case
def names(lib, g, rng):
    lists = g.ntypes, g.srctypes, g.dsttypes, g.etypes, g.canonical_etypes
    return [
        repr((lists, g.is_unibipartite, g.is_homogeneous, sorted(g.metagraph().edges(keys=True)))),
        [g.num_nodes(), g.num_edges(), g.num_src_nodes(), g.num_dst_nodes(), g.is_multigraph],
        [(g.get_ntype_id(t), g.num_nodes(t), g.nodes(t), g.has_nodes(2, t)) for t in g.ntypes],
        [g.get_etype_id(e) for e in g.canonical_etypes],
        [g.ndata["h"], g.edata["w"], g.srcdata["h"], g.dstdata["h"]],
    ]


@case
def queries(lib, g, rng):
    found = []
    for e in g.canonical_etypes:
        u, v = some(g, g.num_nodes(e[0]), rng), some(g, g.num_nodes(e[2]), rng)
        src, dst = (
            g.find_edges(some(g, g.num_edges(e), rng), e) if g.num_edges(e) else (u[:0], v[:0])
        )
        n = min(len(u), len(v))
        found += [g.in_edges(v, "all", e), g.out_edges(u, "all", e), src, dst, g[e]]
        found += [g.in_degrees(etype=e), g.out_degrees(u, e), g.has_edges_between(u[:n], v[:n], e)]
        found += [g.edge_ids(src, dst, etype=e), dense(g, e)]
    return found


def with_gradients(g, call):
    """The fields after `call`, and the gradients of a weighted sum of the new ones."""
    frames = [g.nodes[t].data for t in g.ntypes] + [g.edges[e].data for e in g.canonical_etypes]
    leaves = [data[name].requires_grad_() for data in frames for name in data]
    call()
    results = [data["o"] for data in frames if "o" in data]
    total = sum(x.sin().sum() for x in results) + sum(0 * x.sum() for x in leaves)
    return g, torch.autograd.grad(total, leaves)


def builtin(lib, rng):
    fn = lib.function
    messages = fn.copy_u("h", "m"), fn.copy_e("w", "m"), fn.u_mul_e("h", "w", "m")
    return rng.choice([*messages, fn.u_add_v("h", "h", "m")])


@case
def multi_update_all(lib, g, rng):
    fn, cross = lib.function, rng.choice(["sum", "mean", "max", "min", "stack"])

    def custom(edges):
        return {
            "m": (edges.src["h"] * edges.dst["h"] + edges.data["w"]) * len(edges.canonical_etype[0])
        }

    # DGL writes nothing for a custom function on no edges, and fails on gradients of no nodes.
    chosen = [e for e in g.canonical_etypes if g.num_edges(e)]
    rng.shuffle(chosen)
    reducers = [fn.sum("m", "o"), fn.mean("m", "o")]
    reducers.append(lambda nodes: {"o": nodes.mailbox["m"].prod(1) + len(nodes.ntype)})
    if cross in ("max", "min"):  # where results tie at 0, the gradient is anyone's
        reducers = [getattr(fn, cross)("m", "o")]
    functions = {e: (rng.choice([builtin(lib, rng), custom]), rng.choice(reducers)) for e in chosen}
    update = rng.choice([None, lambda nodes: {"p": nodes.data["o"] * len(nodes.ntype)}])
    return with_gradients(g, lambda: g.multi_update_all(functions, cross, update))


@case
def update_all(lib, g, rng):
    name = rng.choice(["sum", "max", "min"])
    pair = builtin(lib, rng), getattr(lib.function, name)("m", "o")
    if lib.__name__ == "minidgl":
        return with_gradients(g, lambda: g.update_all(*pair))

    def call():  # DGL's update_all over several relations has wrong gradients
        for _, _, t in g.canonical_etypes:
            g.nodes[t].data["o"] = torch.zeros(g.num_nodes(t), 2, dtype=torch.float64)
        g.multi_update_all({e: pair for e in g.canonical_etypes if g.num_edges(e)}, name)

    return with_gradients(g, call)


@case
def one_relation(lib, g, rng):
    e, fn = rng.choice(g.canonical_etypes), lib.function
    pair, v = (builtin(lib, rng), fn.sum("m", "o")), some(g, g.num_nodes(e[2]), rng)
    g.update_all(*pair, etype=e)
    g[e].apply_edges(fn.u_sub_v("h", "h", "d"))
    g.apply_nodes(lambda nodes: {"n": nodes.data["h"] * len(nodes.ntype)}, ntype=e[0])
    if len(v) and g.num_edges(e):
        g.pull(v, fn.copy_u("n", "m"), fn.sum("m", "pulled"), etype=e)
        g.send_and_recv([0, 1], fn.copy_e("d", "m"), fn.sum("m", "sent"), etype=e)
    return g, g.filter_edges(lambda edges: edges.data["w"][:, 0] > 0, etype=e) if g.num_edges(
        e
    ) else 0


@case
def apply_edges(lib, g, rng):
    message = lib.function.u_mul_v("h", "h", "o")
    if lib.__name__ == "minidgl":
        return with_gradients(g, lambda: g.apply_edges(message))
    return with_gradients(g, lambda: [g.apply_edges(message, etype=e) for e in g.canonical_etypes])


@case
def edge_softmax(lib, g, rng):
    norm_by, etypes = rng.choice(["dst", "src"]), g.canonical_etypes

    def call():
        scores = {e: g.edges[e].data["w"] for e in etypes}
        if lib.__name__ == "minidgl":
            found = lib.ops.edge_softmax(g, scores, norm_by=norm_by)
        else:
            flat = lib.ops.edge_softmax(
                lib.to_homogeneous(g), torch.cat([*scores.values()]), norm_by=norm_by
            )
            found = dict(zip(etypes, flat.split([g.num_edges(e) for e in etypes])))
        for e in etypes:
            g.edges[e].data["o"] = found[e]

    return with_gradients(g, call) if g.num_edges() else 0


@case
def subgraphs(lib, g, rng):
    nodes, relabel = some_nodes(g, rng), rng.random() < 0.5
    return [
        lib.node_subgraph(g, dict(nodes)),
        lib.edge_subgraph(g, some_edges(g, rng), relabel_nodes=relabel),
        lib.in_subgraph(g, dict(nodes), relabel_nodes=relabel),
        lib.out_subgraph(g, dict(nodes), relabel_nodes=relabel),
        lib.khop_in_subgraph(g, dict(nodes), 2),
        lib.khop_out_subgraph(g, dict(nodes), 1),
        lib.edge_type_subgraph(g, rng.sample(g.canonical_etypes, rng.randint(1, len(g.etypes)))),
        lib.node_type_subgraph(g, rng.choice(g.canonical_etypes)[::2]),
        lib.compact_graphs(g, nodes),
    ]


@case
def edits(lib, g, rng):
    e, t = rng.choice(g.canonical_etypes), rng.choice(g.ntypes)
    found = [
        lib.add_nodes(g, 2, ntype=t),
        lib.add_edges(g, [0, 9], [10, 1], {"w": torch.ones(2, 2).double().to(g.device)}, etype=e),
        lib.remove_edges(g, some(g, g.num_edges(e), rng), e),
        lib.remove_edges(g, [0][: g.num_edges(e)], e, store_ids=True),
        lib.remove_nodes(g, some(g, g.num_nodes(t), rng), t),
    ]
    # DGL drops the fields of a type or a relation that had no rows.
    return found if min(map(g.num_nodes, g.ntypes)) and g.num_edges(e) else 0


@case
def transforms(lib, g, rng):
    flags = rng.random() < 0.5, rng.random() < 0.5
    return [
        lib.reverse(g, copy_edata=True),
        lib.add_reverse_edges(g, ignore_bipartite=True),
        lib.to_simple(g, writeback_mapping=True),
        lib.AddReverse(*flags)(g),
        lib.RemoveSelfLoop()(g),
        lib.to_float(g),
    ]


@case
def self_loops(lib, g, rng):
    return lib.AddSelfLoop(rng.random() < 0.5, rng.random() < 0.5)(g)


@case
def metapaths(lib, g, rng):
    path = [rng.choice(g.canonical_etypes)]
    for _ in range(2):
        onward = [e for e in g.canonical_etypes if e[0] == path[-1][2]]
        path += rng.sample(onward, min(len(onward), 1))
    found = lib.metapath_reachable_graph(g, path), lib.AddMetaPaths({"far": path})(g)
    return [(x.ndata["h"], {e: dense(x, e) for e in x.canonical_etypes}) for x in found]


@case
def homogeneous(lib, g, rng):
    if not g.num_edges():
        return 0
    flat, *counts = lib.to_homogeneous(g, ["h"], ["w"], return_count=True)
    one = g[max(g.canonical_etypes, key=g.num_edges)] if g.etypes[1:] else g
    one = lib.to_homogeneous(lib.reverse(one))
    return flat, counts, one, lib.to_heterogeneous(flat, g.ntypes, g.etypes)


@case
def blocks(lib, g, rng):
    seeds = some_nodes(g, rng)
    fanouts = {e: rng.choice([0, -1, 50]) for e in g.canonical_etypes}
    frontier = lib.sampling.sample_neighbors(g, seeds, fanouts)
    block = lib.to_block(lib.in_subgraph(g, dict(seeds)), seeds)
    return by_id(frontier), block, lib.to_block(g) if g.num_edges() else 0


@case
def sampler(lib, g, rng):
    seeds, hidden = some_nodes(g, rng), some_edges(g, rng)
    options = {"fused": False}
    inputs, outputs, blocks = lib.dataloading.NeighborSampler([-1, -1], **options).sample(
        g, seeds, hidden
    )
    sizes = [[(b.num_src_nodes(t), b.num_dst_nodes(t)) for t in g.ntypes] for b in blocks]
    return lib.apply_each(inputs, lambda x: x.sort()[0]), outputs, sizes, list(map(by_id, blocks))


@pytest.mark.parametrize("name", CASES)
def test_same_as_dgl(name):
    for seed in SEEDS:
        ours, theirs = (plain(CASES[name](*twin, random.Random(seed))) for twin in twins(seed))
        torch.testing.assert_close(ours, theirs, msg=lambda text, seed=seed: f"seed {seed}: {text}")


@pytest.mark.parametrize("schema", range(20))
def test_batches_and_readouts(schema):
    found = []
    for twin in zip(*[twins(3 * schema + i, schema) for i in range(3)]):
        lib, graphs = twin[0][0], [g for _, g in twin]
        g = lib.batch([lib.batch(graphs[:2]), graphs[2]])
        nodes, edges = (
            [t for t in g.ntypes if g.num_nodes(t)],
            [e for e in g.canonical_etypes if g.num_edges(e)],
        )
        found.append(
            [
                [
                    g.batch_size,
                    *map(g.batch_num_nodes, g.ntypes),
                    *map(g.batch_num_edges, g.canonical_etypes),
                ],
                [(g.nodes[t].data["h"], lib.mean_nodes(g, "h", ntype=t)) for t in nodes],
                [(g.edges(etype=e), lib.sum_edges(g, "w", etype=e)) for e in edges],
            ]
        )
        if lib.__name__ == "minidgl":
            assert_same(lib.unbatch(g), graphs)
    assert_same(*found)
