"""The lists of names in docs/porting.md are true."""

import re
from importlib import import_module
from itertools import product
from operator import attrgetter
from pathlib import Path

import pytest

import minidgl
from minidgl.compat.advice import DGL_METHODS, LEFT_OUT, REPLACED, REPLACED_METHODS

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text("utf-8")


def rows(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]


def names(cell):
    for pattern in re.findall(r"`(.*?)`", cell):
        parts = [part.split(",") for part in re.split(r"[{}]", pattern)]
        yield from map("".join, product(*parts))


def has(root, path):
    """Whether `path` leads anywhere from `root`, which is minidgl or DGL."""
    at = root
    for name in re.sub(r"^Graph\.", "DGLGraph.", path.removeprefix("minidgl.")).split("."):
        if not hasattr(at, name):
            return False
        at = getattr(at, name)
    return True


WORKS = [
    f"{at}.{n}" for where, cell in rows("What works") for at in names(where) for n in names(cell)
]
ABSENT = [name for _, cell in rows("What is absent") for name in names(cell)]
REMOVED = [name for cell, _ in rows("Removed spellings") for name in names(cell)]


def test_what_works_exists():
    assert len(WORKS) > 400
    assert [name for name in WORKS if not has(minidgl, name)] == []


def test_what_is_absent_or_removed_does_not():
    assert ABSENT and REMOVED
    assert [name for name in ABSENT + REMOVED if has(minidgl, name)] == []


def test_the_page_is_right_about_dgl(dgl):
    import_module("dgl.nn")
    older_or_newer = {"copy_src", "copy_edge", "src_mul_edge", "GatedGCNConv"}
    only_ours = {name.rpartition(".")[2] for name in WORKS if not has(dgl, name)}
    assert only_ours == older_or_newer | {"Identity"}  # which DGL has in nn.pytorch.utils alone
    unloaded = {"sparse", "graphbolt", "nn.mxnet", "nn.tensorflow"}
    assert {name for name in ABSENT if not has(dgl, name)} <= unloaded
    assert [name for name in REMOVED if has(dgl, name)] == []


@pytest.mark.parametrize("name", REMOVED)
def test_a_removed_spelling_raises_its_replacement(name):
    owner = minidgl.Graph() if name.startswith("Graph.") else minidgl
    with pytest.raises(AttributeError, match=r"\. Use "):
        attrgetter(name.removeprefix("Graph."))(owner)


def test_no_advice_is_kept_for_a_name_that_exists():
    assert [name for name in DGL_METHODS if hasattr(minidgl.Graph, name)] == []
    modules = [minidgl, minidgl.nn, minidgl.data, minidgl.dataloading, minidgl.function]
    gone = [*REPLACED, *(name for _, names, _ in LEFT_OUT for name in names.split())]
    assert [name for name in gone if any(hasattr(module, name) for module in modules)] == []


def test_the_page_lists_every_replaced_method():
    assert {f"Graph.{name}" for name in REPLACED_METHODS} <= set(REMOVED)


def test_advice_beats_a_name_that_only_looks_alike():
    with pytest.raises(AttributeError, match=r"Use minidgl\.unbatch"):
        minidgl.slice_batch(minidgl.Graph(), 0)
    with pytest.raises(AttributeError, match="no incidence matrix"):
        minidgl.Graph().inc("in")
