import os
import re
import runpy
import statistics
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from minidgl.nn import GraphConv
from minidgl.teaching import demo

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ["gcn", "sgc", "custom_layer"]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *args])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def scores(output):
    return [float(score) for score in re.findall(r"seed \d+: ([\d.]+)%", output)]


def need(dataset):
    if not Path(os.environ.get("MINIDGL_DATA", ""), "planetoid", f"ind.{dataset}.allx").is_file():
        pytest.skip(f"needs the {dataset} files in MINIDGL_DATA")


@pytest.mark.parametrize("name", NAMES)
def test_learns_the_karate_club(name, run):
    (score,) = scores(run(name, "--dataset", "karate", "--device", "cpu"))
    assert score > 90


def test_prints_the_mean_beside_the_published_figure(run):
    need("cora")
    output = run("sgc", "--runs", "2")
    mean = re.search(r"cora: ([\d.]+)% ± [\d.]+ over 2 runs \(the SGC paper: 81.0%\)", output)[1]
    assert float(mean) == pytest.approx(statistics.mean(scores(output)), abs=0.06)


@pytest.mark.parametrize("args", [("--runs", "0"), ("--device", "abacus"), ("--dataset", "x")])
def test_bad_arguments_are_named(args, run, capsys):
    with pytest.raises(SystemExit):
        run("sgc", *args)
    assert args[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", ["gcn", "custom_layer"])
def test_model_is_the_papers_matrix_formula(name):
    g, classes = demo.load("karate")
    model = runpy.run_path(str(EXAMPLES / f"{name}.py"))["GCN"](34, 16, classes).eval()
    a = torch.zeros(34, 34).index_put(g.edges(), torch.tensor(1.0))
    s = a / torch.outer(a.sum(1), a.sum(1)).sqrt()
    x = torch.rand(34, 34)
    w1, w2 = model.parameters()
    torch.testing.assert_close(model(g, x.to_sparse()), s @ (s @ x @ w1).relu() @ w2)


@pytest.mark.parametrize(
    ("name", "train_in_demo"),
    [
        ("gcn", partial(demo.train_gcn, layer=partial(GraphConv, bias=False))),
        ("sgc", partial(demo.train_sgc, dataset="karate")),
        ("custom_layer", partial(demo.train_gcn, layer=demo.CustomConv)),
    ],
)
def test_the_demo_trains_the_same_model(name, train_in_demo, monkeypatch):
    def describe(model, optimizer, g, x, epochs):
        return model(g, x), optimizer.state_dict()["param_groups"], epochs

    monkeypatch.setattr(demo, "fit", describe)
    train = partial(runpy.run_path(str(EXAMPLES / f"{name}.py"))["train"], dataset="karate")
    results = []
    for function in train, train_in_demo:
        torch.manual_seed(0)
        results.append(function(*demo.load("karate")))
    torch.testing.assert_close(results[0][0], results[1][0])
    assert results[0][1:] == results[1][1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dataset", "published"),
    [
        ("gcn", "cora", 81.5),
        ("gcn", "citeseer", 70.3),
        ("sgc", "cora", 81.0),
        ("sgc", "citeseer", 71.9),
        ("custom_layer", "cora", 81.5),
    ],
)
def test_mean_of_ten_seeds_is_within_a_point_of_the_paper(name, dataset, published, run):
    need(dataset)
    found = scores(run(name, "--dataset", dataset, "--runs", "10"))
    assert len(found) == 10
    assert statistics.mean(found) == pytest.approx(published, abs=1)
