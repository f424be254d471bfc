import gc
import tracemalloc
import weakref
from collections import deque
from types import MappingProxyType

import pytest
import torch
import torch.distributed as dist

import minidgl
from minidgl import EID, NID, DGLError
from minidgl.dataloading import (
    BlockSampler,
    DataLoader,
    FastGCNSampler,
    GraphDataLoader,
    NeighborSampler,
    Sampler,
    as_edge_prediction_sampler,
    negative_sampler,
    transport,
)
from tests.reference import skewed_graph


@pytest.fixture
def g():
    g = skewed_graph(40, 300)
    g.ndata["x"], g.edata["w"] = torch.randn(40, 3), torch.rand(300)
    return g


def contents(batch):
    if isinstance(batch, tuple | list):
        return [contents(x) for x in batch]
    if isinstance(batch, torch.Tensor):
        return batch
    return [batch.edges(), dict(batch.srcdata), dict(batch.dstdata), dict(batch.edata)]


class OnlyBlocks(BlockSampler):
    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        return NeighborSampler([1, 1, 1]).sample_blocks(g, seed_nodes)[2]


class Doubling(BlockSampler):
    """Written as DGL's guide does it, and with a field that is no longer the graph's."""

    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        frontier = minidgl.sampling.sample_neighbors(g, seed_nodes, 2)
        frontier.ndata["x"] = 2 * frontier.ndata["x"]
        block = minidgl.to_block(frontier, seed_nodes)
        return block.srcdata[NID], seed_nodes, [block]


class Induced(Sampler):
    def sample(self, g, indices):
        return g.subgraph(minidgl.sampling.random_walk(g, indices, length=1)[0].relu().unique())


SAMPLERS = {
    "neighbors": NeighborSampler([2, 3], prob="w", prefetch_node_feats=["x"]),
    "fastgcn": FastGCNSampler([10, 10]),
    "edges": as_edge_prediction_sampler(
        NeighborSampler([2]), "self", negative_sampler=negative_sampler.GlobalUniform(2)
    ),
    "custom blocks": Doubling(),
    "subgraphs": Induced(),
}


def two_epochs(g, sampler, seed=1, **options):
    torch.manual_seed(seed)
    loader = DataLoader(g, range(30), sampler, batch_size=8, shuffle=True, **options)
    return contents([list(loader), list(loader)])


@pytest.mark.parametrize("name", SAMPLERS)
def test_one_seed_gives_the_same_batches_with_any_number_of_workers(g, name):
    first = two_epochs(g, SAMPLERS[name])
    torch.testing.assert_close(two_epochs(g, SAMPLERS[name], num_workers=2), first)
    for other in first[::-1], two_epochs(g, SAMPLERS[name], seed=2):
        with pytest.raises((AssertionError, ValueError)):
            torch.testing.assert_close(other, first)


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(g):
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
    sampler = SAMPLERS["neighbors"]
    torch.testing.assert_close(two_epochs(g, sampler, **options), two_epochs(g, sampler))


def test_minidgls_seed_repeats_batches_and_leaves_torch_alone(g, monkeypatch):
    monkeypatch.setattr(minidgl.random, "_own", None)  # and back again afterwards
    loader = DataLoader(g, g.nodes(), NeighborSampler([2]), batch_size=8, shuffle=True)
    before, found = torch.get_rng_state(), []
    for _ in range(2):
        minidgl.seed(5)
        found.append(contents(list(loader)))
    torch.testing.assert_close(*found)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_batches_come_in_order(g, drop_last, sizes):
    loader = DataLoader(g, range(10), NeighborSampler([1]), batch_size=4, drop_last=drop_last)
    expected = torch.arange(sum(sizes)).split(sizes)
    torch.testing.assert_close([outputs for _, outputs, _ in loader], expected)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (len(loader), loader.batch_size, len(loader.dataset)) == (len(sizes), 4, 10)


def test_workers_send_no_fields_but_those_to_prefetch(g):
    g.ndata["wide"], shared = torch.zeros(40, 5000), transport.parts
    for fields, expected in ([], 0), (["wide"], 1):
        batch = NeighborSampler([3, 3], prefetch_node_feats=fields).sample(g, [0, 1])
        packed = transport.pack(batch, shared(g))
        assert sum(x.dim() > 1 for x in packed.tensors) == expected
        assert len(packed.pickled) < 5000


def test_a_batch_is_freed_without_waiting_for_the_garbage_collector(g):
    gc.disable()
    try:
        batch, known = SAMPLERS["neighbors"].sample(g, [0, 1]), transport.parts(g)
        batch = transport.unpack(transport.pack(batch, known), known)
        batch = transport.to_device(batch, g.device)
        features = weakref.ref(batch[2][0].srcdata["x"])
        del batch
        assert features() is None
    finally:
        gc.enable()


def test_fields_keep_their_gradient_across_workers(g):
    g.ndata["x"].requires_grad_()
    [(inputs, _, blocks)] = DataLoader(g, [3], SAMPLERS["neighbors"], num_workers=1)
    blocks[0].srcdata["x"].sum().backward()
    assert g.ndata["x"].grad.any(1).nonzero().flatten().tolist() == sorted(inputs.tolist())


def test_persistent_workers_see_a_field_that_was_replaced(g):
    loader = DataLoader(g, [3], SAMPLERS["neighbors"], num_workers=1, persistent_workers=True)
    for _ in range(2):
        g.ndata["x"] = torch.randn(40, 2)
        [(inputs, _, blocks)] = loader
        assert torch.equal(blocks[0].srcdata["x"], g.ndata["x"][inputs])


@pytest.mark.parametrize("name", ["neighbors", "fastgcn", "edges"])
def test_a_batch_allocates_nothing_of_the_graphs_size(name):
    n = 99_000  # small enough not to wait for the compiler
    g = minidgl.graph((torch.arange(n), torch.arange(n).roll(1)))
    g.ndata["x"], g.edata["w"] = torch.zeros(n), torch.ones(n)
    batches = iter(DataLoader(g, range(8), SAMPLERS[name], batch_size=4))
    next(batches)  # builds the indices
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()  # sees NumPy's memory, and the profiler torch's
        try:
            contents(next(batches))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert max(peak, *(event.cpu_memory_usage for event in profile.events())) < n


@pytest.mark.filterwarnings("ignore:reverse_eids")
@pytest.mark.parametrize("exclude", [None, "self", "reverse_id", lambda eids: eids + 1])
def test_edge_batches_are_dgls(dgl, g, exclude):
    def describe(lib):
        graph = lib.graph(g.edges(), num_nodes=40)
        graph.ndata["x"], graph.edata["w"] = g.ndata["x"], g.edata["w"]
        sampler = lib.dataloading.as_edge_prediction_sampler(
            lib.dataloading.NeighborSampler([-1, -1]),
            exclude,
            torch.arange(300).flip(0),
            negative_sampler=lambda g, eids: (eids % 40, eids % 7),
        )
        # For "self", DGL sorts the ids in place, after which they no longer match its pairs.
        eids = torch.tensor([3, 17, 250] if exclude == "self" else [250, 3, 17])
        inputs, pairs, negatives, blocks = sampler.sample(graph, eids)
        assert torch.equal(blocks[-1].dstdata[NID], pairs.ndata[NID])
        seen = [block.edata[EID].sort().values for block in blocks]
        return inputs.sort().values, contents(pairs), negatives.edges(), seen

    torch.testing.assert_close(describe(minidgl), describe(dgl))


@pytest.mark.parametrize(("count", "ranks"), [(10, 2), (10, 3), (13, 3), (1, 3)])
@pytest.mark.parametrize("kind", ["nodes", "graphs"])
def test_ranks_take_even_steps_over_all_seeds(g, kind, count, ranks, monkeypatch):
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: ranks)
    monkeypatch.setattr("minidgl.dataloading.loader.compare_indices", lambda ids: None)
    options, loaders = {"use_ddp": True, "batch_size": 2, "shuffle": True}, []
    for rank in range(ranks):
        monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
        if kind == "nodes":
            loaders.append(DataLoader(g, range(count), NeighborSampler([1]), **options))
        else:
            loaders.append(GraphDataLoader([(g, i) for i in range(count)], **options))

    def epoch():
        shares = [[batch[1].tolist() for batch in loader] for loader in loaders]
        assert len({tuple(map(len, share)) for share in shares}) == 1
        assert len(shares[0]) == len(loaders[0])
        seen = [i for share in shares for batch in share for i in batch]
        assert set(seen) == set(range(count)) and len(seen) < count + ranks
        return seen

    first, second = epoch(), epoch()
    assert first != second or count == 1
    for loader in loaders:
        loader.set_epoch(1)
    assert epoch() == second


def test_a_batch_moves_to_a_device_and_its_fields_follow_when_read(g):
    moved = transport.to_device(NeighborSampler([2]).sample(g, [1]), torch.device("cpu", 0))
    assert not isinstance(moved[2][0].state.src.columns["x"], torch.Tensor)
    assert torch.equal(moved[2][0].srcdata["x"], g.ndata["x"][moved[0]])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_batches_on_a_gpu_equal_those_on_the_cpu(g, name, where):
    found = two_epochs(g.to(where), SAMPLERS[name], device="cuda")
    assert all(x.is_cuda for x in torch.utils._pytree.tree_leaves(found))
    torch.testing.assert_close(found, two_epochs(g, SAMPLERS[name]), check_device=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, s: DataLoader(g, [40], s), "indices holds the id 40.*40 nodes"),
        (lambda g, s: DataLoader(g, [300], SAMPLERS["edges"]), "id 300.*300 edges"),
        (lambda g, s: DataLoader(g, g.nodes() > 3, s), "nonzero"),
        (lambda g, s: DataLoader(g, [1], s, batch_size=0), "batch_size must"),
        (lambda g, s: DataLoader(g, [1], [5, 5]), "graph_sampler must"),
        (lambda g, s: DataLoader(g, [1], s, use_ddp=True), "init_process_group"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse"), "exclude='reverse'"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse_id"), "needs reverse_eids"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse_id", [0]).sample(g, [0]), "has 1 ids"),
        (lambda g, s: as_edge_prediction_sampler(s, negative_sampler=5), r"Uniform\(5\)"),
        (
            lambda g, s: as_edge_prediction_sampler(s, "reverse_id", [300] * 300).sample(g, [0]),
            "reverse_eids holds the id 300",
        ),
        (lambda g, s: OnlyBlocks().sample(g, [0]), r"must return \(input_nodes"),
        (lambda g, s: DataLoader(g, s, g.nodes()), "The order is"),
        (lambda g, s: negative_sampler.Uniform(0), "k must"),
        (
            lambda g, s: list(DataLoader(g, [1], NeighborSampler([1], prob="p"), num_workers=1)),
            "prob='p'",
        ),
    ],
)
def test_bad_input_is_named(g, call, message):
    with pytest.raises(DGLError, match=message):
        call(g, NeighborSampler([2]))


@pytest.mark.filterwarnings("error")
def test_reverse_ids_that_hide_nothing_get_a_warning():
    g, sampler = minidgl.graph(([0, 1, 1, 2], [1, 0, 2, 1])), NeighborSampler([-1])
    u, v = g.edges()
    [block] = as_edge_prediction_sampler(sampler, "reverse_id", g.edge_ids(v, u)).sample(g, [0])[2]
    assert block.edata[EID].tolist() == [3]
    with pytest.warns(UserWarning, match="not each other's reverse"):
        as_edge_prediction_sampler(sampler, "reverse_id", [2, 3, 0, 1]).sample(g, [0])
    with pytest.warns(UserWarning, match="without exclude"):
        as_edge_prediction_sampler(sampler, reverse_eids=[1, 0, 3, 2])


@pytest.mark.filterwarnings("error")
def test_a_mask_of_integers_gets_a_warning(g):
    DataLoader(g, [0, 1, 1], NeighborSampler([1]))
    with pytest.warns(UserWarning, match="looks like a mask"):
        DataLoader(g, (g.nodes() < 9).to(torch.uint8), NeighborSampler([1]))


def test_fields_to_prefetch_may_be_given_by_type(g):
    [block] = NeighborSampler([1], prefetch_node_feats={"_N": ["x"]}).sample(g, [0])[2]
    assert isinstance(block.state.src.columns["x"], torch.Tensor)


def test_a_trainer_can_rebuild_the_loader_from_its_parts(g):
    """As Lightning does to predict. It adds no sampler of its own to a DistributedSampler."""
    old = DataLoader(g, range(7), NeighborSampler([2]), batch_size=3)
    assert isinstance(old.sampler, torch.utils.data.DistributedSampler)
    names = "dataset", "sampler", "batch_sampler", "collate_fn", "batch_size", "drop_last"
    new = DataLoader(g, old.indices, old.graph_sampler, **{x: getattr(old, x) for x in names})
    assert [outputs.tolist() for _, outputs, _ in new] == [[0, 1, 2], [3, 4, 5], [6]]
    with pytest.raises(minidgl.DGLError, match="its own sampler"):
        DataLoader(g, range(7), old.graph_sampler, sampler=range(3))


def test_use_uva_sends_batches_to_the_current_accelerator(g, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    for options, device in ({}, "meta"), ({"device": "cpu"}, "cpu"):
        assert DataLoader(g, [0], Induced(), use_uva=True, **options).device.type == device


def test_pin_memory_pins_only_the_fields_that_are_read(g, monkeypatch):
    pinned, blocking, to = [], [], torch.Tensor.to

    def spy(x, *args, **kwargs):
        if args == (torch.device("cpu", 0),):
            blocking.append(not kwargs["non_blocking"])
        return to(x, *args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x.dim()) or x)
    monkeypatch.setattr(torch.Tensor, "to", spy)
    assert DataLoader(g, [1], Induced(), "meta", pin_memory=True)._pin
    batch = NeighborSampler([2]).sample(g, [1])
    inputs, _, [block] = transport.to_device(batch, torch.device("cpu", 0), pin=True)
    assert set(pinned) == {1}
    assert torch.equal(block.srcdata["x"], g.ndata["x"][inputs])
    assert pinned.count(2) == 1 and blocking and not any(blocking)


def test_a_batch_moves_inside_any_mapping_or_sequence():
    batch = MappingProxyType({"a": deque([torch.ones(1), "name"]), "b": (torch.ones(1),)})
    moved = transport.to_device(batch, torch.device("meta"))
    assert moved["a"][0].is_meta and moved["a"][1] == "name" and moved["b"][0].is_meta


def test_any_mapping_or_sequence_serves_as_a_dict_or_a_list():
    buys = [0, 1, 1], [0, 0, 1]
    g = minidgl.heterograph({("u", "buys", "i"): buys, ("i", "sold", "u"): buys[::-1]})
    g.nodes["u"].data["x"] = torch.ones(2)
    g.edges["buys"].data["w"] = g.edges["sold"].data["w"] = torch.arange(3.0)

    def run(mapping, sequence):
        fanouts = sequence([mapping({"buys": -1, "sold": -1})] * 2)
        nodes = NeighborSampler(fanouts, prefetch_node_feats=mapping({"u": sequence(["x"])}))
        edges = as_edge_prediction_sampler(nodes, "reverse_types", None, mapping({"buys": "sold"}))
        [(inputs, _, blocks)] = DataLoader(g, mapping({"buys": sequence([1])}), edges)
        seeds = mapping({"i": sequence([0])})
        best = minidgl.sampling.select_topk(g, mapping({"buys": 1, "sold": 0}), "w", seeds)
        walks = minidgl.sampling.random_walk(g, sequence([0]), metapath=sequence(["buys"]))[0]
        block = minidgl.to_block(best, seeds)
        return inputs, [x.edges(etype="buys") for x in (*blocks, best, block)], walks

    for sequence in tuple, deque:
        torch.testing.assert_close(run(MappingProxyType, sequence), run(dict, list))


class Whole(Sampler):
    def sample(self, g, indices):
        return g.clone()


def test_a_typed_graphs_own_fields_come_back_from_a_worker():
    g = minidgl.heterograph({("u", "buys", "i"): ([0], [0]), ("i", "sold", "u"): ([0], [0])})
    g.gdata["y"] = torch.tensor([7])
    [found] = DataLoader(g, [0], Whole(), num_workers=1)
    assert found.gdata["y"].tolist() == [7]
