"""The one place that chooses how a call runs.

    built-in message and reducer   one fused kernel, and no tensor on the edges
    custom functions               `lowering` finds the same kernels, where the result is the same
    whatever is left               `generic`: gather, message, degree buckets, reduce

The engine reads frames and returns new fields. Storing them is up to the graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minidgl import generic, record
from minidgl.errors import DGLError
from minidgl.frame import Frame
from minidgl.function import Message, Reduce
from minidgl.ops.checks import check_operand
from minidgl.ops.spmm import send
from minidgl.record import Call, name_of
from minidgl.udf import Fields, MessageFn, NodeBatch, NodeFn, Selection


@record.watched
def update_all(on: Selection, message: MessageFn, reduce: NodeFn, update: NodeFn | None) -> Fields:
    """Send `message` along the edges, `reduce` at each destination, and `update` it."""
    _check_role("message_fn", message, wrong=Reduce)
    _check_role("reduce_fn", reduce, wrong=Message)
    call = Call(name_of(message), name_of(reduce))
    if isinstance(message, Message) and isinstance(reduce, Reduce):
        if reduce.msg_field != message.out_field:
            raise DGLError(
                f"{reduce} reads the message {reduce.msg_field!r}, but {message} "
                f"sends only {message.out_field!r}. Use one name in both."
            )
        fields: Fields = {reduce.out_field: _fused(on, message, reduce.name, call)}
    else:
        fields = _reduce(on, _messages(on, message, call), reduce, call)
    _note(call)
    if update is None:
        return fields
    data = on.dst.copy()
    data.write(fields)
    return apply_nodes(data, update, on.node_ids)


@record.watched
def apply_edges(on: Selection, message: MessageFn) -> Fields:
    """The value of `message` on each edge."""
    _check_role("func", message, wrong=Reduce)
    call = Call(name_of(message), None)
    sent = _messages(on, message, call)
    _note(call)
    return sent


def apply_nodes(data: Frame, function: NodeFn, ids: Callable[[], Tensor]) -> Fields:
    """The value of `function` on the nodes whose fields are `data`."""
    _check_role("An update function", function, wrong=(Message, Reduce))
    return generic.checked(
        function(NodeBatch(data.copy("nodes.data"), None, ids)), "update", function, data.rows
    )


def _fused(on: Selection, message: Message, reduce: str | None, call: Call) -> Tensor:
    operands = [on.frame(place)[field] for place, field in zip(message.places, message.fields)]
    for x, place, field in zip(operands, message.places, message.fields):
        check_operand(on.topology, x, place, f"Field {field!r}")
    call.kernels.append(f"{message.name}_{reduce}" if reduce else message.name)
    return send(on.topology, message.op, message.places, operands, reduce)


def _messages(on: Selection, message: MessageFn, call: Call) -> Frame:
    if isinstance(message, Message):
        sent = on.edges.empty(on.edges.rows, "the messages")
        sent[message.out_field] = _fused(on, message, None, call)
        return sent
    return generic.messages(on, message)


def _reduce(on: Selection, sent: Frame, reduce: NodeFn, call: Call) -> Fields:
    if isinstance(reduce, Reduce):
        copy = Message("copy", "e", (reduce.msg_field,), reduce.msg_field)
        return {reduce.out_field: _fused(on._replace(edges=sent), copy, reduce.name, call)}
    if on.topology.num_edges == 0:  # in a `pull`, the nodes then keep their values
        return generic.reduce_nothing(on, sent, reduce) if on.dst_ids is None else {}
    results = [generic.reduce_bucket(reduce, batch) for batch in generic.node_batches(on, sent)]
    call.buckets = len(results)
    return generic.merge(on, reduce, results)


def _check_role(name: str, function: Any, wrong: Any) -> None:
    if type(function).__module__.startswith("dgl.") and not callable(function):
        raise DGLError(f"{name} is a built-in of real DGL. Use `import minidgl.function as fn`.")
    if not callable(function) or isinstance(function, wrong):
        raise DGLError(
            f"{name} cannot be {function!r}. The order is message, reduce, update, as in "
            "g.update_all(fn.copy_u('h', 'm'), fn.sum('m', 'h')), and each is a function."
        )


def _note(call: Call) -> None:
    if not torch.compiler.is_compiling():
        record.add(call)
