"""Messages as tensors with a row per edge: gather the ends' fields, and call the function."""

from functools import partial

import torch
from torch import Tensor

from minidgl.core import hooks
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.hooks import Call
from minidgl.core.spmm import DTYPES, send
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields, MessageFn, Selection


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
    found = []
    for place, field in zip(message.places, message.fields):
        found.append(x := on.frame(place)[field])
        hooks.check_operand(on.topology, x, place, f"Field {field!r}")
    return found


def messages(on: Selection, message: MessageFn, call: Call | None = None) -> Frame:
    """Call `message` once, on all the edges. A field is gathered when it is read."""
    topology, count, call = on.topology, on.topology.num_edges, call or Call()
    src = on.src.mapped(partial(gather, topology, "u", call), count, "edges.src")
    dst = on.dst.mapped(partial(gather, topology, "v", call), count, "edges.dst")
    result = on.edges.empty(count, "the messages")
    batch = EdgeBatch(src, on.edges.named("edges.data"), dst, on.edge_ids, on.graph)
    result.write(hooks.call_function("message", message, batch, call))
    return result


def gather(topology: Topology, place: str, call: Call, x: Tensor) -> Tensor:
    """The row of `x` for each edge's source (`u`) or destination (`v`)."""
    hooks.check_gather(call, topology, x, place)
    if x.dtype in DTYPES and x.layout is torch.strided:
        return call.on_edges(send(topology, "copy", place, [x]))
    return x.index_select(0, topology.ends(place))
