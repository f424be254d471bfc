"""DGL's rarer import paths, and errors that explain the names that lead nowhere."""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import torch

from minidgl import nn
from minidgl.compat.advice import advice, no_method
from minidgl.graph import Graph

# The modules that DGL has too. Paths are from the top of the package, which is "".
PUBLIC = [
    "",
    *("function", "nn", "ops", "data", "dataloading", "sampling", "transforms", "utils"),
    *("base", "convert", "init", "random", "udf", "structure.frame"),
    *("transforms.readout", "transforms.traversal"),
    *("compat.backend", "data.citation_graph", "data.utils", "dataloading.negative_sampler"),
    *(f"nn.{name}" for name in ("functional", "conv", "glob", "utils", "pytorch")),
    *(f"nn.pytorch.{name}" for name in ("conv", "glob", "utils")),
]
# Our module, and the other modules of DGL whose names it holds.
_HOMES = {
    "": "batch convert generators heterograph propagate subgraph transform _ffi",
    "base": "_ffi.base",
    "structure.frame": "frame",
    "transforms.readout": "readout",
    "transforms.traversal": "traversal",
    "compat.backend": "backend",
    "data.utils": "data.graph_serialize",
    "dataloading": "dataloading.base dataloading.dataloader dataloading.neighbor_sampler",
    "function": "function.message function.reducer",
    "nn.functional": "nn.softmax nn.pytorch.softmax",
    "ops": "ops.edge_softmax ops.sddmm",
    "sampling": "sampling.neighbor sampling.randomwalks",
    "transforms": "transforms.module",
}
HOME = {path: home for home, paths in _HOMES.items() for path in paths.split()}
HOME |= {f"nn.pytorch.conv.{n.lower()}": "nn.conv" for n in nn.conv.__all__}


def _full(path: str) -> str:
    return f"minidgl.{path}".rstrip(".")


def install() -> None:
    """Make the paths in `HOME` importable, and a missing name an error that gives advice."""
    for path, module in {path: import_module(_full(path)) for path in PUBLIC}.items():
        vars(module).setdefault("__getattr__", partial(_find, path))
        # `from module import name` hides the AttributeError, but for a package it asks `_Refuse`.
        vars(module).setdefault("__path__", [])
    for path, home in HOME.items():
        parent = sys.modules[_full(path.rpartition(".")[0])]
        if PathFinder.find_spec(_full(path), parent.__path__) is None:
            sys.modules[_full(path)] = import_module(_full(home))
    sys.meta_path.append(_Refuse())
    # Set here, because a type checker that saw it would accept every misspelt method.
    Graph.__getattr__ = _no_graph_attribute  # type: ignore[attr-defined]


def _find(path: str, name: str) -> Any:
    """A module's `__getattr__`."""
    if module := sys.modules.get(f"{_full(path)}.{name}"):
        return module
    if not path and name in ("teaching", "explain", "check_layer"):
        teaching = import_module("minidgl.teaching")
        return vars(teaching).get(name, teaching)
    if name.startswith("__"):
        raise AttributeError(f"module {_full(path)!r} has no attribute {name!r}")
    if path in HOME and name in (home := vars(sys.modules[_full(HOME[path])])):
        return home[name]
    raise AttributeError(no_name(_full(path), name))


@cache
def no_name(module: str, name: str) -> str:
    """The message for a name that `module` lacks."""
    candidates = (
        f"{where}.{known}"
        for where in [module, *map(_full, PUBLIC)]
        for known, value in vars(sys.modules[where]).items()
        # Nearby, any of our own names will do; further off, only the same one.
        if _is_ours(known, value) and (where == module or known == name)
    )
    message = f"{module} has no {name!r}. {advice(name, candidates)}"
    return message.replace("minidgl.compat.backend", "minidgl.backend")


def _is_ours(name: str, value: object) -> bool:
    origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return not name.startswith("_") and (origin is None or origin.startswith("minidgl"))


class _Refuse:
    """The last finder, reached once an import from this package has failed."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        parent, _, name = fullname.rpartition(".")
        module = sys.modules.get(parent)
        if module and "__getattr__" in vars(module):
            ours = "minidgl" if vars(module).get("_is_minidgl") else module.__name__
            if ours.partition(".")[0] == "minidgl":
                raise ModuleNotFoundError(no_name(ours, name))


def _no_graph_attribute(self: Graph, name: str) -> Any:
    if torch.compiler.is_compiling():
        raise AttributeError(name)
    if name.startswith("_") or hasattr(type(self), name):  # a property's own error, say
        return object.__getattribute__(self, name)
    raise AttributeError(no_method(name))
