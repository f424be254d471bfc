"""Each operator says what it computes, as message passing. `explain` shows that definition."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import NamedTuple

import torch
from torch import Tensor

from minidgl.core.frame import Frame
from minidgl.core.udf import MessageFn, NodeFn, Selection
from minidgl.ops.operands import topology_of
from minidgl.record import F, watched


class Definition(NamedTuple):
    """A call as functions on some edges. Without `reduce`, its result stays on the edges."""

    name: str
    on: Selection
    message: MessageFn
    reduce: NodeFn | None = None
    update: NodeFn | None = None


def defined_by(define: Callable[..., Definition]) -> Callable[[F], F]:
    """Mark an operator whose result is the field `out` of `define(*its arguments)`."""

    def mark(operator: F) -> F:
        def definition(*args: object, **kwargs: object) -> Definition:
            given = signature(operator).bind(*args, **kwargs)
            given.apply_defaults()
            return define(*given.args, **given.kwargs)

        operator.definition = definition  # type: ignore[attr-defined]
        return watched(operator)

    return mark


def selection(graph: object, operands: Sequence[tuple[str, str, Tensor]]) -> Selection:
    """The edges of `graph`, with each `(place, field, tensor)` as a field."""
    topology, state = topology_of(graph), getattr(graph, "state", None)
    shared = state.src is state.dst if state else topology.num_src == topology.num_dst
    names = {"u": "srcdata", "v": "srcdata" if shared else "dstdata", "e": "edata"}
    frames = {p: Frame(name, topology.count(p), topology.device) for p, name in names.items()}
    for place, field, x in operands:
        frames[place][field] = x
    return Selection(topology, frames["u"], frames["v"], frames["e"], torch.int64, graph=graph)
