"""Answer to the name `dgl`, when asked to."""

import os
import runpy
import sys
from collections.abc import Sequence
from functools import partial, reduce
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from minidgl.base import DGLError
from minidgl.compat import pickles
from minidgl.compat.advice import REMOVED, dgl_methods, no_method, no_name, stand_in
from minidgl.compat.catalogue import CLASSES, LINKS, MODULES, added_to, dotted, find, our_module
from minidgl.compat.spellings import ARGUMENTS, adapted
from minidgl.graph import Graph
from minidgl.runtime import private

DGL_VERSION = "1.1.3"  # the release whose behaviour we follow; programs branch on it
_SHIM = str(Path(__file__).with_name("shim"))


def alias_as_dgl() -> None:
    """Make `import dgl`, and every import below it, give minidgl from now on.

    This holds in the workers that `multiprocessing` starts too. Call it before the first
    `import dgl`; calling it again does nothing. A name of DGL's that minidgl lacks can then be
    imported and subclassed, and raises a `DGLError` with advice when it is called.
    """
    if (known := sys.modules.get("dgl")) is not None:
        if vars(known).get("_is_minidgl"):
            return
        raise DGLError(
            f"dgl has been imported already, from {vars(known).get('__file__')}, and its graphs "
            "do not mix with minidgl's. Call minidgl.alias_as_dgl() before any `import dgl`."
        )
    ours = {name: x for name, x in sys.modules.copy().items() if name.startswith("minidgl.")}
    _accept_old_arguments([sys.modules["minidgl"], *ours.values()])
    modules = {path: _module(path) for path in MODULES.keys() - {*CLASSES}}
    # A star brings what DGL's does, so our `config` or `nn` never replaces the program's own.
    top = vars(modules[""])
    below = {name for at, name in LINKS if not at and our_module(name)}
    top["__all__"] = sorted(name for name in {*top, *below} - {"nn"} if name[0] != "_")
    top.update(__version__=DGL_VERSION, __file__=sys.modules["minidgl"].__file__, _is_minidgl=True)
    sys.modules.update({name.removeprefix("mini"): module for name, module in ours.items()})
    sys.modules.update({dotted("dgl", path): module for path, module in modules.items()})
    sys.meta_path.append(_Removed())
    for owner, cls in CLASSES.items():
        for name, attribute in added_to(owner).items():
            setattr(cls, name, attribute)
    pickles.install()
    Graph.__getattr__ = _no_graph_attribute  # type: ignore[attr-defined]
    if _SHIM not in sys.path:
        sys.path.insert(0, _SHIM)  # a spawned worker inherits sys.path, but not sys.modules


def _accept_old_arguments(modules: list[ModuleType]) -> None:
    """Wrap what `ARGUMENTS` lists, wherever it is bound: `pickle` checks a function's identity."""
    for paths, adapter in ARGUMENTS:
        for *parents, name in (path.split(".") for path in paths.split()):
            owner = reduce(getattr, parents, sys.modules["minidgl"])
            wrapped = adapted(adapter, plain := getattr(owner, name))
            for holder in [owner, *(x for x in modules if vars(x).get(name) is plain)]:
                setattr(holder, name, wrapped)


def _module(path: str) -> ModuleType:
    """DGL's module `path`: our own of that name, if there is one, with all of DGL's names in it."""
    module = ours = our_module(path)
    if module is None or module.__name__ != f"minidgl.{path}":
        module = module_from_spec(ModuleSpec(dotted("dgl", path), None))
    names = vars(module)
    for name in MODULES[path]:
        if (found := find(path, name)) is not None:
            names[name] = found
    names.setdefault("__path__", [])  # Python asks `_Removed` only about a package's modules
    names.setdefault("__getattr__", partial(_find, path, None if ours is module else ours))
    return module


def _find(path: str, ours: ModuleType | None, name: str) -> Any:
    """A module's `__getattr__`. As on DGL, `hasattr` is false for a name that it does not have."""
    if name in MODULES[path]:
        return stand_in(path, name)
    if (target := LINKS.get((path, name))) is not None:
        return sys.modules[dotted("dgl", target)]
    if name.startswith("__"):
        raise AttributeError(f"module {dotted('dgl', path)!r} has no attribute {name!r}")
    if ours and hasattr(ours, name):
        return getattr(ours, name)
    raise AttributeError(no_name(path, name))


class _Removed:
    """An import finder that gives the advice, as `from dgl import x` drops an AttributeError's."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        parent, _, name = fullname.rpartition(".")
        top, _, below = parent.partition(".")
        if top in ("dgl", "minidgl") and name in REMOVED:
            raise ModuleNotFoundError(no_name(below, name))


def _no_graph_attribute(self: Graph, name: str) -> Any:
    if private.in_dynamo():
        raise AttributeError(name)
    if name not in dgl_methods() or hasattr(type(self), name):  # a property's own error, say
        return super(Graph, self).__getattr__(name)  # type: ignore[misc]
    raise AttributeError(no_method(name), name=name, obj=None)  # no "Did you mean"


def run(command: Sequence[str], module: bool = False) -> None:
    """Run a script or a module, and its arguments, with the alias in it and its subprocesses."""
    if not command:
        sys.exit("error: give a script, as in `python -m minidgl run train.py --epochs 10`.")
    target = command[0]
    if not (find_spec(target.partition(".")[0]) if module else os.path.exists(target)):
        sys.exit(f"error: there is no {'module' if module else 'file'} {target!r} to run.")
    if not module:
        # Where Python puts the script's folder, `python -m minidgl` has put the current one.
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(target).resolve().parent)]
    alias_as_dgl()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SHIM, os.getenv("PYTHONPATH")]))
    sys.argv = list(command)
    if module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(target), run_name="__main__")
