"""The names of DGL's that minidgl lacks: what to tell someone who asks, and their stand-ins.

A stand-in fails when it is used, not when it is imported.
A name is suggested only if it does the same job. One that merely looks alike would mislead.
"""

import tomllib
from abc import ABCMeta
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from minidgl.base import DGLError
from minidgl.compat.catalogue import MODULES, VARIABLES, added_to, dotted, find, our_module

_TABLES = tomllib.loads(Path(__file__).with_name("advice.toml").read_text("utf-8"))
REMOVED, REMOVED_METHODS = _TABLES["removed"], _TABLES["removed_methods"]
REPLACED, LEFT_OUT = _TABLES["replaced"], _TABLES["left_out"]
_REASON = {word: reason for reason, words in LEFT_OUT.items() for word in words.split()}


@cache  # libraries probe with hasattr, batch after batch
def no_name(path: str, name: str) -> str:
    """The message for a name that is not in the module `path`, given from the top."""
    return f"minidgl has no {dotted(path, name)!r}. {_advice(path, name)}".strip()


def _advice(path: str, name: str) -> str:
    if instead := REMOVED.get(name) or REPLACED.get(name):
        return f"Use {instead}."
    homes = MODULES.get(path, {}).get(name, [])
    if homes and find(path, name) is not None:
        return "It exists only under the alias; see docs/porting.md."
    for word in ".".join([name, path, *homes[:1]]).split("."):
        if word in _REASON:
            return f"{_REASON[word]}."
    if "mpops" in homes:
        return f"Use minidgl.ops.{name}."
    if homes and name.endswith("Dataset"):
        return "Save its graphs with DGL's save_graphs, whose files minidgl.load_graphs reads."
    if homes:
        return "It is among the parts of DGL that are left out; see docs/porting.md."
    for where in ("", "nn", "data", "dataloading", "sampling", "function", "ops"):
        if name in MODULES[where] and name in vars(our_module(where)):
            return f"Use {dotted('minidgl', where, name)}."
    return ""


@cache
def dgl_methods() -> frozenset[str]:
    """The attributes that DGL's graphs have or once had, but for those that the alias adds."""
    names = MODULES["DGLGraph"].keys() - added_to("DGLGraph")
    return frozenset([*names, *REMOVED_METHODS])


def no_method(name: str, owner: str = "Graph") -> str:
    """The message for a missing attribute of a graph, or of a batch of edges or nodes."""
    reason = _REASON.get(name)
    if instead := REMOVED_METHODS.get(name):
        reason = f"Use {instead}"
    return f"minidgl's {owner} has no {name!r}." + (f" {reason}." if reason else "")


class Absent(ABCMeta):  # an ABCMeta, so that a subclass may have an abstract base too
    """The type of the stand-ins, which are classes so that they can be subclassed."""

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else cls._advice)


class AbsentValue(Absent):
    """The type of the stand-in for a variable. Comparing it raises: False could be wrong."""

    def _refuse(cls, *args: Any) -> NoReturn:
        raise DGLError(cls._advice)

    __eq__ = __bool__ = __contains__ = __getitem__ = __iter__ = _refuse
    __hash__ = Absent.__hash__


@cache
def stand_in(path: str, name: str) -> Absent:
    """A class that gives advice when it, or a subclass, is called."""
    advice = no_name(path, name)

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise DGLError(advice)

    kind = AbsentValue if (MODULES[path][name][0], name) in VARIABLES else Absent
    body = {"__module__": dotted("dgl", path), "__doc__": advice, "_advice": advice}
    return kind(name, (), body | {"__new__": refuse})
