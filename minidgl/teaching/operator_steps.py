"""Any watched call, put as a message, a reduce and an update function on some edges."""

import inspect
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.core.udf import EdgeBatch, Fields, Selection
from minidgl.function import Message, Reduce
from minidgl.ops.definition import Definition, selection
from minidgl.record import Call, name_of


class Job(Definition):
    """What a call computes."""

    def __str__(self) -> str:
        if self.name.startswith("ops."):
            return self.name
        functions = [spelling(f) for f in (self.message, self.reduce, self.update) if f is not None]
        return f"{self.name}({', '.join(f.removesuffix('()') for f in functions)})"


class Dice:
    """The state of the global random generators of torch, NumPy and Python."""

    def __init__(self) -> None:
        self.cpu, self.numpy = torch.get_rng_state(), np.random.get_state()
        self.python = random.getstate()
        self.cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.cuda)
        np.random.set_state(self.numpy)
        random.setstate(self.python)


class Seen(NamedTuple):
    """A call that has been made."""

    job: Job
    result: Fields
    call: Call
    dice: Dice
    """The generators as they were before it."""
    modules: list[nn.Module]
    """Those that were running, innermost first."""


def spelling(function: object) -> str:
    """A built-in as it was written, and a custom function by its name."""
    if isinstance(function, Message | Reduce):
        return repr(function)
    return f"{name_of(function)}()"


def as_they_are(args: tuple) -> tuple:
    """`args` with frames of their own, which a function's writes to `edges.data` do not reach."""
    return tuple(
        x._replace(src=x.src.copy(), dst=x.dst.copy(), edges=x.edges.copy())
        if isinstance(x, Selection)
        else x
        for x in args
    )


def job_of(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Job:
    """The job of `function(*args, **kwargs)`, a call of the engine or of a public op."""
    define = getattr(function, "definition", None) or _OPS.get(function.__name__)
    if define is None:
        return Job(function.__name__, *args)
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return Job(*define(*bound.args, **bound.kwargs))


def _aligned(*tensors: Tensor) -> list[Tensor]:
    """The tensors with equally many axes, so that they broadcast as built-ins do."""
    rank = max(x.dim() for x in tensors)
    return [x.reshape(len(x), *(1,) * (rank - x.dim()), *x.shape[1:]) for x in tensors]


def _typed_spmm(
    graph: Any, x: Tensor, weight: Tensor, kinds: Tensor, scale: Tensor | None, reduce: str
) -> Job:
    operands = [("u", "x", x), ("e", "kind", torch.as_tensor(kinds, device=x.device).flatten())]
    on = selection(graph, operands + ([] if scale is None else [("e", "w", scale)]))

    def by_kind(edges: EdgeBatch) -> Fields:
        rows = edges.src["x"]
        if scale is not None:
            rows = torch.mul(*_aligned(rows, edges.data["w"]))
        return {"m": ops.gather_mm(rows, weight, idx_b=edges.data["kind"])}

    return Job("ops.typed_spmm", on, by_kind, Reduce(reduce, "m", "out"))


_OPS: dict[str, Callable[..., Job]] = {
    "typed_spmm": _typed_spmm,
}
