"""Every name that DGL has, in each module that has it, and what answers to it here.

Paths are from the top of the package, which is "". `DGLGraph`, `EdgeBatch` and `NodeBatch` are
listed as if they were modules.
"""

import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from minidgl.compat import extras
from minidgl.graph import Graph
from minidgl.runtime.imports import optional
from minidgl.runtime.moved import HOME

CLASSES = ("DGLGraph", "EdgeBatch", "NodeBatch")


@cache
def _read() -> tuple[dict[str, dict[str, list[str]]], dict[tuple[str, str], str]]:
    modules: dict[str, dict[str, list[str]]] = {}
    links = {}
    for line in Path(__file__).with_name("dgl_names.txt").read_text("utf-8").splitlines():
        if line.startswith("#"):
            continue
        where, _, found = line.partition(":")
        paths = [path.strip(".") for path in where.split()]
        # DGL shows its layers without `pytorch` too, and that is where ours live.
        paths += [p.replace(".pytorch", "") for p in paths if p.startswith("nn.pytorch.")]
        for path in paths:
            here = modules.setdefault(path, {})
            for name, _, target in (word.partition("=") for word in found.split()):
                if target:
                    links[path, name] = target
                else:
                    here[name] = paths
    for path in modules.keys() - {"", *CLASSES}:
        parent, _, name = path.rpartition(".")
        if name not in modules.get(parent, ()):  # a function may hide a module, as `batch` does
            links[parent, name] = path
    return modules, links


def modules() -> dict[str, dict[str, list[str]]]:
    """For each module of DGL's and each name in it, the modules that show it, its own first."""
    return _read()[0]


def links() -> dict[tuple[str, str], str]:
    """The module that each `(path, name)` stands for, where it stands for one."""
    return _read()[1]


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))


@cache
def our_module(path: str) -> ModuleType | None:
    """What `import minidgl.<path>` gives, if anything."""
    name = dotted("minidgl", path)
    parent = path.rpartition(".")[0]
    if name not in sys.modules and not hasattr(our_module(parent), "__path__"):
        return None
    return optional(HOME.get(name, name))


def find(path: str, name: str) -> Any:
    """Our object for `name` in DGL's module `path`, wherever we keep it, or None."""
    for where in [path, *modules().get(path, {}).get(name, [])]:
        found = vars(module).get(name) if (module := our_module(where)) else None
        if found is not None and not isinstance(found, ModuleType):
            return found
    if name in extras.__all__ and name in modules().get(path, ()):
        return getattr(extras, name)
    return None


@cache
def functions_as_methods() -> dict[str, Any]:
    """The methods of DGL's graphs that are functions here, and take the graph first."""
    missing = [name for name in modules()["DGLGraph"] if not hasattr(Graph, name)]
    return {name: f for name in missing if (f := find("", name) or find("sampling", name))}
