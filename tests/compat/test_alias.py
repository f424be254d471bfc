"""The alias changes a whole process, so most of these start one."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import minidgl
from minidgl.__main__ import main

FROM_A_WORKER = f"minidgl.graph {minidgl.nn.GraphConv.__module__} 3"
WORKERS = """
import multiprocessing
import subprocess
import sys

import dgl
from dgl.nn.pytorch.conv import GraphConv


def describe(g):
    return type(g).__module__, GraphConv.__module__, dgl.add_self_loop(g).num_edges()


if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply_async(describe, [dgl.graph(([0], [1]))]).get(60), flush=True)
    subprocess.run([sys.executable, "-c", "import dgl.function as f; print(f.__name__)"], cwd="/")
"""


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True)


def succeeds(code):
    done = python("-c", dedent(code))
    assert done.returncode == 0, done.stderr


def test_the_tests_that_need_the_alias():
    done = python("-m", "minidgl", "run", "-m", "pytest", "-q", Path(__file__).with_name("aliased"))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alias_gives_minidgls_own_objects_by_every_path():
    succeeds("""
        import importlib.util, sys, minidgl
        assert "dgl" not in sys.modules and not any("shim" in path for path in sys.path)
        minidgl.alias_as_dgl()
        import dgl
        minidgl.alias_as_dgl()
        assert sys.modules["dgl"] is dgl and importlib.util.find_spec("dgl")
        import dgl.function as fn, dgl.nn.pytorch.conv.gatconv, dgl.backend
        from dgl import *
        from dgl._ffi.base import DGLError
        from dgl.batch import unbatch
        from dgl.heterograph import DGLGraph
        from dgl.nn.pytorch.glob import SumPooling
        assert fn is minidgl.function and DGLGraph is minidgl.Graph is dgl.DGLHeteroGraph
        assert dgl.nn.pytorch.conv.gatconv.GATConv is minidgl.nn.GATConv
        assert DGLError is minidgl.DGLError and SumPooling is minidgl.nn.SumPooling
        for name in "graph", "batch", "heterograph":  # modules too, in DGL
            assert getattr(dgl, name) is globals()[name] is getattr(minidgl, name)
            assert callable(globals()[name])
        assert dgl.__version__ == "1.1.3" != minidgl.__version__
    """)


def test_the_alias_refuses_to_follow_a_real_import(dgl):
    with pytest.raises(minidgl.DGLError, match="before any `import dgl`"):
        minidgl.alias_as_dgl()
    assert sys.modules["dgl"] is dgl


def test_run_is_like_python(tmp_path):
    (tmp_path / "helper.py").write_text("from dgl import graph")
    script = tmp_path / "my train.py"
    script.write_text(
        "import sys, helper\n"
        "print(__name__, __file__, sys.argv[1:], helper.graph.__module__)\n"
        "helper.graph(([-1], [0]))"
    )
    args = ["--help", "-m", "--", "a b"]
    done = python("-m", "minidgl", "run", script, *args)
    assert done.stdout == f"__main__ {script} {args} minidgl.convert\n"
    assert done.returncode == 1
    assert f'File "{script}", line 3' in done.stderr  # the script's errors keep their traceback


@pytest.mark.slow
def test_run_takes_a_module_and_passes_on_its_exit_status(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text("import sys, dgl; print(dgl.DGLGraph, sys.argv[1:]); exit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = python("-m", "minidgl", "run", "-m", "job", "-x")
    assert (done.returncode, done.stdout) == (3, "<class 'minidgl.graph.Graph'> ['-x']\n")


@pytest.mark.slow
def test_run_reaches_workers_and_subprocesses(tmp_path):
    (tmp_path / "train.py").write_text(WORKERS)
    done = python("-m", "minidgl", "run", tmp_path / "train.py")
    *workers, subprocess_line = done.stdout.splitlines()
    assert set(workers) == {FROM_A_WORKER}, done.stderr
    assert (done.returncode, subprocess_line) == (0, "minidgl.function")


@pytest.mark.slow
def test_the_alias_reaches_a_spawned_worker(tmp_path):
    (tmp_path / "work.py").write_text(WORKERS)
    succeeds(f"""
        import multiprocessing, sys, minidgl
        sys.path.append({str(tmp_path)!r})
        minidgl.alias_as_dgl()
        import work
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found = pool.apply_async(work.describe, [minidgl.graph(([0], [1]))]).get(60)
        assert found[1].startswith("minidgl")
    """)


@pytest.mark.parametrize(
    ("args", "message"),
    [([], "give a script"), (["nowhere.py"], "nowhere.py"), (["-m", "no_such_module"], "no_such")],
)
def test_run_names_what_it_cannot_find(args, message):
    with pytest.raises(SystemExit, match=message):
        main(["run", *args])
    assert not any("shim" in path for path in sys.path)
