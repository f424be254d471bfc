import math
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import minidgl
from examples import fastgcn, graphsage, lightgcn
from minidgl.dataloading import FastGCNSampler
from minidgl.teaching import demo

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, args)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def accuracy(output):
    return float(re.search(r"Test accuracy.*?([\d.]+)%", output)[1])


def need(file):
    if not Path(os.environ.get("MINIDGL_DATA", ""), file).is_file():
        pytest.skip(f"needs {file} in MINIDGL_DATA")


def test_graphsage_learns_from_a_file_and_resumes(run, tmp_path):
    minidgl.save_graphs(tmp_path / "g.bin", demo.load("karate")[0])
    args = "--graph", tmp_path / "g.bin"
    run("graphsage", *args, "--epochs=3", "--checkpoint", tmp_path / "run.pt")
    resumed = run("graphsage", *args, "--checkpoint", tmp_path / "run.pt").splitlines()
    assert resumed[1:] == run("graphsage", *args).splitlines()[3:]
    assert accuracy(resumed[-1]) > 75


def test_layer_wise_inference_is_exact():
    g, model = demo.load("karate")[0], graphsage.SAGE(34, 8, 2)
    x = g.ndata["feat"]
    torch.testing.assert_close(model.predict(g, x, "cpu"), model([g, g], x))


def test_sgc_on_disk_learns_from_files(run, tmp_path):
    g = demo.load("karate")[0]
    np.save(tmp_path / "x.npy", g.ndata.pop("feat"))
    minidgl.save_graphs(tmp_path / "g.bin", g)
    files = "--graph", tmp_path / "g.bin", "--features", tmp_path / "x.npy"
    assert accuracy(run("sgc_on_disk", tmp_path / "y.npy", *files)) > 90


@pytest.mark.parametrize("name", ["graphsage", "sgc_on_disk"])
def test_a_files_dtypes_do_not_change_the_result(run, tmp_path, name):
    def output():
        minidgl.save_graphs(tmp_path / "g.bin", g)
        target = [tmp_path / "y.npy"] if name == "sgc_on_disk" else []
        return run(name, *target, "--graph", tmp_path / "g.bin", "--epochs=1")

    g = demo.load("karate")[0]
    g.ndata["label"] = torch.arange(34) % 2  # so that some predictions are wrong
    expected = output()
    g.ndata["feat"], g.ndata["label"] = g.ndata["feat"].half(), g.ndata["label"].int()[:, None]
    g.ndata["test_mask"] = g.ndata["test_mask"].long()
    assert output() == expected
    g.ndata["train_mask"] = torch.zeros(34)
    with pytest.raises(SystemExit, match="must each mark some nodes"):
        output()


def test_bad_paths_end_a_run_before_it_starts(run, tmp_path):
    with pytest.raises(SystemExit, match="not a folder"):
        run("graphsage", "--dataset=karate", "--checkpoint", tmp_path / "no" / "run.pt")
    np.save(path := tmp_path / "x.npy", np.eye(34))
    with pytest.raises(SystemExit, match="would overwrite"):
        run("sgc_on_disk", path, "--dataset=karate", "--features", path)
    assert np.array_equal(np.load(path), np.eye(34))


def test_fastgcn_with_many_draws_is_its_exact_model():
    g, model = demo.load("karate")[0], fastgcn.FastGCN(34, 16, 2)
    x = g.ndata["feat"]
    inputs, _, [block] = FastGCNSampler([10**9]).sample_blocks(g, g.nodes())
    estimate = model(block, fastgcn.smooth(g, x)[inputs])
    torch.testing.assert_close(estimate, model.exact(g, x), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_fastgcn_on_cora_reaches_the_paper(run):
    need("planetoid/ind.cora.allx")
    assert accuracy(run("fastgcn", "--runs=10")) > 85.0 - 1.5


def check_ins():
    """30 users of 50 items, each with 8 to train on and 3 to find."""
    items = torch.rand(30, 50).argsort(1)[:, :11]
    users = torch.arange(30)[:, None].expand_as(items)
    u, v = users[:, :8].flatten(), items[:, :8].flatten() + 30
    g = minidgl.graph((torch.cat([u, v]), torch.cat([v, u])), num_nodes=80)
    return g, items, (users[:, 8:].flatten(), items[:, 8:].flatten())


@pytest.mark.parametrize("k", [0, 3])
def test_lightgcn_is_the_papers_formula(k):
    g = minidgl.add_nodes(check_ins()[0], 1)
    a = torch.zeros(81, 81).index_put_(g.edges(), torch.ones(1))
    s = a / torch.outer(a.sum(1), a.sum(1)).sqrt().clamp(min=1)
    x = torch.randn(81, 4, requires_grad=True)
    outs = lightgcn.LightGCN(k)(g, x), sum(s.matrix_power(i) @ x for i in range(k + 1)) / (k + 1)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), x)) for y in outs])


@pytest.mark.filterwarnings("error")
def test_lightgcn_warns_of_edges_that_go_one_way():
    g, x = minidgl.graph(([0, 0, 1], [2, 3, 3])), torch.ones(4, 2)
    lightgcn.LightGCN()(minidgl.add_reverse_edges(g), x)
    with pytest.warns(UserWarning, match="add_reverse_edges"):
        lightgcn.LightGCN()(g, x)


def test_lightgcns_triples_and_metrics():
    (g, items, test), x = check_ins(), torch.randn(80, 4)
    for user, liked, other in lightgcn.triples(g, 30).tolist():
        assert liked - 30 in items[user, :8] and other >= 30 and other - 30 not in items[user, :8]
    recall = ndcg = 0
    for user in range(30):
        ranking = (x[30:] @ x[user]).argsort(descending=True).tolist()
        best = [item for item in ranking if item not in items[user, :8]][:20]
        places = [place for place, item in enumerate(best) if item in items[user, 8:]]
        recall += len(places) / 3 / 30
        ndcg += sum(1 / math.log2(p + 2) for p in places) / (1 + 1 / math.log2(3) + 1 / 2) / 30
    assert lightgcn.evaluate(g, x, 30, test) == pytest.approx((recall, ndcg), abs=1e-6)


def test_lightgcn_resumes_exactly(tmp_path, capsys):
    g, _, test = check_ins()
    early = lightgcn.train(g, 30, test, 2, tmp_path / "run.pt")
    assert "Recall@20" in capsys.readouterr().out  # the last epoch is always ranked
    resumed = lightgcn.train(g, 30, test, 5, tmp_path / "run.pt")
    assert "Resuming after epoch 2." in capsys.readouterr().out
    assert torch.equal(resumed, lightgcn.train(g, 30, test, 5)) and not torch.equal(resumed, early)


def test_gowalla_has_its_published_sizes():
    need("gowalla/train.txt")
    data = lightgcn.GowallaDataset()
    g, (users, items) = data[0], data.test_pairs
    assert (g.num_nodes(), g.num_edges(), len(users)) == (70_839, 2 * 810_128, 217_242)
    assert not g.has_edges_between(users, items + data.num_users).any()


def test_a_short_gowalla_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIDGL_DATA", str(tmp_path))
    (tmp_path / "gowalla").mkdir()
    for name in "train.txt", "test.txt":
        (tmp_path / "gowalla" / name).write_text("0 1 2\n1 3\n")
    with pytest.raises(minidgl.DGLError, match=r"train\.txt .* pairs is 3, not 810128"):
        lightgcn.GowallaDataset()
