"""The one place that chooses how a call runs. There are three routes:

    fused     a built-in message and reducer: one kernel, and no tensor on the edges
    lowered   custom functions, where `lowering` finds the same kernels for them
    generic   any function: gather, message, degree buckets, reduce

The engine reads frames and returns new fields. Storing them is up to the graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl import config, passing, record
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.messages import operands
from minidgl.core.spmm import send
from minidgl.core.udf import Fields, MessageFn, NodeBatch, NodeFn, Selection
from minidgl.passing import tracing
from minidgl.passing.checks import check_pair, check_role, checked
from minidgl.record import Call, name_of
from minidgl.runtime import private
from minidgl.runtime.imports import optional


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, update: NodeFn | None) -> Fields:
    """Send `message` along the edges, `reduce` at each destination, and `update` it."""
    if record.is_watched():  # by `minidgl.explain`
        return record.watch(update_all, on, message, reduce, update)
    check_pair(message, reduce)
    if private.tracing() and tracing.leaves_out(on, message, reduce):
        return torch.compiler.disable(update_all)(on, message, reduce, update)

    call = Call(name_of(message), name_of(reduce))
    before = on.edges.columns.copy()
    try:
        if isinstance(message, Message) and isinstance(reduce, Reduce):  # fused
            call.kernels.append(f"{message.name}_{reduce.name}")
            out = send(on.topology, message.op, message.places, operands(on, message), reduce.name)
            fields: Fields = {reduce.out_field: out}
        elif lowering := _lowering(on, reduce):  # lowered
            fields = lowering.update_all(on, message, reduce, call)
        else:  # generic
            sent = passing.apply_edges(on, message, call)
            fields = passing.reduce_messages(on, sent, reduce, call)
        record.add(call)
        if update is None:
            return fields
        data = on.dst.copy()
        data.write(fields)
        return apply_nodes(data, update, on.node_ids, on.graph)
    except BaseException:  # as in DGL a function may write to `edges.data`, but not if it fails
        on.edges.columns = before
        raise


def apply_edges(on: Selection, message: MessageFn) -> Fields:
    """The value of `message` on each edge."""
    if record.is_watched():
        return record.watch(apply_edges, on, message)
    check_role("func", message, wrong=Reduce)
    if private.tracing() and tracing.leaves_out(on, message, None):
        return torch.compiler.disable(apply_edges)(on, message)
    call = Call(name_of(message), None)
    lowering = None if isinstance(message, Message) else _lowering(on, None)
    before = on.edges.columns.copy()
    try:
        sent = (lowering or passing).apply_edges(on, message, call)
    except BaseException:
        on.edges.columns = before
        raise
    record.add(call)
    return sent


def apply_nodes(
    data: Frame, function: NodeFn, ids: Callable[[], Tensor], graph: Any = None
) -> Fields:
    """The value of `function` on the nodes whose fields are `data`."""
    check_role("An update function", function, wrong=(Message, Reduce))
    mailbox = data.empty(data.rows, "nodes.mailbox outside a reduce function")
    result = function(NodeBatch(data.copy("nodes.data"), mailbox, ids, graph))
    return checked(result, "update", function, data.rows)


def _lowering(on: Selection, reduce: NodeFn | None) -> Any:
    """The package that rewrites custom functions, or None if it should not or cannot."""
    if private.tracing():
        return tracing.lowering_for(reduce)
    lowering = config.backend != "reference" and optional("minidgl.lowering")
    return lowering if lowering and lowering.applies(on) else None
