"""The example gives one result on any number of ranks and machines."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir

import numpy as np
import pytest

from tests.distributed.ranks import ENV, ROOT

EXAMPLE = ROOT / "examples" / "split_graph.py"
SMALL = "--side", 30


def train(*args):
    return runpy.run_path(str(EXAMPLE))["main"]([str(arg) for arg in (*SMALL, *args)])


def assert_same_scores(folder, *names):
    for name in names[1:]:
        np.testing.assert_allclose(np.load(folder / name), np.load(folder / names[0]), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gcn", "sgc", "mesh"])
def test_one_two_and_three_ranks(ranks, model, tmp_path):
    for count in 1, 2, 3:
        accuracies = ranks(count, train, "--model", model, "--scores", tmp_path / str(count))
        assert min(accuracies) > 0.8  # a node's own features give about 0.7
    assert_same_scores(tmp_path, "1", "2", "3")


def test_a_checkpoint_resumes_on_another_number_of_ranks(ranks, tmp_path):
    ranks(1, train, "--model", "mesh", "--epochs", 4, "--scores", tmp_path / "whole")
    saving = "--model", "mesh", "--checkpoint", tmp_path / "run.pt"
    ranks(3, train, *saving, "--epochs", 2)
    ranks(2, train, *saving, "--epochs", 4, "--scores", tmp_path / "resumed")
    ranks(1, train, *saving, "--epochs", 0, "--scores", tmp_path / "loaded")
    assert_same_scores(tmp_path, "whole", "resumed", "loaded")


@pytest.fixture
def namespaces():
    """Two network namespaces, 192.0.2.1 and 192.0.2.2, joined by a link that goes nowhere else."""
    names = [f"minidgl-{os.getpid()}-{i}" for i in (1, 2)]

    def ip(line, check=True):
        return subprocess.run(["ip", *line.split()], check=check, capture_output=True)

    with ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}", check=False)
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces: {error}")
        for i, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{i}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names


@pytest.mark.slow
def test_two_machines(namespaces, tmp_path):
    env, script = os.environ | ENV, [EXAMPLE, *SMALL, "--model", "mesh", "--epochs", 5, "--scores"]
    commands = [[sys.executable, *script, tmp_path / "alone"]]  # without torchrun
    for node, name in enumerate(namespaces):
        torchrun = "-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", node
        where = "--master-addr", "192.0.2.1", "--nproc-per-node", 1 + node
        inside = shutil.which("ip"), "netns", "exec", name, "env", "GLOO_SOCKET_IFNAME=wire"
        commands.append([*inside, sys.executable, *torchrun, *where, *script, tmp_path / "split"])
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        started = []
        for command in commands:
            started.append(subprocess.Popen(list(map(str, command)), env=env, **output))
            stack.enter_context(started[-1])
            stack.callback(started[-1].terminate)  # torchrun then ends its ranks
        said = [process.communicate(timeout=300)[0] for process in started]
    assert [process.returncode for process in started] == [0, 0, 0], "\n".join(said)
    assert "rank 0 of 3" in said[1]
    assert_same_scores(tmp_path, "alone", "split")


def manual(folder):
    page = (ROOT / "docs" / "distributed.md").read_text("utf-8")
    with chdir(folder):
        exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)), names := {})
    return names["loss"].item()


def test_the_manuals_code_runs(ranks, tmp_path):
    assert max(ranks(2, manual, tmp_path)) < 0.3
    assert np.load(tmp_path / "scores.npy").shape == (34, 2)
