"""Stand-ins for the names of DGL's that minidgl lacks. They fail when used, not when imported."""

from abc import ABCMeta
from functools import cache
from typing import Any, NoReturn

from minidgl.base import DGLError
from minidgl.compat.advice import no_name
from minidgl.compat.catalogue import MODULES, VARIABLES, dotted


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
