"""Run a reducer on its first bucket, which stands for all; and on the others only if it must."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.core import buckets
from minidgl.core.buckets import bucket_order, bucket_sizes
from minidgl.core.frame import Frame
from minidgl.core.udf import Fields, NodeBatch, NodeFn, Selection
from minidgl.diagnostics import user_functions as checks
from minidgl.diagnostics.memory_limits import check_fits
from minidgl.lowering.arguments import flattened
from minidgl.lowering.batches import LazyFrame, Messages, attempt, read, real_messages
from minidgl.lowering.effects import Effects, random_state
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import EDGES, MAILBOX, NODES, Lazy, Node, Refused
from minidgl.lowering.rules import can_be_lazy, sample_like
from minidgl.lowering.rules.pointwise import takes_sizes
from minidgl.lowering.sizes import PerBucket, Size
from minidgl.lowering.terms import once
from minidgl.lowering.trace import Trace
from minidgl.runtime.private_lowering import untraced

FEW = 24  # buckets that are traced in a few milliseconds
TRACE = 2**16  # numbers in a bucket that cost as much as tracing it


class Reduction:
    """One reducer, on the messages of one call."""

    def __init__(
        self,
        on: Selection,
        sent: Messages,
        reduce: NodeFn,
        fuser: Fuser,
        buckets: tuple[list[int], list[int]] | None = None,
    ) -> None:
        self.on, self.sent, self.reduce, self.fuser = on, sent, reduce, fuser
        self.messages, self.effects = real_messages(on, sent), Effects(on.topology.device)
        self.degrees, self.sizes = buckets or bucket_sizes(on.topology)
        self.runs: list[_Run] = []

    def run(self) -> Fields:
        try:
            rest = attempt(self.fuser, self.effects, self._on_stand_ins, lambda: self._generic)
        finally:
            for run in self.runs:
                run.trace.finish()
            self.runs = []
        return rest()

    def _generic(self) -> Fields:
        return buckets.reduce_messages(self.on, self.messages, self.reduce, self.fuser.call)

    def _on_stand_ins(self) -> Callable[[], Fields]:
        """What is left to do afterwards needs none."""
        first = _Run(self, self.degrees, self.sizes)
        if first.trace.gave_float:
            self._ask(first)
        if first.is_lazy and (fields := self._fused(first)) is not None:
            return lambda: fields
        return partial(self._in_buckets, [run.real() for run in self.runs])

    def _ask(self, first: "_Run") -> None:
        """`math.sqrt(degree)` gives a plain float, so we can learn the others only by calling."""
        width = sum(prod(x.shape) for x in self.sent.values() if type(x) is Node)
        if len(self.degrees) > max(FEW, self.on.topology.num_edges * width // TRACE):
            first.trace.stop("tracing it for each degree would be slower than buckets", self.reduce)
        while first.is_lazy and (i := len(self.runs)) < len(self.degrees):
            if not first.learn(_Run(self, self.degrees[i : i + 1], self.sizes[i : i + 1])):
                why = "the code depends on the degree or the number of nodes"
                first.trace.stop(why, self.reduce)

    def _in_buckets(self, results: list[Any]) -> Fields:
        for result, batch in zip(results, self.batches):
            checks.checked(result, "reduce", self.reduce, len(batch), batch.mailbox)
        results += [buckets.reduce_bucket(self.reduce, x) for x in self.batches[len(results) :]]
        self.fuser.call.buckets = len(results)
        return buckets.merge(self.on, self.reduce, results)

    def _fused(self, run: "_Run") -> Fields | None:
        undraw = run.trace.noises and random_state(self.on.topology.device)
        try:
            if undraw:
                self._draw(run.trace.noises)
            for node in run.steps:  # reductions first, so that those in tiles run as one pass
                if _reduces(node):
                    node.value()
            alone = len(set(run.result.values())) == len(run.result)
            return {name: self._for_all_nodes(name, x, alone) for name, x in run.result.items()}
        except Refused as refusal:
            if undraw:
                undraw()
            run.trace.stop(*refusal.args)
            return None

    def _draw(self, noises: list[tuple[Node, float]]) -> None:
        """Dropout's factors for the other buckets, drawn in the order of the generic path."""
        drawn = [[node.tensors[0]] for node, _ in noises]
        for size, degree in zip(self.sizes[1:], self.degrees[1:]):
            for found, (node, p) in zip(drawn, noises):
                lead = (size, degree)[: node.lead]
                found.append(F.dropout(found[0].new_ones((*lead, *node.shape)), p))
        for found, (node, _) in zip(drawn, noises):
            place, x = "ve"[node.lead - 1], torch.cat([x.flatten(0, node.lead - 1) for x in found])
            out = x.new_zeros((self.on.topology.count(place), *node.shape))
            out.index_copy_(0, bucket_order(self.on.topology)[node.lead - 1].long(), x)
            term = self.fuser.term(place, self.fuser.call.on_edges(out) if place == "e" else out)
            node.lower = lambda _, term=term: term  # type: ignore[misc]

    def _for_all_nodes(self, name: str, node: Node, alone: bool) -> Tensor:
        """A node's rows, with the initialiser's for nodes without messages, in its own memory."""
        rows, frame = node.term().operands[0], self.on.dst
        reduced = _reduces(node)  # kernels give such nodes 0
        if rows.ids is not None and (frame.initializers or not reduced):
            return buckets.filled(frame, name, rows.ids, rows.used)
        # The caller may change it in place, so no backward pass may have saved it.
        unsaved = reduced or node.name in ("add", "sub", "mul", "div", "cat", "linear")
        if alone and unsaved and not node.children:
            return rows.full
        return rows.full.clone(memory_format=torch.contiguous_format)

    @once
    def batches(self) -> list[NodeBatch]:
        """The real buckets."""
        lazy = [x for x in self.sent.values() if type(x) is Node and x.real is None]
        for x in lazy:
            shape = (self.on.edges.rows, *x.shape)
            check_fits(self.fuser.call, shape, x.dtype, x.sample.device, copies=2)
        for x in lazy if len(lazy) > 1 else ():
            x.request()
        self.messages.columns = dict(self.messages)  # before the reducer can change their inputs
        return list(buckets.node_batches(self.on, self.messages))


def _reduces(node: Node) -> bool:
    return node.kind == NODES and any(x.kind == MAILBOX for x in node.inputs[:1])


class _Run:
    """The reducer, called on stand-ins for the next bucket. It stands for all that it is given."""

    def __init__(self, of: Reduction, degrees: list[int], sizes: list[int]) -> None:
        self.of, self.earlier, self.index = of, of.runs[:], len(of.runs)
        self.trace = trace = Trace(of.fuser, of.effects, (degrees, sizes))
        self.result: Any = None  # while it is lazy, the node of each field
        self._holds_nodes, trace.on_stop = False, self._stopped
        self._rows = rows = partial(_rows, of, self.index)
        of.runs.append(self)
        data = LazyFrame(trace, "nodes.data", sizes[0], of.on.dst, self._data)
        mailbox = LazyFrame(trace, "nodes.mailbox", sizes[0], of.sent, self._mailbox)
        trace.hand_out(data)
        trace.hand_out(mailbox)
        batch = _Bucket(trace, data, mailbox, lambda: of.on.node_ids(rows(0)), of.on.graph)
        del data, mailbox
        with trace:
            self.result = of.reduce(batch)
        del batch
        lazy = isinstance(self.result, Mapping) and all(
            type(x) is Lazy and x.node.kind == NODES for x in self.result.values()
        )
        if not lazy or trace.stopped:
            trace.stop("the result is not computed from the mailbox alone", of.reduce)
            return
        self.result, self._holds_nodes = {name: x.node for name, x in self.result.items()}, True
        if trace.held() or any(thing() is not None for thing in trace.handed_out):
            trace.stop("something from this bucket is kept after the call", of.reduce)

    @property
    def is_lazy(self) -> bool:
        return not self.trace.stopped

    @once
    def steps(self) -> list[Node]:
        """The nodes that its result needs, oldest first."""
        found = {
            x for node in self.result.values() for x in node.pending(lambda x: x.kind != EDGES)
        }
        return sorted(found, key=lambda node: node.number)

    def real(self) -> Any:
        """What the reducer would have returned on the real bucket."""
        if self._holds_nodes:
            self.result, self._holds_nodes = {k: x.realise() for k, x in self.result.items()}, False
        return self.result

    def _stopped(self) -> None:
        self.of.batches  # noqa: B018
        for run in self.earlier:  # now, before the reducer can change their inputs
            run.trace.stopped = True
            run.real()

    def learn(self, other: "_Run") -> bool:
        """Take on the floats in which `other` differs. False if it differs in more."""
        if not other.is_lazy or len(other.steps) != len(self.steps) or self.trace.noises:
            return False
        twin = dict(zip(other.steps, self.steps))
        if [(k, twin[x]) for k, x in other.result.items()] != list(self.result.items()):
            return False
        for theirs, ours in twin.items():
            pairs = [flattened((x.args, x.kwargs)) for x in (ours, theirs)]
            if _what(ours) != _what(theirs) or len(pairs[0]) != len(pairs[1]):
                return False
            if takes_sizes(ours) and isinstance(number := theirs.args[1], float):
                before = ours.args[1]
                values = before.values if type(before) is PerBucket else [before] * other.index
                if twin.get(theirs.args[0]) is not ours.args[0] or len(values) != other.index:
                    return False
                if not isinstance(values[0], float):
                    return False
                if number != before:
                    ours.args = ours.args[0], PerBucket([*values, number])
            elif not all(_same(a, b, twin, other.index) for a, b in zip(*pairs)):
                return False
        return True

    def _data(self, name: str) -> Node | Tensor:
        x, trace, fuser = read(self.of.on.dst, name), self.trace, self.of.fuser
        if not can_be_lazy(x):
            trace.stop(f"{name}: it is not a plain, dense tensor")
        if trace.stopped:
            return self.of.batches[self.index].data[name]
        node = Node(trace, partial(_bucket, self._rows, trace.lead(NODES)), (x,), {}, name)
        return node.accept(NODES, sample_like(NODES, x.shape[1:], x), lambda _: fuser.field("v", x))

    def _mailbox(self, name: str) -> Node | Tensor:
        message, of, index = self.of.sent[name], self.of, self.index
        if type(message) is not Node:
            self.trace.stop(f"{name}: it is not a plain, dense tensor")
        if self.trace.stopped or type(message) is not Node:
            return of.batches[index].mailbox[name]
        node = Node(
            self.trace, partial(_bucket, self._rows, self.trace.lead(MAILBOX)), (message,), {}, name
        )
        node.make_real = lambda: of.batches[index].mailbox[name]
        sample = sample_like(MAILBOX, message.shape, message.sample)
        return node.accept(MAILBOX, sample, lambda _: message.value())


def _rows(of: Reduction, index: int, of_edges: int) -> Tensor:
    """A bucket's nodes, or its edges."""
    counts = [size * degree**of_edges for size, degree in zip(of.sizes[: index + 1], of.degrees)]
    return bucket_order(of.on.topology)[of_edges][sum(counts[:-1]) : sum(counts)]


def _bucket(rows: Callable[[int], Tensor], lead: list[int], x: Tensor) -> Tensor:
    return x.index_select(0, rows(len(lead) - 1)).unflatten(0, lead)


def _what(node: Node) -> Any:
    """What a node computes, whatever its bucket."""
    func = node.func
    func = func.func if type(func) is partial else func  # a field
    return node.kind, node.name, func, list(node.kwargs), node.shape


def _same(ours: Any, theirs: Any, twin: dict[Node, Node], index: int) -> bool:
    if type(ours) is PerBucket and type(theirs) is PerBucket and len(ours.values) > index:
        ours, theirs = ours.values[index], theirs.values[0]
    if isinstance(theirs, Node | Tensor):
        return twin.get(theirs, theirs) is ours  # type: ignore[arg-type]
    return type(ours) is type(theirs) and ours == theirs


class _Bucket(NodeBatch):
    """What the reducer is given."""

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
