"""The compiled back end among threads, processes and caches. Each program runs in a new process."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import minidgl
from minidgl import ops
from tests.reference import skewed_graph

START = """
import sys, torch, minidgl
from minidgl import ops

def check(edges=200_000):
    g = minidgl.graph(tuple(torch.randint(1000, (2, edges))), num_nodes=1000)
    assert torch.equal(ops.copy_u_sum(g, torch.ones(1000, 16))[:, 0], g.in_degrees().float())
"""


def run(folder, program, **env):
    script = folder / "program.py"
    script.write_text(START + program)
    env = {k: v for k, v in (os.environ | env).items() if not k.startswith("MINIDGL")}
    done = subprocess.run(
        [sys.executable, script], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_small_work_loads_no_compiler_and_much_of_it_does(tmp_path):
    run(
        tmp_path,
        """
assert not {"numba", "scipy", "networkx", "pooch", "torch._dynamo"} & set(sys.modules)
g = minidgl.add_self_loop(minidgl.rand_graph(3000, 10_000))
minidgl.nn.GATConv(64, 8, 8)(g, torch.ones(3000, 64)).sum().backward()
minidgl.nn.SGConv(3703, 6, k=2)(g, torch.ones(3000, 3703))
for _ in range(1000):
    ops.copy_u_max(minidgl.graph(([0], [1])), torch.ones(2, 500))
assert "numba" not in sys.modules
for _ in range(200):
    ops.copy_u_max(g, torch.ones(3000, 64))
assert "numba" in sys.modules
""",
    )


@pytest.mark.slow
def test_workers_after_the_parent_has_used_the_kernels(tmp_path):
    run(
        tmp_path,
        """
import multiprocessing

def collate(_):
    check()
    return 1

def child(g, x, expected):  # uses no threaded op of torch's own, which would hang after a fork
    assert ops.copy_u_sum(g, x)[:5].tolist() == expected

if __name__ == "__main__":
    check()
    for method in "fork", "spawn":
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=collate, multiprocessing_context=method, timeout=60
        )
        assert sum(loader) == 4
    g, x = minidgl.rand_graph(1000, 200_000), torch.randn(1000, 16)
    args = g, x, ops.copy_u_sum(g, x)[:5].tolist()
    process = multiprocessing.get_context("fork").Process(target=child, args=args, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
""",
    )


@pytest.mark.slow
def test_the_cache_is_used_and_survives_damage(tmp_path):
    cache = tmp_path / "cache"
    debug = {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in run(tmp_path, "check()", **debug)
    assert "data saved" not in run(tmp_path, "check()", **debug)
    for pattern in "*.nbc", "*.nbi":
        for path in cache.rglob(pattern):
            path.write_bytes(path.read_bytes()[:50])
        assert "data saved" in run(tmp_path, "check()", **debug)
    assert "data saved" not in run(tmp_path, "check()", **debug)


@pytest.mark.slow
def test_an_install_with_nowhere_to_write(tmp_path):
    # Permissions do not stop root, so files stand where the folders would be made.
    package = tmp_path / "minidgl"
    shutil.copytree(
        Path(minidgl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in package / "kernels/cpu/__pycache__", tmp_path / "home":
        path.touch()
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    assert str(package) in run(tmp_path, "check(); print(minidgl.__file__)", **home)
    assert not list(tmp_path.rglob("*.nbi"))


def test_it_follows_torchs_thread_count(monkeypatch):
    from minidgl.kernels.cpu import driver

    g, x, before = skewed_graph(1000, 200_000), torch.randn(1000, 16), torch.get_num_threads()
    teams, results, start = [], [], driver._openmp
    if start is None:
        pytest.skip("this build of torch does not use OpenMP")
    monkeypatch.setattr(driver, "_openmp", lambda *args: (teams.append(args[2]), start(*args)))
    try:
        for count in 1, 3, 2:
            torch.set_num_threads(count)
            results.append(ops.copy_u_sum(g, x))
    finally:
        torch.set_num_threads(before)
    assert teams == [3, 2]
    monkeypatch.setattr(driver, "_openmp", None)
    assert all(torch.equal(result, ops.copy_u_sum(g, x)) for result in results)


def test_several_threads_share_a_new_graph():
    g, xs = skewed_graph(1000, 200_000), torch.randn(16, 1000, 16)

    def step(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(ops.copy_u_max(g, x).square().sum(), x)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(step, xs))
    torch.testing.assert_close(together, [step(x) for x in xs], rtol=0, atol=0)


def test_a_misspelt_back_end(monkeypatch):
    monkeypatch.setattr(minidgl.config, "backend", "cpu")
    with pytest.raises(minidgl.DGLError, match="backend='cpu'"):
        ops.copy_u_sum(minidgl.graph(([0], [1])), torch.ones(2))
