import subprocess
import sys

import pytest
import torch

import minidgl
from minidgl.data import KarateClubDataset


def test_is_a_sequence_of_one_graph():
    dataset = KarateClubDataset()
    (g,) = dataset
    assert (len(dataset), dataset.num_classes) == (1, 2)
    assert g is dataset[0]
    assert g.ndata["label"].bincount().tolist() == [17, 17]
    assert g.in_degrees()[[0, 33]].tolist() == [16, 17]
    with pytest.raises(IndexError, match="no graph 1"):
        dataset[1]


def test_transform_is_applied_to_the_stored_graph_on_every_access():
    dataset = KarateClubDataset(transform=minidgl.add_self_loop)
    assert dataset[0] is not dataset[0]
    assert dataset[0].num_edges() == 156 + 34


def test_transform_must_be_callable():
    with pytest.raises(minidgl.DGLError, match="transform='self_loop'"):
        KarateClubDataset(transform="self_loop")


def test_is_dgls(dgl):
    club = dgl.data.KarateClubDataset.__new__(dgl.data.KarateClubDataset)
    club.process()  # its constructor would make folders in the home directory
    ours, theirs = KarateClubDataset()[0], club._graph
    torch.testing.assert_close(ours.edges(), theirs.edges())
    torch.testing.assert_close(dict(ours.ndata), dict(theirs.ndata))


def test_import_leaves_the_heavy_libraries_unloaded():
    code = "import sys, minidgl.data; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "minidgl.data.citation_graph" in loaded
    assert not {"pooch", "scipy", "networkx", "requests"} & set(loaded)
