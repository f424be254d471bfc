"""Typed graphs give on another device what they give on the CPU. See `tests/gpu`."""

import random

import pytest
import torch

import minidgl
from tests.device import DEVICE
from tests.hetero.test_typed_against_dgl import CASES
from tests.hetero.twins import plain, twins


def batched(lib, g, rng):
    batch = lib.batch([g, g])
    return lib.unbatch(batch), lib.sum_nodes(batch, "h", ntype=g.ntypes[0])


def loaded(lib, g, rng):
    """The graph stays on the CPU, and its batches move."""
    loading = lib.dataloading
    sampler = loading.as_edge_prediction_sampler(
        loading.NeighborSampler([2]), "self", negative_sampler=loading.negative_sampler.Uniform(1)
    )
    seeds = {etype: range(g.num_edges(etype)) for etype in g.canonical_etypes}
    return [
        list(loading.DataLoader(x, seeds, sampler, g.device, batch_size=9)) for x in (g, g.cpu())
    ]


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE is None, reason="needs a GPU, or MINIDGL_SIMULATE=1")
@pytest.mark.parametrize("call", [*CASES.values(), batched, loaded])
def test_same_on_both_devices(call):
    for seed in range(4):
        found = []
        for device in "cpu", DEVICE:
            torch.manual_seed(0)
            found.append(plain(call(minidgl, twins(seed)[0][1].to(device), random.Random(seed))))
        torch.testing.assert_close(*found, check_device=False)
