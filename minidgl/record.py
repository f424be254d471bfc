"""Which route each call took: what was fused, what was not, and why.

>>> import torch, minidgl, minidgl.function as fn
>>> g = minidgl.graph(([0, 1], [1, 2]))
>>> g.ndata["h"] = torch.ones(3, 4)
>>> g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
>>> last().route
'fused'
"""

import linecache
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch

from minidgl.core import hooks
from minidgl.runtime import private

F = TypeVar("F", bound=Callable[..., Any])


class Stop(NamedTuple):
    """Something that could not be fused, and the line of the user's code that did it."""

    reason: str
    file: str
    line: int
    code: str
    advice: str = ""
    """What to change, if anything."""

    @staticmethod
    def at(where: Any, reason: str, advice: str = "") -> "Stop":
        """A stop at a `(file, line)`, or at the start of a function."""
        if not isinstance(where, tuple):
            code = getattr(getattr(where, "forward", where), "__code__", None)
            where = (code.co_filename, code.co_firstlineno) if code else (name_of(where), 0)
        file, line = where
        return Stop(reason, file, line, linecache.getline(file, line).strip(), advice)

    def __str__(self) -> str:
        return f"{self.reason}\n  {self.file}:{self.line}: {self.code}\n  {self.advice}".rstrip()


@dataclass
class Call(hooks.Call):
    """The route of one `update_all`, `pull`, `push`, `send_and_recv` or `apply_edges`."""

    message: str
    """The name of the message function."""
    reduce: str | None
    """The name of the reduce function; None for `apply_edges`."""
    kernels: list[str] = field(default_factory=list)
    """The fused kernels that ran, such as `sum(u * e)`."""
    buckets: int = 0
    """How many degree buckets the reducer was called on; 0 if it was fused."""
    edge_shapes: list[tuple[int, ...]] = field(default_factory=list)
    """The shapes of the tensors that were made with a row per edge."""
    edge_bytes: int = 0
    """Their total size."""
    stops: list[Stop] = field(default_factory=list)
    """What prevented fusion."""
    tiles: int = 0
    """How many tiles of edges ran torch code that was never stored whole."""
    schedules: list[Any] = field(default_factory=list)
    """What the compiler made of custom functions. Each has the formulas `before` and `after`."""

    def on_edges(self, x: torch.Tensor) -> torch.Tensor:
        """Note that `x` was made, and return it."""
        if not private.compiling():
            self.edge_shapes.append(tuple(x.shape))
            self.edge_bytes += x.numel() * x.element_size()
        return x

    @property
    def route(self) -> str:
        """`"fused"`, `"partly fused"` or `"generic"`."""
        if not self.buckets and not self.stops:
            return "fused"
        return "partly fused" if self.kernels else "generic"

    def __str__(self) -> str:
        lines = [f"{self.message}{' -> ' + self.reduce if self.reduce else ''}: {self.route}"]
        lines += [f"kernel: {kernel}" for kernel in self.kernels]
        if self.tiles:
            lines.append(f"tiles: {self.tiles}")
        if self.buckets:
            lines.append(f"degree buckets: {self.buckets}")
        if self.edge_shapes:
            shapes = ", ".join(map(str, self.edge_shapes))
            lines.append(f"on edges: {shapes}; {self.edge_bytes:,} bytes")
        lines += map(str, self.schedules)
        for i, stop in enumerate(self.stops):
            is_said = any(stop.advice == earlier.advice for earlier in self.stops[:i])
            lines.append(f"not fused: {stop._replace(advice='') if is_said else stop}")
        return "\n".join(lines)


class _Log(threading.local):
    last: Call | None = None
    open: tuple[list[Call], ...] = ()
    watcher: Callable[..., Any] | None = None


_log = _Log()


def last() -> Call | Any:  # `Any` for None, so that callers need not test for it
    """This thread's latest call, or None. Calls inside `torch.compile` are not recorded."""
    return _log.last


@contextmanager
def _setting(**values: Any) -> Iterator[None]:
    outer = {name: getattr(_log, name) for name in values}
    vars(_log).update(values)
    try:
        yield
    finally:
        vars(_log).update(outer)


@contextmanager
def calls() -> Iterator[list[Call]]:
    """A list that gains each call that this thread makes inside the block."""
    found = list[Call]()
    with _setting(open=(*_log.open, found)):
        yield found


def watching(watcher: Callable[..., Any] | None) -> AbstractContextManager[None]:
    """Route this thread's calls through `watcher(function, *args, **kwargs)`, which makes the call.

    `function` is the engine's `update_all` or `apply_edges`, or one of the public ops. Calls
    made from inside the watcher are not watched.
    """
    return _setting(watcher=watcher)


def paused() -> AbstractContextManager[None]:
    """Neither record nor watch this thread's calls inside the block."""
    return _setting(last=_log.last, open=(), watcher=None)


def is_watched() -> bool:
    """Whether a call must go through `watch`."""
    return not private.compiling() and _log.watcher is not None


def watch(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Have the watcher make this call."""
    watcher: Any = _log.watcher
    with watching(None):
        return watcher(function, *args, **kwargs)


def watched(function: F) -> F:
    """Let `watching` see the calls of `function`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return watch(function, *args, **kwargs) if is_watched() else function(*args, **kwargs)

    return cast(F, call)


def add(call: Call) -> None:
    """Note a call that has finished."""
    if not private.compiling():
        _log.last = call
        for found in _log.open:
            found.append(call)


def name_of(function: object) -> str:
    """What to call a function in records and errors."""
    return getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__)
