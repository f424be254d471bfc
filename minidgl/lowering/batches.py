"""Run the user's functions on batches of lazy tensors, and turn what they return into fields."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from traceback import extract_tb
from typing import Any, TypeVar

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.lowering.lazy import EDGES, MAILBOX, NODES, Lazy, Node, Refused
from minidgl.lowering.rules import on_edges, sample_like
from minidgl.lowering.sizes import Size
from minidgl.lowering.terms import Fuser
from minidgl.lowering.trace import Trace, is_users
from minidgl.ops.checks import DTYPES
from minidgl.passing import buckets, checks, messages
from minidgl.passing.buckets import bucket_order, bucket_sizes
from minidgl.passing.limits import check_fits
from minidgl.record import Call
from minidgl.runtime.private_lowering import untraced
from minidgl.structure.frame import Frame
from minidgl.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection

T = TypeVar("T")
Messages = dict[str, Node | Tensor]  # a real tensor only if it is one that cannot be lazy


def can_be_lazy(x: Tensor) -> bool:
    plain = type(x) in (Tensor, torch.nn.Parameter) and x.layout is torch.strided
    return plain and x.dtype in DTYPES and x.numel() > 0


class _LazyFrame(Frame):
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


def attempt(trace: Trace, lowered: Callable[[], T], generic: Callable[[], T]) -> T:
    """`lowered()`. If that fails, perhaps for a stand-in's sake, the generic path decides."""
    try:
        return lowered()
    except (DGLError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if type(error).__module__ == "torch.utils.checkpoint":  # how it ends a recomputation
            raise
        frames = [x for x in extract_tb(error.__traceback__) if is_users(x.filename)]
        where = (frames[-1].filename, frames[-1].lineno) if frames else None
        trace.note(error.args[0] if type(error) is Refused else f"it raised {error!r}", where)
    trace.effects.undo()
    return generic()


def run_message(on: Selection, message: MessageFn, fuser: Fuser, stored: bool = False) -> Messages:
    """Call `message`. With `stored`, the user gets the messages, so they are made real."""
    trace, before = Trace(fuser), dict(on.edges.columns)
    trace.effects.fields = list(before.values())

    def generic() -> Messages:
        on.edges.columns.clear()
        on.edges.columns.update(before)
        sent = messages.apply_edges(on, message, Call("", None))
        return {name: _as_message(trace, x, stored) for name, x in sent.items()}

    try:
        return attempt(trace, partial(_run_message, on, message, trace, stored), generic)
    finally:
        trace.finish()


def _run_message(on: Selection, message: MessageFn, trace: Trace, stored: bool) -> Messages:
    fuser, topology, count = trace.fuser, on.topology, on.topology.num_edges

    def field(place: str, name: str) -> Node | Tensor:
        x, gather = _read(on, place, name), partial(messages.gather, topology, place, fuser.call)
        if not can_be_lazy(x):
            return gather(x)
        node = Node(trace, gather, (x,), {}, name)
        return node.accept(
            EDGES, sample_like(EDGES, x.shape[1:], x), lambda _: fuser.field(place, x)
        )

    src = _LazyFrame(trace, "edges.src", count, on.src, partial(field, "u"))
    dst = _LazyFrame(trace, "edges.dst", count, on.dst, partial(field, "v"))
    batch = EdgeBatch(src, on.edges.named("edges.data"), dst, on.edge_ids, on.graph)
    trace.edges = on.edges
    del src, dst
    with trace:
        result = message(batch)
    with untraced():
        result = dict(checks.checked(result, "message", message, count))
        for name, x in result.items():
            on.edges.check(name, x, count)
        sent = {name: _as_message(trace, x, stored) for name, x in result.items()}
    result = batch = x = None  # type: ignore[assignment]
    kept = trace.held()
    written = [x.node for x in on.edges.columns.values() if type(x) is Lazy]
    for node in kept:
        if node not in written:
            trace.note(f"{node.name}: its result is kept after the call", node.line)
    trace.store([*kept, *(x for x in sent.values() if stored and type(x) is Node)])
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


def _read(on: Selection, place: str, name: str) -> Tensor:
    """A field. It may have lost rows in place since it was stored, and kernels check nothing."""
    frame = on.frame(place)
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


class _Bucket(NodeBatch):
    """The first bucket, standing in for all."""

    def __init__(
        self, trace: Trace, data: Frame, mailbox: Frame, ids: Callable[[], Tensor], graph: Any
    ) -> None:
        super().__init__(data, mailbox, ids, graph)
        self._trace = trace

    def nodes(self) -> Tensor:
        self._trace.stop("nodes(): the ids differ from bucket to bucket")
        with untraced():
            return super().nodes()

    def batch_size(self) -> Any:
        return Size(self._trace, self._trace.size)

    def __len__(self) -> int:
        return int(self.batch_size())


class Reduction:
    """One reducer, run on its first bucket; and on the others only if it cannot be fused."""

    def __init__(self, on: Selection, sent: Messages, reduce: NodeFn, fuser: Fuser) -> None:
        self.on, self.sent, self.reduce, self.fuser = on, sent, reduce, fuser
        self.messages = real_messages(on, sent)
        self.trace = Trace(fuser, bucket_sizes(on.topology))

    def run(self) -> Fields:
        self.trace.on_stop = lambda: self._buckets
        try:
            rest = attempt(self.trace, self._first, lambda: self._generic)
        finally:
            self.trace.finish()
        return rest()

    def _generic(self) -> Fields:
        return buckets.reduce_messages(self.on, self.messages, self.reduce, self.fuser.call)

    def _first(self) -> Callable[[], Fields]:
        """Run the reducer on stand-ins. What is left to do then needs none."""
        trace, size = self.trace, self.trace.size.values[0]
        data = _LazyFrame(trace, "nodes.data", size, self.on.dst, self._data)
        mailbox = _LazyFrame(trace, "nodes.mailbox", size, self.sent, self._mailbox)
        trace.hand_out(data)
        trace.hand_out(mailbox)
        batch = _Bucket(trace, data, mailbox, self._first_ids, self.on.graph)
        del data, mailbox
        with trace:
            result: Any = self.reduce(batch)
        del batch
        lazy = isinstance(result, Mapping) and all(
            type(x) is Lazy and x.node.kind == NODES for x in result.values()
        )
        if lazy and not trace.stopped:
            nodes, result = {name: x.node for name, x in result.items()}, {}
            if (fields := self._fused(nodes)) is not None:
                return lambda: fields
            result = {name: node.realise() for name, node in nodes.items()}
        trace.stop("the result is not computed from the mailbox alone", self.reduce)
        return partial(self._in_buckets, result)

    def _in_buckets(self, result: Any) -> Fields:
        first, others = self._buckets
        results = [checks.checked(result, "reduce", self.reduce, len(first), first.mailbox)]
        results += [buckets.reduce_bucket(self.reduce, batch) for batch in others]
        self.fuser.call.buckets = len(results)
        return buckets.merge(self.on, self.reduce, results)

    def _fused(self, nodes: dict[str, Node]) -> Fields | None:
        trace = self.trace
        if trace.held() or any(thing() is not None for thing in trace.handed_out):
            trace.stop("something from this bucket is kept after the call", self.reduce)
            return None
        try:
            alone = len(set(nodes.values())) == len(nodes)
            return {name: self._for_all_nodes(name, node, alone) for name, node in nodes.items()}
        except Refused as refusal:
            trace.stop(*refusal.args)
            return None

    def _for_all_nodes(self, name: str, node: Node, alone: bool) -> Tensor:
        """A node's rows, with the initialiser's for nodes without messages, in its own memory."""
        rows, frame = node.term().operands[0], self.on.dst
        reduced = node.inputs and node.inputs[0].kind == MAILBOX  # kernels give such nodes 0
        if rows.ids is not None and (frame.initializers or not reduced):
            return buckets.filled(frame, name, rows.ids, rows.used)
        # The caller may change it in place, so no backward pass may have saved it.
        unsaved = reduced or node.name in ("add", "sub", "mul", "div", "cat", "linear")
        return (
            rows.full
            if alone and unsaved and not node.children
            else rows.full.clone(memory_format=torch.contiguous_format)
        )

    def _data(self, name: str) -> Node | Tensor:
        x = _read(self.on, "v", name)
        if not can_be_lazy(x):
            self.trace.stop(f"{name!r} is not a plain, dense tensor")
        if self.trace.stopped:
            return self._buckets[0].data[name]
        node = Node(self.trace, lambda x: x.index_select(0, self._first_rows(0)), (x,), {}, name)
        return node.accept(
            NODES, sample_like(NODES, x.shape[1:], x), lambda _: self.fuser.field("v", x)
        )

    def _mailbox(self, name: str) -> Node | Tensor:
        message = self.sent[name]
        if type(message) is not Node:
            self.trace.stop(f"{name!r} is not a plain, dense tensor")
        if self.trace.stopped or type(message) is not Node:
            return self._buckets[0].mailbox[name]
        node = Node(self.trace, self._first_mailbox, (message,), {}, name)
        node.accept(
            MAILBOX, sample_like(MAILBOX, message.shape, message.sample), lambda _: message.value()
        )
        node.make_real = lambda: self._buckets[0].mailbox[name]
        return node

    @cached_property
    def _buckets(self) -> tuple[NodeBatch, Any]:
        """The real first bucket, and an iterator of the others."""
        for x in self.sent.values():
            if type(x) is Node and x.real is None:
                check_fits(
                    self.fuser.call,
                    (self.on.edges.rows, *x.shape),
                    x.dtype,
                    x.sample.device,
                    copies=2,
                )
        self.messages.columns = dict(
            self.messages
        )  # now, before the reducer can change their inputs
        batches = buckets.node_batches(self.on, self.messages)
        return next(batches), batches

    def _first_rows(self, of_edges: int) -> Tensor:
        size, degree = self.trace.lead(MAILBOX)
        return bucket_order(self.on.topology)[of_edges][: size * degree if of_edges else size]

    def _first_ids(self) -> Tensor:
        return self.on.node_ids(self._first_rows(0))

    def _first_mailbox(self, messages: Tensor) -> Tensor:
        return messages.index_select(0, self._first_rows(1)).unflatten(0, self.trace.lead(MAILBOX))
