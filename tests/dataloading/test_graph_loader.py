import pytest
import torch

import minidgl
from minidgl.dataloading import GraphDataLoader


def dataset(lib):
    samples = []
    for n in range(1, 6):
        g = lib.graph((torch.arange(n), torch.arange(n).flip(0)))
        g.ndata["x"] = torch.full((n, 2), float(n))
        samples.append((g, n % 2, {"name": f"g{n}", "weight": n / 2}))
    return samples


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_dgls(dgl, workers):
    ours = GraphDataLoader(dataset(minidgl), batch_size=2, num_workers=workers)
    theirs = dgl.dataloading.GraphDataLoader(dataset(dgl), batch_size=2)
    assert len(ours) == len(theirs) == 3
    for (a, label, extra), (b, their_label, their_extra) in zip(ours, theirs, strict=True):
        torch.testing.assert_close(
            [a.edges(), a.ndata["x"], a.batch_num_nodes(), label, extra["weight"]],
            [b.edges(), b.ndata["x"], b.batch_num_nodes(), their_label, their_extra["weight"]],
        )
        assert extra["name"] == their_extra["name"]


def test_torchs_samplers_and_a_custom_collate_work():
    some = torch.utils.data.SubsetRandomSampler([1, 3])
    [(graphs, _, _)] = GraphDataLoader(dataset(minidgl), sampler=some, batch_size=4)
    assert sorted(graphs.batch_num_nodes().tolist()) == [2, 4]
    assert list(GraphDataLoader(dataset(minidgl), collate_fn=len, batch_size=3)) == [3, 2]


def test_use_ddp_needs_a_process_group():
    with pytest.raises(minidgl.DGLError, match="init_process_group"):
        GraphDataLoader(dataset(minidgl), use_ddp=True)


def test_a_trainer_may_bring_its_own_distributed_sampler():
    """As Lightning does, when it makes the loader again."""
    samples = dataset(minidgl)
    sampler = torch.utils.data.DistributedSampler(samples, 2, 1, shuffle=False)
    batches = torch.utils.data.BatchSampler(sampler, 3, False)
    for given in {"sampler": sampler, "batch_size": 3}, {"batch_sampler": batches}:
        [(graphs, _, _)] = GraphDataLoader(samples, use_ddp=True, **given)
        assert graphs.batch_num_nodes().tolist() == [2, 4, 1]


def test_without_a_batch_size_samples_come_as_they_are():
    ligand, pocket = minidgl.rand_graph(4, 6), minidgl.rand_graph(20, 50)
    [(first, second)] = GraphDataLoader([(ligand, pocket)], batch_size=None)
    assert first is ligand and second is pocket
    assert next(iter(GraphDataLoader([ligand], batch_size=None))) is ligand
