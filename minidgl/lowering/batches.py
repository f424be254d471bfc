"""Run a message function on a batch of lazy tensors."""

import weakref
from collections.abc import Callable
from functools import partial
from traceback import extract_tb
from typing import Any, TypeVar

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import messages
from minidgl.core.frame import Frame
from minidgl.core.udf import EdgeBatch, MessageFn, Selection
from minidgl.diagnostics import user_functions as checks
from minidgl.lowering.effects import Effects
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import EDGES, Lazy, Node, Refused
from minidgl.lowering.rules import can_be_lazy, on_edges, sample_like
from minidgl.lowering.trace import Trace, is_users
from minidgl.record import Call
from minidgl.runtime.private_lowering import untraced

T = TypeVar("T")
Messages = dict[str, Node | Tensor]  # a real tensor only if it is one that cannot be lazy


class LazyFrame(Frame):
    """Fields of a batch. It holds their nodes, so only the user keeps a lazy tensor alive."""

    def __init__(
        self, trace: Trace, name: str, rows: int, fields: Any, make: Callable[[str], Node | Tensor]
    ) -> None:
        super().__init__(name, rows, trace.fuser.topology.device)
        self.trace, self.make, self.columns = trace, make, dict.fromkeys(fields)

    def __getitem__(self, field: str) -> Tensor:
        if field not in self.columns:
            return super().__getitem__(field)  # raises
        with untraced(), self.trace.context.restored():
            if self.columns[field] is None:
                made = self.columns[field] = self.make(field)
                self.trace.fields += [made] if type(made) is Node else []
            column = self.columns[field]
            return column.wrapped() if type(column) is Node else column


def attempt(
    fuser: Fuser, effects: Effects, lowered: Callable[[], T], generic: Callable[[], T]
) -> T:
    """`lowered()`. If that fails, perhaps for a stand-in's sake, the generic path decides."""
    try:
        return lowered()
    except (DGLError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if type(error).__module__ == "torch.utils.checkpoint":  # how it ends a recomputation
            raise
        frames = [x for x in extract_tb(error.__traceback__) if is_users(x.filename)]
        where = (frames[-1].filename, frames[-1].lineno) if frames else Trace.user_line()
        fuser.note(error.args[0] if type(error) is Refused else f"it raised {error!r}", where)
    effects.undo()
    return generic()


def run_message(on: Selection, message: MessageFn, fuser: Fuser, stored: bool = False) -> Messages:
    """Call `message`. With `stored`, the user gets the messages, so they are made real."""
    before = dict(on.edges.columns)
    trace = Trace(fuser, Effects(on.topology.device, before.values()))

    def generic() -> Messages:
        on.edges.columns.clear()
        on.edges.columns.update(before)
        sent = messages.apply_edges(on, message, Call("", None))
        return {name: _as_message(trace, x, stored) for name, x in sent.items()}

    try:
        return attempt(
            fuser, trace.effects, partial(_run_message, on, message, trace, stored), generic
        )
    finally:
        trace.finish()


def _run_message(on: Selection, message: MessageFn, trace: Trace, stored: bool) -> Messages:
    fuser, topology, count = trace.fuser, on.topology, on.topology.num_edges

    def field(frame: Frame, place: str, name: str) -> Node | Tensor:
        x, gather = read(frame, name), partial(messages.gather, topology, place, fuser.call)
        if not can_be_lazy(x):
            return gather(x)
        node = Node(trace, gather, (x,), {}, name)
        node.ends = place
        return node.accept(
            EDGES, sample_like(EDGES, x.shape[1:], x), lambda _: fuser.field(place, x)
        )

    src = LazyFrame(trace, "edges.src", count, on.src, partial(field, on.src.copy(), "u"))
    dst = LazyFrame(trace, "edges.dst", count, on.dst, partial(field, on.dst.copy(), "v"))
    batch = EdgeBatch(src, on.edges.named("edges.data"), dst, on.edge_ids, on.graph)
    trace.edges, frames = on.edges, (weakref.ref(src), weakref.ref(dst))
    del src, dst
    with trace:
        result = message(batch)
    with untraced():
        result = dict(checks.checked(result, "message", message, count))
        for name, x in result.items():
            on.edges.check(name, x, count)
        sent = {name: _as_message(trace, x, stored) for name, x in result.items()}
    result = batch = x = None  # type: ignore[assignment]
    # Whoever keeps the batch has the fields that were read from it.
    read_again = [x.wrapped() for x in trace.fields] if any(x() is not None for x in frames) else []
    kept = trace.held()
    written = [x.node for x in on.edges.columns.values() if type(x) is Lazy]
    for node in kept:
        if node not in written:
            trace.note(f"{node.name}: its result is kept after the call", node.line)
    trace.store([*kept, *(x for x in sent.values() if stored and type(x) is Node)])
    del read_again
    if trace.bypassed and torch.is_grad_enabled():
        reached = [*on.edges.columns.values(), *(sent.values() if stored else ())]
        for node in trace.bypassed:
            if node.leaves and any(x is node or x is node.real for x in reached):
                raise Refused("a result is also the input of a call that lowering cannot see into")
    return {name: x.realise() if stored and type(x) is Node else x for name, x in sent.items()}


def _as_message(trace: Trace, x: Tensor, stored: bool) -> Node | Tensor:
    if type(x) is Lazy:
        return x.node
    if not can_be_lazy(x):
        return x
    node = on_edges(trace, x)
    if stored:
        node.value()  # for the record
    return x if stored else node


def read(frame: Frame, name: str) -> Tensor:
    """A field. It may have lost rows in place since it was stored, and kernels check nothing."""
    frame.check(name, x := frame[name], frame.rows)
    return x


def real_messages(on: Selection, sent: Messages) -> Frame:
    """The messages, each as a tensor on the edges."""
    frame = on.edges.empty(on.edges.rows, "the messages")
    frame.columns = {
        name: partial(_stored, x) if type(x) is Node else x for name, x in sent.items()
    }
    return frame


def _stored(node: Node) -> Tensor:
    with untraced(), node.trace.context.restored():
        if node.real is not None:
            return node.real
        return node.trace.fuser.stored(node.term()).operands[0].full
