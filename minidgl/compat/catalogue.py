"""Every name that DGL has or had, in each module that has it, and what answers to it here.

Paths are from the top of the package, which is "". The `CLASSES` are listed as if they were
modules.
"""

import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from minidgl.compat.spellings import NAMES
from minidgl.core.udf import EdgeBatch, NodeBatch
from minidgl.graph import Graph
from minidgl.runtime.imports import optional
from minidgl.runtime.moved import HOME
from minidgl.sparse import SparseMatrix

CLASSES = {"DGLGraph": Graph} | {cls.__name__: cls for cls in (EdgeBatch, NodeBatch, SparseMatrix)}


def _lines(file: str) -> list[tuple[str, str, str]]:
    lines = Path(__file__).with_name(file).read_text("utf-8").splitlines()
    return [line.partition(": ") for line in lines if not line.startswith("#")]


def _read() -> tuple[dict[str, dict[str, list[str]]], dict[tuple[str, str], str]]:
    modules: dict[str, dict[str, list[str]]] = {}
    links: dict[tuple[str, str], str] = {}
    ours = [(where, "", " ".join(names)) for where, names in NAMES.items()]
    for where, _, found in ours + _lines("dgl_names.txt"):
        paths = [path.strip(".") for path in where.rstrip(":").split()]
        # DGL shows its layers without `pytorch` too, and that is where ours live.
        paths += [p.replace(".pytorch", "") for p in paths if p.startswith("nn.pytorch.")]
        words = [word.partition("=") for word in found.split()]
        for path in paths:
            modules.setdefault(path, {}).update({name: paths for name, _, to in words if not to})
            links |= {(path, name): to for name, _, to in words if to}
    for path in modules.keys() - {"", *CLASSES}:
        parent, _, name = path.rpartition(".")
        if name not in modules.get(parent, ()):  # a function may hide a module, as `batch` does
            links[parent, name] = path
    return modules, links


# For each of DGL's modules and each name in it, the modules that show it, its own first. And for
# each `(path, name)` that stands for a module, that module's path.
MODULES, LINKS = _read()
# The source of the value of each of DGL's variables, or `?`, by its own module and its name.
VARIABLES = {at.rpartition(".")[::2]: value for at, _, value in _lines("dgl_constants.txt")}
# What the alias supplies, by module and name. A value is a literal, but for dtypes and slices.
_SUPPLIED = {key: eval(value, {"torch": torch}) for key, value in VARIABLES.items() if value != "?"}
for _where, _names in NAMES.items():
    _SUPPLIED |= {(at.strip("."), name): _names[name] for at in _where.split() for name in _names}


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))


@cache
def our_module(path: str) -> ModuleType | None:
    """What `import minidgl.<path>` gives, if anything."""
    name = dotted("minidgl", path)
    parent = path.rpartition(".")[0]
    if path.partition(".")[0] == "distributed":  # ours has nothing in common with DistDGL
        return None
    if name not in sys.modules and not hasattr(our_module(parent), "__path__"):
        return None
    return optional(HOME.get(name, name))


def find(path: str, name: str) -> Any:
    """Our object for `name` in DGL's module `path`, wherever we keep it, or None."""
    homes = [path, *MODULES.get(path, {}).get(name, [])]
    for where in homes:
        found = vars(module).get(name) if (module := our_module(where)) else None
        if found is not None and not isinstance(found, ModuleType):
            return found
    return next((_SUPPLIED[where, name] for where in homes if (where, name) in _SUPPLIED), None)


@cache
def added_to(owner: str) -> dict[str, Any]:
    """The attributes that the alias gives to one of the `CLASSES`."""
    missing = [name for name in MODULES[owner] if not hasattr(CLASSES[owner], name)]
    # Some methods of DGL's graphs are functions here, which take the graph first.
    functions = {name: find("", name) or find("sampling", name) for name in missing}
    return {name: f for name, f in functions.items() if f and owner == "DGLGraph"} | NAMES[owner]
