"""Degree buckets: nodes with equally many messages can share one dense mailbox."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError, FieldError
from minidgl.core.builtins import Reduce
from minidgl.core.frame import Frame
from minidgl.core.messages import reduce_builtin
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields, NodeBatch, NodeFn, Selection
from minidgl.passing.checks import check_buckets, checked
from minidgl.record import Call
from minidgl.runtime import private
from minidgl.structure import numpy_view, renumber
from minidgl.structure.frame_edits import initial


def reduce_messages(on: Selection, sent: Frame, reduce: NodeFn, call: Call) -> Fields:
    """Reduce messages that have a row per edge: call `reduce` on each bucket, and merge."""
    if isinstance(reduce, Reduce):
        return reduce_builtin(on, sent, reduce, call)
    if on.topology.num_edges == 0:  # in a `pull`, the nodes then keep their values
        return reduce_nothing(on, sent, reduce) if on.dst_ids is None else {}
    results = [reduce_bucket(reduce, batch) for batch in node_batches(on, sent)]
    call.buckets = len(results)
    return merge(on, reduce, results)


def node_batches(on: Selection, sent: Frame) -> Iterator[NodeBatch]:
    """A batch for each distinct in-degree, lowest first.

    A field is put in bucket order once and then split. Indexing it for each bucket would
    make the backward pass build a whole gradient for each.
    """
    (degrees, sizes), (nodes, eids) = bucket_sizes(on.topology), bucket_order(on.topology)
    rows = nodes.split(sizes)
    data = _Pieces(on.dst, nodes, sizes)
    mail = _Pieces(sent, eids, [size * degree for size, degree in zip(sizes, degrees)])
    for i, (size, degree) in enumerate(zip(sizes, degrees)):
        mailbox = mail.frame("nodes.mailbox", i, (size, degree))
        yield NodeBatch(
            data.frame("nodes.data", i, (size,)), mailbox, partial(on.node_ids, rows[i]), on.graph
        )


class _Scratch(Frame):
    def check(self, field: str, value: Any, rows: int) -> None:
        """Nothing that a reducer writes to its batch is kept, so it may have any shape."""


class _Pieces:
    """The rows `order` of a frame, cut into pieces of `lengths`."""

    def __init__(self, source: Frame, order: Tensor, lengths: list[int]) -> None:
        self.ordered, self.lengths = source.select(order), lengths
        self.tracked = torch.is_grad_enabled()  # whatever the mode in which a field is first read
        self.pieces: dict[str, list[Tensor]] = {}

    def frame(self, name: str, i: int, shape: tuple[int, ...]) -> Frame:
        frame = _Scratch(name, shape[0], self.ordered.device)
        frame.columns = {field: partial(self._piece, field, i, shape) for field in self.ordered}
        return frame

    def _piece(self, field: str, i: int, shape: tuple[int, ...]) -> Tensor:
        with torch.set_grad_enabled(self.tracked):
            if field not in self.pieces:
                # "unsafe" lets a reducer change its own piece in place; torch.func lacks it.
                x, plain = self.ordered[field], not private.transforming()
                split = x.unsafe_split_with_sizes if plain else x.split_with_sizes
                self.pieces[field] = list(split(self.lengths))
            return self.pieces[field][i].unflatten(0, shape)


def reduce_bucket(reduce: NodeFn, batch: NodeBatch) -> Fields:
    """Call `reduce` on one bucket."""
    return checked(reduce(batch), "reduce", reduce, batch.data.rows, batch.mailbox)


def merge(on: Selection, reduce: NodeFn, results: list[Fields]) -> dict[str, Tensor]:
    """The buckets' results in node order. Nodes in no bucket get their initialiser's value."""
    (degrees, _), (nodes, _) = bucket_sizes(on.topology), bucket_order(on.topology)
    check_buckets(reduce, degrees, results)
    return {
        field: filled(on.dst, field, nodes, torch.cat([result[field] for result in results]))
        for field in results[0]
    }


def filled(frame: Frame, field: str, nodes: Tensor, x: Tensor) -> Tensor:
    """`x` at the rows `nodes`. The others, which got no message, have the initialiser's value."""
    return initial(frame, field, x, 0, frame.rows).index_copy(0, nodes, x)


def reduce_nothing(on: Selection, sent: Frame, reduce: NodeFn) -> dict[str, Tensor]:
    """Without edges there is no bucket, so an empty one shows what fields `reduce` makes."""
    nobody = torch.zeros(0, dtype=torch.int64, device=on.topology.device)
    mailbox = sent.mapped(lambda x: x.unsqueeze(1), 0, "nodes.mailbox")
    try:
        result = reduce_bucket(
            reduce,
            NodeBatch(on.dst.select(nobody), mailbox, partial(on.node_ids, nobody), on.graph),
        )
    except FieldError:
        raise
    except (RuntimeError, ValueError, LookupError, ArithmeticError, AssertionError, DGLError):
        # Correct reducers can fail on an empty batch: view(0, -1) does.
        return {}
    return {field: filled(on.dst, field, nobody, x) for field, x in result.items()}


def bucket_sizes(topology: Topology) -> tuple[list[int], list[int]]:
    """The distinct in-degrees above 0, rising, and how many nodes have each."""
    return topology.cached("v", _sizes)


def bucket_order(topology: Topology) -> tuple[Tensor, Tensor]:
    """The nodes that have in-edges, bucket by bucket; and their edges, node by node."""
    return topology.cached("v", _order)


def _sizes(topology: Topology, end: str) -> tuple[list[int], list[int]]:
    counts = topology.degrees(end).bincount()
    degrees = counts[1:].nonzero().flatten() + 1
    return degrees.tolist(), counts[degrees].tolist()


def _order(topology: Topology, end: str) -> tuple[Tensor, Tensor]:
    degrees, nodes = topology.degrees(end).sort(stable=True)
    nodes = nodes[degrees > 0]
    return nodes, numpy_view.tensor(
        renumber.incident(topology, end, numpy_view.array(nodes))[2], nodes.device
    )
