import os
import re
import subprocess
import sys

import pooch
import pytest
import torch

from minidgl import DGLError
from minidgl.__main__ import main
from minidgl.teaching import demo


def test_demo_learns_the_karate_club_from_any_folder(tmp_path):
    command = [sys.executable, "-m", "minidgl", "demo"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}  # what a pipe has on Windows
    result = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, encoding="cp1252", check=True
    )
    rows = re.findall(r"(GCN|SGC) +(fused|custom) .* s +([\d.]+)%", result.stdout)
    assert [row[:2] for row in rows] == [("GCN", "fused"), ("SGC", "fused"), ("GCN", "custom")]
    assert all(float(accuracy) > 90 for *_, accuracy in rows)
    assert "34 nodes, 156 edges" in result.stdout
    assert result.stderr == ""


def test_missing_files_end_in_a_message_not_a_traceback(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path)
    monkeypatch.setattr(pooch, "retrieve", offline)
    with pytest.raises(SystemExit, match=r"^error: Could not download ind\.cora"):
        main(["demo", "--dataset", "cora"])


@pytest.mark.parametrize("argv", [[], ["dance"], ["demo", "--dataset", "reddit"]])
def test_bad_arguments_print_the_usage(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert "usage: python -m minidgl" in capsys.readouterr().err


def test_load_names_the_data_sets():
    with pytest.raises(DGLError, match="'karate', 'cora'"):
        demo.load("reddit")


def test_fit_never_learns_from_test_labels():
    g, classes = demo.load("karate")
    torch.manual_seed(0)
    accuracy = demo.train_sgc(g, classes, "karate")
    g.ndata["label"] = g.ndata["label"] ^ g.ndata["test_mask"]
    torch.manual_seed(0)
    assert demo.train_sgc(g, classes, "karate") == pytest.approx(100 - accuracy)


def test_sparse_dropout_drops_and_rescales_only_in_training():
    torch.manual_seed(0)
    x = torch.eye(1000).to_sparse()
    dropped = demo.dropout(x, 0.75, training=True).to_dense()
    assert dropped.unique().tolist() == [0, 4]
    assert 200 < dropped.diagonal().count_nonzero() == dropped.count_nonzero() < 300
    assert demo.dropout(x, 0.75, training=False).to_dense().equal(torch.eye(1000))
