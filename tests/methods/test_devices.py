"""Moving a graph makes the host wait for nothing."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import minidgl
from minidgl.structure.categories import with_words

ON_THE_SIMULATOR = """
from tests.gpu import simulator
import torch, minidgl
from minidgl.structure.categories import with_words

g = minidgl.graph(([0, 1, 1], [1, 0, 1]))
g.ndata["h"], g.gdata["y"] = torch.ones(2), with_words(torch.tensor([1]), "ab")
batch = minidgl.batch([g, g])
moved = batch.to("sim", non_blocking=True)
assert not moved.has_zero_in_degree and not moved.add_self_loop().has_zero_in_degree
total = minidgl.sum_nodes(moved, "h")
assert set(simulator.waits) == {"copy to sim"}, simulator.waits
assert total.tolist() == [2, 2] and moved.gdata["y"].device == moved.device
assert minidgl.categories(moved.gdata["y"]) == ["a", "b"]
with torch.device("sim"):
    made = minidgl.graph(([0], [1])), minidgl.graph([(0, 1)]), minidgl.Graph()
    for g in *made, minidgl.heterograph({("a", "r", "b"): ([0], [1])}):
        assert g.device == moved.device
    assert minidgl.graph(batch.edges()).device == minidgl.graph([], device="cpu").device
"""


@pytest.mark.slow
def test_on_the_simulator():
    command, root = [sys.executable, "-c", ON_THE_SIMULATOR], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_copy_is_non_blocking(monkeypatch):
    g = minidgl.batch([minidgl.graph(([0], [1]))] * 2)
    g.ndata["h"], g.gdata["y"] = torch.ones(4), torch.ones(2)
    g.create_formats_()
    to, seen = torch.Tensor.to, []

    def spy(x, *args, **kwargs):
        seen.extend([kwargs.get("non_blocking")] * (x.numel() > 0))
        return to(x, *args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "to", spy)
    g.to("meta", non_blocking=True)
    assert seen == [True] * 8  # two ends, three arrays of the CSC, the sizes and two fields


def test_pinning_copies_the_ids_and_the_fields(monkeypatch):
    g, pinned = minidgl.graph(([0], [1])), []
    g.ndata["h"], g.gdata["y"] = with_words(torch.tensor([0, 1]), "ab"), torch.ones(1)
    g.ndata["p"] = parameter = torch.nn.Parameter(torch.ones(2))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x + 0) or pinned[-1])
    assert g.pin_memory_() is g and g.ndata["p"] is parameter
    held = g.topology.src, g.topology.dst, g.ndata["h"], g.gdata["y"]
    assert set(map(id, held)) == set(map(id, pinned))
    assert minidgl.categories(g.ndata["h"]) == ["a", "b"]
