"""The compiled back end among threads, processes and caches. Each program runs in a new process."""

import compileall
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
from minidgl.runtime import threads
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
    script.write_text(START + program, "utf-8")
    env = {k: v for k, v in os.environ.items() if not k.startswith("MINIDGL")} | env
    done = subprocess.run(
        [sys.executable, script], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_size_of_a_call_alone_decides_whether_a_compiler_is_loaded(tmp_path):
    run(
        tmp_path,
        """
assert not {"numba", "scipy", "networkx", "pooch", "torch._dynamo"} & set(sys.modules)
g = minidgl.add_self_loop(minidgl.rand_graph(34, 156))
minidgl.nn.GATConv(64, 8, 8)(g, torch.ones(34, 64)).sum().backward()
for _ in range(1000):
    ops.copy_u_max(g, torch.ones(34, 64))
assert "llvmlite" not in sys.modules
check(1000)
assert "llvmlite" in sys.modules and "numba" not in sys.modules
""",
    )


@pytest.mark.parametrize("edges", [100, 200, 3000])
def test_a_call_gives_the_same_bits_from_its_first_time_to_its_last(edges):
    g, x, scores = skewed_graph(20, edges), torch.randn(20, 3, 7), torch.randn(20, 3, 1)
    first = ops.attention(g, scores, scores, x)
    assert all(torch.equal(first, ops.attention(g, scores, scores, x)) for _ in range(300))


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


SAMPLE = """
def sample():
    g = minidgl.rand_graph(5000, 120_000)
    found = minidgl.sampling.sample_neighbors(g, g.nodes(), 30)
    assert torch.equal(found.in_degrees(), g.in_degrees().clamp(max=30))
    assert found.subgraph(g.nodes()).num_edges() == found.num_edges()
"""


@pytest.mark.slow
def test_the_cache_is_used_and_survives_damage(tmp_path):
    cache, program = tmp_path / "cache", SAMPLE + "check(); sample()"

    def written():
        before = {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}
        run(tmp_path, program, NUMBA_CACHE_DIR=str(cache))
        files = [path for path in cache.rglob("*") if path.is_file()]
        return {path for path in files if path.stat().st_mtime_ns != before.get(path)}

    files = written()
    assert any(b"numba" in path.read_bytes() for path in files) and not written()

    def zeroed(data):  # in the machine code, where no parser would notice
        at = max(data.find(b"\x7fELF"), 0) + 128
        return data[:at] + bytes(256) + data[at + 256 :]

    for damage in zeroed, lambda data: data[:50]:
        for path in files:
            path.write_bytes(damage(path.read_bytes()))
        assert written() == files
    for path in files:  # whole, but anyone could have written it
        path.chmod(0o666)
    assert written() == files
    assert not written()


@pytest.mark.parametrize("switch", ["NUMBA_DISABLE_JIT=1", "MINIDGL_BACKEND=torch"])
@pytest.mark.slow
def test_nothing_is_compiled_when_that_is_switched_off(tmp_path, switch):
    program = SAMPLE + "check(); sample(); assert not {'numba', 'llvmlite'} & set(sys.modules)"
    run(tmp_path, program, **dict([switch.split("=")]))


def test_threads_lower_dense_messages_side_by_side(tmp_path):
    program = """
from concurrent.futures import ThreadPoolExecutor

sys.setswitchinterval(1e-5)
g, h, e = minidgl.rand_graph(30, 200), torch.randn(30, 8, requires_grad=True), torch.randn(200, 8)
inner, outer = torch.nn.Linear(24, 8), torch.nn.Linear(8, 8)
messages = [
    lambda edges: {"m": edges.src["h"] * outer(edges.data["e"]).sin()},
    lambda edges: {"m": outer(inner(torch.cat([edges.src["h"], edges.dst["h"], e], 1)).relu())},
]

def step(i):
    with g.local_scope():
        g.ndata["h"], g.edata["e"] = h, e
        g.update_all(messages[i % 2], lambda nodes: {"out": nodes.mailbox["m"].sum(1)})
        return g.ndata["out"], torch.autograd.grad(g.ndata["out"].square().sum(), h)

alone = [step(0), step(1)]
with ThreadPoolExecutor(4) as pool:
    torch.testing.assert_close(list(pool.map(step, range(300))), alone * 150, rtol=1e-3, atol=1e-3)
"""
    run(tmp_path, program)


@pytest.mark.slow
def test_first_calls_from_several_threads(tmp_path):
    program = """
from concurrent.futures import ThreadPoolExecutor

def custom():
    g = minidgl.graph(([0, 1], [2, 2]))
    g.ndata["h"] = torch.ones(3)
    g.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"o": n.mailbox["m"].sum(1)})
    assert g.ndata["o"].tolist() == [0, 0, 2]

with ThreadPoolExecutor(12) as pool:
    list(pool.map(lambda job: job(), [custom, check, sample, lambda: minidgl.explain] * 3))
"""
    run(tmp_path, SAMPLE + program, NUMBA_CACHE_DIR=str(tmp_path / "cache"))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_child_forked_at_any_time(tmp_path):
    """Before anything is compiled but torch's threads have run, and while a thread compiles."""
    program = """
import multiprocessing, threading, time

g, xs = minidgl.rand_graph(500, 40_000), [torch.ones(500, width) for width in range(9, 35)]

def work(xs):
    for x in xs:
        assert ops.copy_u_sum(g, x)[0, 0] == g.in_degrees(0)
    assert minidgl.sampling.sample_neighbors(g, [0], 2).num_edges() == 2

def fork():
    child = multiprocessing.get_context("fork").Process(target=work, args=[xs[:1]], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0

torch.ones(10**6).sum()
minidgl.config.backend = "numba"
assert "llvmlite" not in sys.modules
fork()
thread = threading.Thread(target=work, args=[xs[1:]])
thread.start()
for _ in range(3):
    time.sleep(0.1)
    fork()
"""
    run(tmp_path, program, NUMBA_CACHE_DIR=str(tmp_path / "cache"))


@pytest.mark.slow
def test_compiling_imports_nothing_outside_the_lock_that_a_fork_waits_for(tmp_path):
    program = """
from minidgl.runtime.imports import lock

g, loose = minidgl.rand_graph(500, 40_000), []
minidgl.config.backend = "numba"
sys.addaudithook(lambda event, args: event != "import" or lock._is_owned() or loose.append(args[0]))
ops.copy_u_sum(g, torch.ones(500, 9))
minidgl.sampling.sample_neighbors(g, [0], 2)
assert "numba" in sys.modules and not loose, loose
"""
    run(tmp_path, program)


@pytest.mark.slow
def test_an_install_with_nowhere_to_write(tmp_path):
    (tmp_path / "home").touch()  # permissions do not stop root, so a file blocks the folder
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    run(tmp_path, SAMPLE + "check(); sample()", **home)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["zip", "pyc"])
def test_an_install_without_sources_compiles_but_keeps_nothing(tmp_path, form):
    package, path = tmp_path / "site/minidgl", tmp_path / "site"
    shutil.copytree(
        Path(minidgl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    if form == "zip":
        path = shutil.make_archive(tmp_path / "archive", "zip", path)
    else:
        compileall.compile_dir(package, quiet=1, legacy=True)
        for source in list(package.rglob("*.py")):
            source.unlink()
    program = SAMPLE + "check(); sample(); print(minidgl.__file__, 'numba' in sys.modules)"
    env = {"PYTHONPATH": str(path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = run(tmp_path, program, PYTHONWARNINGS="error:minidgl could not", **env)
    assert printed.startswith(str(path)) and printed.endswith("True\n")
    assert not (tmp_path / "cache").exists()


BROKEN = {
    "absent": "sys.modules['llvmlite'] = None",
    "refusing": "import numba, llvmlite.binding as b; b.parse_assembly = lambda *_: 1 / 0",
}


@pytest.mark.parametrize("how", ["absent", pytest.param("refusing", marks=pytest.mark.slow)])
def test_an_llvmlite_that_cannot_build_means_a_slower_route_and_one_warning(tmp_path, how):
    program = """
import warnings

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    check(), check(300), sample()
    g = minidgl.graph((torch.arange(60_000) % 100,) * 2)
    x = torch.ones(100, 2, requires_grad=True)
    ops.copy_u_max(g, x).sum().backward()
    assert (x.grad == 1).all() and (ops.copy_e_sum(g, torch.ones(60_000)) == 600).all()
    assert ops.edge_softmax(g, torch.ones(60_000)).allclose(torch.tensor(1 / 600))
assert ["slower route" in str(x.message) for x in caught] == [True], caught
"""
    run(tmp_path, SAMPLE + BROKEN[how] + program, NUMBA_CACHE_DIR=str(tmp_path / "cache"))


@pytest.mark.slow
def test_kernels_need_no_typed_pointers(tmp_path):
    program = """
from llvmlite import ir

del ir.types._TypedPointerType.gep
ir.Type.as_pointer = lambda *_: ir.PointerType()
ir.Function.function_type = property(lambda self: self.ftype)
torch.set_num_threads(2)
check()
"""
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONWARNINGS": "error:minidgl could not"}
    run(tmp_path, program, **env)


def test_it_follows_torchs_thread_count(monkeypatch):
    g, x, before = skewed_graph(1000, 200_000), torch.randn(1000, 16), torch.get_num_threads()
    ops.copy_u_sum(g, x)
    teams, results, start = [], [], threads._openmp
    if start is None:
        pytest.skip("this build of torch does not use OpenMP")
    monkeypatch.setattr(threads, "_openmp", lambda *args: (teams.append(args[2]), start(*args)))
    try:
        for count in 1, 3, 2:
            torch.set_num_threads(count)
            results.append(ops.copy_u_sum(g, x))
    finally:
        torch.set_num_threads(before)
    assert teams == [3, 2]
    monkeypatch.setattr(threads, "_openmp", None)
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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_graphs_are_sent_to_a_new_process(tmp_path, method):
    program = """
def graphs():
    g = minidgl.graph(([0, 1, 2], [2, 0, 1]))
    g.ndata["h"] = torch.arange(3.0)
    typed = minidgl.heterograph({("a", "x", "b"): ([0], [1]), ("b", "y", "a"): ([1, 0], [0, 0])})
    batch = minidgl.batch([g, g])
    return [g, batch, minidgl.unbatch(batch)[1], g.subgraph([2, 0]), typed, typed["y"]]

def child(rank, sent):
    for ours, theirs in zip(graphs(), sent, strict=True):
        assert repr(ours) == repr(theirs) and ours.batch_size == theirs.batch_size
        for etype in ours.etypes:
            torch.testing.assert_close(ours.edges(etype=etype), theirs.edges(etype=etype))
    assert sent[2].ndata["h"].tolist() == [0, 1, 2] and sent[3].ndata["h"].tolist() == [2, 0]

if __name__ == "__main__":
    torch.multiprocessing.start_processes(child, (graphs(),), start_method=METHOD)
    loader = minidgl.dataloading.GraphDataLoader(
        graphs()[:1] * 4, batch_size=2, num_workers=1, multiprocessing_context=METHOD
    )
    assert [g.ndata["h"].tolist() for g in loader] == [[0, 1, 2] * 2] * 2
"""
    run(tmp_path, program.replace("METHOD", repr(method)))
