"""The generic path, which runs any function: gather, message, degree buckets, reduce."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from minidgl.errors import DGLError, FieldError
from minidgl.frame import Frame
from minidgl.function import Message, Reduce
from minidgl.limits import check_fits
from minidgl.ops.checks import DTYPES, check_operand
from minidgl.ops.spmm import send
from minidgl.record import Call, Stop, name_of
from minidgl.structure.buckets import bucket_order, bucket_sizes
from minidgl.structure.topology import Topology
from minidgl.udf import EdgeBatch, Fields, MessageFn, NodeBatch, NodeFn, Selection


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """Put the messages on the edges, and reduce them."""
    sent = apply_edges(on, message, call)
    if isinstance(reduce, Reduce):
        return reduce_builtin(on, sent, reduce, call)
    if on.topology.num_edges == 0:  # in a `pull`, the nodes then keep their values
        return reduce_nothing(on, sent, reduce) if on.dst_ids is None else {}
    results = [reduce_bucket(reduce, batch) for batch in node_batches(on, sent)]
    call.buckets = len(results)
    return merge(on, reduce, results)


def apply_edges(on: Selection, message: MessageFn, call: Call) -> Frame:
    """The messages, with a row per edge."""
    if not isinstance(message, Message):
        return messages(on, message, call)
    sent = on.edges.empty(on.edges.rows, "the messages")
    sent[message.out_field] = call.on_edges(fused(on, message, None, call))
    return sent


def reduce_builtin(on: Selection, sent: Frame, reduce: Reduce, call: Call) -> Fields:
    """A built-in reducer needs no buckets."""
    copy = Message("copy", "e", (reduce.msg_field,), reduce.msg_field)
    return {reduce.out_field: fused(on._replace(edges=sent), copy, reduce.name, call)}


def fused(on: Selection, message: Message, reduce: str | None, call: Call) -> Tensor:
    """A built-in message, and perhaps a built-in reducer, as one kernel."""
    call.kernels.append(f"{message.name}_{reduce}" if reduce else message.name)
    return send(on.topology, message.op, message.places, operands(on, message), reduce)


def operands(on: Selection, message: Message) -> list[Tensor]:
    """The fields that a built-in reads."""
    found = [on.frame(place)[field] for place, field in zip(message.places, message.fields)]
    for x, place, field in zip(found, message.places, message.fields):
        check_operand(on.topology, x, place, f"Field {field!r}")
    return found


def messages(on: Selection, message: MessageFn, call: Call | None = None) -> Frame:
    """Call `message` once, on all the edges. A field is gathered when it is read."""
    topology, count, call = on.topology, on.topology.num_edges, call or Call("", None)
    src = on.src.mapped(partial(gather, topology, "u", call), count, "edges.src")
    dst = on.dst.mapped(partial(gather, topology, "v", call), count, "edges.dst")
    result = on.edges.empty(count, "the messages")
    batch = EdgeBatch(src, on.edges.copy("edges.data"), dst, on.edge_ids)
    result.write(checked(message(batch), "message", message, count))
    if not torch.compiler.is_compiling():
        call.stops.append(Stop.at(message, "lowering is off, or does not apply here"))
        given = [x for frame in (src, dst, batch.data) for x in frame.columns.values()]
        for x in result.values():
            if not any(x is y for y in given):
                call.on_edges(x)
    return result


def gather(topology: Topology, place: str, call: Call, x: Tensor) -> Tensor:
    """The row of `x` for each edge's source (`u`) or destination (`v`)."""
    check_fits(call, (topology.num_edges, *x.shape[1:]), x.dtype, x.device)
    if x.dtype in DTYPES and x.layout is torch.strided:
        return call.on_edges(send(topology, "copy", place, [x]))
    return x.index_select(0, topology.ends(place))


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
            data.frame("nodes.data", i, (size,)), mailbox, partial(on.node_ids, rows[i])
        )


class _Pieces:
    """The rows `order` of a frame, cut into pieces of `lengths`."""

    def __init__(self, source: Frame, order: Tensor, lengths: list[int]) -> None:
        self.ordered, self.lengths = source.select(order), lengths
        self.tracked = torch.is_grad_enabled()  # whatever the mode in which a field is first read
        self.pieces: dict[str, list[Tensor]] = {}

    def frame(self, name: str, i: int, shape: tuple[int, ...]) -> Frame:
        frame = self.ordered.empty(shape[0], name)
        frame.columns = {field: partial(self._piece, field, i, shape) for field in self.ordered}
        return frame

    def _piece(self, field: str, i: int, shape: tuple[int, ...]) -> Tensor:
        with torch.set_grad_enabled(self.tracked):
            if field not in self.pieces:
                # "unsafe" lets a reducer change its own piece in place; torch.func lacks it.
                x, plain = self.ordered[field], not torch._C._are_functorch_transforms_active()
                split = x.unsafe_split_with_sizes if plain else x.split_with_sizes
                self.pieces[field] = list(split(self.lengths))
            return self.pieces[field][i].unflatten(0, shape)


def reduce_bucket(reduce: NodeFn, batch: NodeBatch) -> Fields:
    """Call `reduce` on one bucket."""
    return checked(reduce(batch), "reduce", reduce, batch.data.rows, batch.mailbox)


def merge(on: Selection, reduce: NodeFn, results: list[Fields]) -> dict[str, Tensor]:
    """The buckets' results in node order. Nodes in no bucket get their initialiser's value."""
    (degrees, _), (nodes, _) = bucket_sizes(on.topology), bucket_order(on.topology)
    schemes = [{field: tuple(x.shape[1:]) for field, x in result.items()} for result in results]
    for degree, scheme in zip(degrees, schemes):
        if scheme != schemes[0]:
            raise DGLError(
                f"reduce function {name_of(reduce)!r} returned rows of shapes {schemes[0]} for "
                f"degree {degrees[0]}, but {scheme} for degree {degree}. Fields and shapes must "
                "not "
                "depend on the degree: the mailbox is (nodes, messages, ...), so reduce over dim=1."
            )
    merged = {field: torch.cat([result[field] for result in results]) for field in results[0]}
    return {
        field: on.dst.initial(field, x, 0, on.dst.rows).index_copy(0, nodes, x)
        for field, x in merged.items()
    }


def reduce_nothing(on: Selection, sent: Frame, reduce: NodeFn) -> dict[str, Tensor]:
    """Without edges there is no bucket, so an empty one shows what fields `reduce` makes."""
    nobody = torch.zeros(0, dtype=torch.int64, device=on.topology.device)
    mailbox = sent.mapped(lambda x: x.unsqueeze(1), 0, "nodes.mailbox")
    try:
        result = reduce_bucket(
            reduce, NodeBatch(on.dst.select(nobody), mailbox, partial(on.node_ids, nobody))
        )
    except FieldError:
        raise
    except (RuntimeError, ValueError, LookupError, ArithmeticError, AssertionError, DGLError):
        # Correct reducers can fail on an empty batch: view(0, -1) does.
        return {}
    return {
        field: on.dst.initial(field, x, 0, on.dst.rows).index_copy(0, nobody, x)
        for field, x in result.items()
    }


def checked(
    result: Any, kind: str, function: Any, rows: int, mailbox: Frame | None = None
) -> Fields:
    """`result`, if it is a dict of tensors with `rows` rows."""
    if not isinstance(result, Mapping):
        found = "tensor" if isinstance(result, Tensor) else type(result).__name__
        raise DGLError(
            f"{kind} function {name_of(function)!r} must return a dict of tensors, such as "
            f"{{'h': value}}, but returned a {found}."
        )
    for field, x in result.items():
        if isinstance(x, Tensor) and x.dim() > 0 and x.shape[0] == rows:
            continue
        start = f"{kind} function {name_of(function)!r} returned {field!r}"
        if not isinstance(x, Tensor):
            tip = (
                " max(dim) and min(dim) give a pair: take .values." if isinstance(x, tuple) else ""
            )
            raise DGLError(f"{start} as a {type(x).__name__}, not a tensor.{tip}")
        start += f" with shape {tuple(x.shape)}"
        if not mailbox:
            items = "edges" if kind == "message" else "nodes"
            raise DGLError(f"{start} for a batch of {rows} {items}. It needs a row for each.")
        _, degree, *rest = next(iter(mailbox.values())).shape
        raise DGLError(
            f"{start} for a bucket of {rows} nodes.\nThe mailbox is "
            f"({', '.join([f'nodes={rows}', f'messages={degree}', *map(str, rest)])}): "
            "reduce over dim=1, and keep dim=0."
        )
    return result
