"""The lists of names in docs/porting.md are true."""

import re
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest

import minidgl
from minidgl.compat import advice, catalogue, spellings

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


WORKS = [name for _, cell in rows("What works") for name in names(cell)]
ABSENT = [name for _, cell in rows("What is absent") for name in names(cell)]
OLDER = [name for cell, _ in rows("Older spellings") for name in names(cell)]
REMOVED = [name for cell, _ in rows("Removed spellings") for name in names(cell)]


def test_what_works_exists():
    assert len(WORKS) > 100
    assert [name for name in WORKS if not has(minidgl, name)] == []


def test_what_is_absent_or_removed_does_not():
    assert ABSENT and REMOVED
    assert [name for name in ABSENT + OLDER + REMOVED if has(minidgl, name)] == []


def test_the_page_is_right_about_dgl(dgl):
    for name in "nn", "geometry", "multiprocessing":
        import_module(f"dgl.{name}")
    # DGL 1.1.3 has no `sparse` for this torch.
    assert [n for n in WORKS if not has(dgl, n) and not n.startswith("sparse.")] == []
    unloaded = {"graphbolt", "nn.mxnet", "nn.tensorflow"}
    assert {name for name in ABSENT if not has(dgl, name)} <= unloaded
    assert [name for name in OLDER + REMOVED if has(dgl, name)] == ["to_simple_graph"]


@pytest.mark.parametrize("name", REMOVED)
def test_a_removed_spelling_has_a_replacement(name):
    path, _, name = name.rpartition(".")
    assert ". Use " in (advice.no_method(name) if path == "Graph" else advice.no_name(path, name))


def test_the_page_lists_every_removed_method():
    assert {f"Graph.{name}" for name in advice.REMOVED_METHODS} <= set(REMOVED)


def test_the_page_lists_the_older_spellings_of_the_table():
    classes = {
        "DGLGraph": "Graph.",
        "dataloading.pytorch": "dataloading.",
        "data": "data.",
        ".": "",
    }
    listed = {
        classes[where.split()[0]] + name
        for where, found in spellings.NAMES.items()
        for name in found
        if where.split()[0] in classes and name[0] != "_"
    }
    assert listed == {*OLDER, "dataloading.GraphDataLoader"}  # which has an old path


def test_no_advice_calls_a_present_name_absent():
    left_out = {word for words in advice.LEFT_OUT.values() for word in words.split()}
    assert [n for n in [*advice.REMOVED_METHODS, *left_out] if hasattr(minidgl.Graph(), n)] == []
    gone = {*advice.REMOVED, *advice.REPLACED, *left_out}
    paths = [path for path in catalogue.MODULES if catalogue.our_module(path)]
    assert [path for path in paths if path.rpartition(".")[2] in gone and path != "_ffi"] == []
    present = {(path, name) for path in paths for name in gone if catalogue.find(path, name)}
    assert {(path, name) for path, name in present if name != "DGLBlock"} == set()  # the alias's


def test_advice_suggests_only_names_that_exist():
    said = [*advice.REMOVED.values(), *advice.REMOVED_METHODS.values(), *advice.REPLACED.values()]
    text = re.sub(r"\bg\.", "minidgl.Graph.", " ".join([*said, *advice.LEFT_OUT]))
    suggested = re.findall(r"minidgl\.[\w.]*\w", text)
    assert len(suggested) > 12
    assert [name for name in suggested if not has(minidgl, name)] == []
