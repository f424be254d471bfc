"""The examples on graphs with several relations."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from minidgl.nn import RelGraphConv
from tests.conftest import needed
from tests.reference import awkward_graph
from tests.test_task_examples import EXAMPLES, example


@pytest.fixture
def output(monkeypatch, capsys):
    def output(name, *args, needs=None):
        if needs and not Path(os.environ.get("MINIDGL_DATA", ""), needs).exists():
            pytest.skip(f"needs {needs} in MINIDGL_DATA")
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, args)])
        example(name).main()
        return capsys.readouterr().out.splitlines()

    return output


def test_the_one_hot_layer_is_a_relational_convolution():
    rgcn, g, etypes = example("rgcn"), awkward_graph(0), torch.arange(20) % 3
    ours, full = rgcn.OneHotConv(g, etypes, 4), RelGraphConv(7, 4, 3, bias=False)
    src, dst = g.edges()
    with torch.no_grad():
        full.linear_r.W[etypes, src] = ours.rows[ours.row_of_edge]
        full.loop_weight.copy_(ours.loop_weight)
    norm = rgcn.norm_by_relation(g, etypes)
    alike = (etypes[:, None] == etypes) & (dst[:, None] == dst)
    torch.testing.assert_close(norm, 1 / alike.sum(1, keepdim=True))
    torch.testing.assert_close(ours(g, norm), full(g, torch.eye(7), etypes, norm))


def test_filtered_ranks_skip_the_other_true_answers_and_halve_ties():
    kg = example("knowledge_graph")
    model, z = kg.Model(5, 2, width=5), torch.tensor([1.0, 2, 2, 3, 4])[:, None].expand(5, 5)
    model.relations.data = torch.tensor([1.0, -1])[:, None].repeat(1, 5)
    true = torch.tensor([[0, 0, 1], [0, 0, 4], [0, 1, 3], [1, 0, 3]])
    assert kg.filtered_ranks(model, z, true, true).tolist() == [2.5, 1, 4, 2]
    assert kg.both_ways(true[:1], 2).tolist() == [[0, 0, 1], [1, 2, 0]]


def test_the_knowledge_graph_model_learns_a_rule():
    kg, heads = example("knowledge_graph"), torch.arange(4, 44)
    facts = torch.stack([heads, torch.zeros_like(heads), heads % 4], 1)
    model = kg.Model(44, 2, width=10)
    assert kg.train(model, facts, 1, 40, minutes=10) == 40
    z = model.eval()(kg.both_ways(facts, 1))
    assert (1 / kg.filtered_ranks(model, z, facts, facts)).mean() > 0.4  # by chance, 0.1


def test_the_recommender_serves_from_a_fresh_process(output, tmp_path):
    needed("duckdb")
    output("recommender", "sample", tmp_path)
    [score] = output("recommender", "train", tmp_path, "--epochs", 5)
    assert float(re.search(r"([\d.]+)%", score)[1]) > 25  # by chance, 3.5
    lines = (tmp_path / "purchases.csv").read_text(encoding="utf-8").split()
    bought = {line.removeprefix("user-7,") for line in lines if line.startswith("user-7,")}
    with pytest.raises(SystemExit, match="exists"):  # it never overwrites a user's files
        output("recommender", "sample", tmp_path)
    for table in tmp_path.glob("*.csv"):
        table.unlink()
    asked = ["recommend", str(tmp_path), "--user", "user-7", "--top"]
    items = subprocess.check_output(
        [sys.executable, EXAMPLES / "recommender.py", *asked, "5"],
        text=True,
        env=os.environ | {"PYTHONPATH": str(EXAMPLES.parent)},
    ).split()
    assert items == output("recommender", *asked, 5)
    assert len(items) == 5 and all(item.startswith("maps-") for item in items)
    everything = output("recommender", *asked, 1000)
    assert len(everything) == 300 - len(bought) and not bought & set(everything)
    with pytest.raises(SystemExit, match="--user is 'nobody'"):
        output("recommender", "recommend", tmp_path, "--user", "nobody")


@pytest.mark.slow
def test_rgcn_is_within_two_points_of_the_paper(output):
    last = output("rgcn", "--runs", 10, needs="aifb")[-1]
    assert abs(float(re.search(r": ([\d.]+)%", last)[1]) - 95.8) < 2


@pytest.mark.slow
def test_link_prediction_learns_fb15k237(output):
    last = output("knowledge_graph", "--steps", 60, needs="fb15k-237")[-1]
    assert float(re.search(r"MRR ([\d.]+)", last)[1]) > 0.12  # by chance, 0.001
