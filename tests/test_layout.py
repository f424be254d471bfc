"""Importing minidgl changes nothing else, its optional parts can go, and old paths still work."""

import importlib
import os
import shutil
import subprocess
import sys
from inspect import ismodule
from operator import attrgetter
from pathlib import Path
from textwrap import dedent

import pytest

import minidgl
from minidgl.runtime.moved import HOME

PACKAGE = Path(minidgl.__file__).parent


def python(code, folder):
    """Run `code` on the minidgl in `folder`."""
    env = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", dedent(code)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_installs_no_hook_and_injects_nothing():
    code = """
        import inspect, sys, torch
        hooks = lambda: (sys.meta_path[:], sys.path_hooks[:], sys.path[:], __import__)
        before = hooks(), dir(torch.Tensor), dir(torch.nn.Module)
        import minidgl
        inspect.getmodule(compile("", "nowhere", "exec"))  # looks into every module
        later = {"minidgl.compat", "minidgl.teaching", "dgl", "numba", "scipy", "networkx"}
        assert not later & set(sys.modules), later & set(sys.modules)
        minidgl.alias_as_dgl, hasattr(minidgl, "sparse")  # these load compat/, which stays quiet
        assert before == (hooks(), dir(torch.Tensor), dir(torch.nn.Module))

        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") or ""
            if not file.startswith(minidgl.__path__[0]):
                continue
            assert ("__path__" in vars(module)) == file.endswith("__init__.py"), file
            if "__getattr__" in vars(module):
                assert module.__getattr__.__module__ == module.__name__, file
        for name, method in inspect.getmembers_static(minidgl.Graph, inspect.isfunction):
            assert not method.__module__.startswith("minidgl.compat"), name
    """
    python(code, PACKAGE.parent)


WITHOUT = """
    import sys
    # An editable install's finder would supply the removed folder from the checkout.
    sys.meta_path[:] = [f for f in sys.meta_path if "__editable__" not in repr(f)]
    import torch, minidgl
    from minidgl import *
    from minidgl.__main__ import main

    g = minidgl.add_self_loop(minidgl.graph(([0, 1], [2, 2])))
    g.ndata["h"] = torch.tensor([[1.0], [2.0], [4.0]])
    with minidgl.config.using(lowering="check"):
        g.update_all(lambda e: {"m": e.src["h"]}, lambda n: {"s": n.mailbox["m"].sum(1)})
    assert g.ndata["s"].tolist() == [[1], [2], [7]]
    assert minidgl.nn.GATConv(1, 2, 3)(g, g.ndata["h"]).shape == (3, 3, 2)
    assert not hasattr(minidgl, "nonsense")
    for name, part in ("explain", "teaching"), ("alias_as_dgl", "compat"):
        assert hasattr(minidgl, name) == (part != REMOVED), name
    open("empty.py", "w").close()
    commands = [("compat", "run empty.py"), ("compat", "check empty.py"), (None, "demo --help")]
    for part, command in commands + [("teaching", "demo")] * (REMOVED == "teaching"):
        try:
            said = str(main(command.split()))
        except SystemExit as stop:
            said = str(stop)
        assert ("was removed" in said) == (part == REMOVED), said
    assert "minidgl." + REMOVED not in sys.modules
"""


@pytest.mark.parametrize("part", ["compat", "teaching", "compiler"])
def test_the_rest_works_without(part, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "minidgl")
    shutil.rmtree(tmp_path / "minidgl" / part)
    python(WITHOUT.replace("REMOVED", repr(part)), tmp_path)


@pytest.mark.parametrize("path", HOME)
def test_another_path_leads_to_the_same_objects(path):
    module, home = map(importlib.import_module, (path, HOME[path]))
    names = [name for name, x in vars(home).items() if callable(x) or ismodule(x)]
    names = [name for name in names if name[0] != "_"]
    assert names
    assert all(getattr(module, name) is getattr(home, name) for name in names)


@pytest.mark.parametrize(
    "path",
    [
        *("readout.sum_nodes", "traversal.prop_nodes", "batching.unbatch", "errors.DGLError"),
        *("frame.zero_initializer", "formula.derivative", "backend.asnumpy", "demo.fit"),
        *("compat.alias_as_dgl", "teaching.explain", "nn.pytorch.softmax.edge_softmax"),
        *("nn.pytorch.conv.graphconv.GraphConv", "data.graph_serialize.load_graphs"),
        *("convert.create_block", "convert.to_networkx"),
    ],
)
def test_a_path_from_the_first_manual(path):
    module, _, name = f"minidgl.{path}".rpartition(".")
    found = {}
    exec(f"from {module} import {name}", found)
    exec(f"from {module} import *", starred := {})
    assert callable(found[name]) and found[name] is starred[name] is attrgetter(path)(minidgl)


def test_the_engines_modules_keep_the_paths_that_the_course_had():
    exec("from minidgl.passing import buckets, messages", found := {})
    exec("from minidgl.kernels import reference", found)
    assert all(found[x] is getattr(minidgl.core, x) for x in ("buckets", "messages", "reference"))


def test_importing_all_layers_hides_no_other_name():
    exec("import glob; from minidgl import explain, utils; from minidgl.nn import *", found := {})
    assert found["explain"] is minidgl.explain and found["utils"] is minidgl.utils
    assert found["glob"].__name__ == "glob"
    assert {"GraphConv", "GNNExplainer", "Set2Set", "edge_softmax"} <= set(found)
