"""Degree buckets: nodes with equally many messages can share one dense mailbox."""

from collections.abc import Iterator
from functools import partial
from math import prod

import torch
from torch import Tensor

from minidgl.base import DGLError, FieldError
from minidgl.core import hooks, messages
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.hooks import Call
from minidgl.core.topology import Topology
from minidgl.core.udf import Fields, MessageFn, NodeBatch, NodeFn, Selection


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """The generic route."""
    on = in_bucket_order(on) if isinstance(message, Message) else on
    return reduce_messages(on, messages.apply_edges(on, message, call), reduce, call)


def in_bucket_order(on: Selection) -> Selection:
    """`on` with its edges sorted, so that a message which treats all alike is gathered once."""
    edges = on.edges.select(bucket_order(on.topology)[1])
    return on._replace(topology=on.topology.cached("v", _sorted), edges=edges)


def reduce_messages(on: Selection, sent: Frame, reduce: NodeFn, call: Call) -> Fields:
    """Reduce messages that have a row per edge: call `reduce` on each bucket, and merge."""
    if isinstance(reduce, Reduce):
        return messages.reduce_builtin(on, sent, reduce, call)
    if on.topology.num_edges == 0:  # in a `pull`, the nodes then keep their values
        return reduce_nothing(on, sent, reduce) if on.dst_ids is None else {}
    results = [reduce_bucket(reduce, batch) for batch in node_batches(on, sent)]
    call.buckets = len(results)
    return merge(on, reduce, results)


def node_batches(on: Selection, sent: Frame) -> Iterator[NodeBatch]:
    """A batch for each distinct in-degree, lowest first."""
    (degrees, sizes), (nodes, eids) = bucket_sizes(on.topology), bucket_order(on.topology)
    sent = sent if on.topology.in_bucket_order else sent.select(eids)
    data = _split("nodes.data", on.dst.select(nodes), [(size,) for size in sizes])
    mailboxes = _split("nodes.mailbox", sent, list(zip(sizes, degrees)))
    for rows, fields, mailbox in zip(nodes.split(sizes), data, mailboxes):
        yield NodeBatch(fields, mailbox, partial(on.node_ids, rows), on.graph)


class ScratchFrame(Frame):
    def check(self, field: str, value: object, rows: int) -> None:
        """Nothing that a reducer writes to its batch is kept, so it may have any shape."""


def _split(name: str, source: Frame, shapes: list) -> Iterator[Frame]:
    """Consecutive rows of `source`, viewed in `shapes`. A field is split once, when first read:
    slicing it for each bucket would make the backward pass build a whole gradient for each."""
    pieces, tracked = dict[str, list[Tensor]](), torch.is_grad_enabled()

    def piece(field: str, i: int) -> Tensor:
        if field not in pieces:
            # "unsafe" lets a reducer change its own piece in place; torch.func lacks it.
            x, lengths = source[field], [prod(shape) for shape in shapes]
            split = x.split_with_sizes if hooks.transforming() else x.unsafe_split_with_sizes
            with torch.set_grad_enabled(tracked):
                pieces[field] = [y.unflatten(0, shape) for y, shape in zip(split(lengths), shapes)]
        return pieces[field][i]

    for i, shape in enumerate(shapes):
        frame = ScratchFrame(name, shape[0], source.device)
        frame.columns = {field: partial(piece, field, i) for field in source}
        yield frame


def reduce_bucket(reduce: NodeFn, batch: NodeBatch) -> Fields:
    """Call `reduce` on one bucket."""
    return hooks.call_function("reduce", reduce, batch)


def merge(on: Selection, reduce: NodeFn, results: list[Fields]) -> dict[str, Tensor]:
    """The buckets' results in node order."""
    (degrees, _), (nodes, _) = bucket_sizes(on.topology), bucket_order(on.topology)
    hooks.check_buckets(reduce, degrees, results)
    joined = {field: torch.cat([result[field] for result in results]) for field in results[0]}
    return {field: filled(on.dst, field, nodes, x) for field, x in joined.items()}


def filled(frame: Frame, field: str, nodes: Tensor, x: Tensor) -> Tensor:
    """`x` at the rows `nodes`. The others, which got no message, have the initialiser's value."""
    return frame.initial(field, x, 0, frame.rows).index_copy(0, nodes, x)


def reduce_nothing(on: Selection, sent: Frame, reduce: NodeFn) -> dict[str, Tensor]:
    """Without edges there is no bucket, so an empty one shows what fields `reduce` makes."""
    nobody = on.topology.dst.long()
    mailbox = sent.mapped(lambda x: x.unsqueeze(1), 0, "nodes.mailbox")
    batch = NodeBatch(on.dst.select(nobody), mailbox, partial(on.node_ids, nobody), on.graph)
    try:
        result = reduce_bucket(reduce, batch)
    except FieldError:
        raise
    except (RuntimeError, ValueError, LookupError, ArithmeticError, AssertionError, DGLError):
        return {}  # correct reducers can fail on an empty batch: view(0, -1) does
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
    rank = torch.empty_like(nodes).scatter_(0, nodes, torch.arange(len(nodes), device=nodes.device))
    keys = rank.int().index_select(0, topology.ends(end))
    return nodes[degrees > 0], hooks.sort_edges(keys, keys, len(nodes))[2].long()


def _sorted(topology: Topology, end: str) -> Topology:
    other = topology.select(bucket_order(topology)[1])
    other.in_bucket_order = True
    return other
