"""The examples of graph classification and of link prediction."""

import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import minidgl
from minidgl.teaching import demo

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture
def result(monkeypatch, capsys):
    def result(name, needs, *args):
        if needs and not Path(os.environ.get("MINIDGL_DATA", ""), needs).exists():
            pytest.skip(f"needs {needs} in MINIDGL_DATA")
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *args])
        example(name).main()
        return float(re.search(r": ([\d.]+)%", capsys.readouterr().out.splitlines()[-1])[1])

    return result


def test_gin_scores_a_graph_alike_alone_and_in_a_batch():
    graphs = [minidgl.rand_graph(n, 2 * n) for n in (4, 9, 6)]
    for g in graphs:
        g.ndata["attr"] = torch.randn(g.num_nodes(), 3)
    model = example("gin").GIN(3, 8, 2).eval()
    torch.testing.assert_close(model(minidgl.batch(graphs)), torch.cat([*map(model, graphs)]))


def test_the_folds_share_out_every_graph_and_class():
    labels = (torch.arange(95) < 30).long()
    folds = example("gin").split(labels)
    assert sorted(i for fold in folds for i in fold) == list(range(95))
    assert [int(labels[fold].sum()) for fold in folds] == [3] * 10


def test_hidden_links_are_not_in_the_training_graph_either_way():
    g, _ = demo.load("karate")
    known, (u, v), seen = example("link_prediction").split(g)
    assert (len(known[0]), len(u)) == (66, 12)
    assert g.has_edges_between(u, v).all()
    assert not seen.has_edges_between(torch.cat([u, v]), torch.cat([v, u])).any()


def test_auc_counts_pairs():
    positive, negative = torch.tensor([3.0, 1.0]), torch.tensor([2.0, 1.0])
    assert example("link_prediction").auc(positive, negative) == 100 * 2.5 / 4


@pytest.mark.parametrize(("name", "option"), [("gin", "--epochs"), ("link_prediction", "--runs")])
def test_bad_arguments_are_named(name, option, result, capsys):
    with pytest.raises(SystemExit):
        result(name, None, option, "0")
    assert f"{option} is 0" in capsys.readouterr().err


@pytest.mark.slow
def test_gin_learns_mutag(result):
    assert result("gin", "gin/MUTAG") > 80  # the larger class is 66.5%


@pytest.mark.slow
def test_link_prediction_learns_cora(result):
    assert result("link_prediction", "planetoid/ind.cora.allx") > 86
