"""The one place that chooses how a call runs.

    built-in message and reducer   one fused kernel, and no tensor on the edges
    custom functions               `lowering` finds the same kernels, where the result is the same
    whatever is left               `generic`: gather, message, degree buckets, reduce

The engine reads frames and returns new fields. Storing them is up to the graph.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from minidgl import generic, record
from minidgl.errors import DGLError
from minidgl.frame import Frame
from minidgl.function import Message, Reduce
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
        fields: Fields = {reduce.out_field: generic.fused(on, message, reduce.name, call)}
    elif torch.compiler.is_compiling() and not isinstance(reduce, Reduce):
        # The buckets change with every graph, so they are kept out of compiled code.
        return torch.compiler.disable(update_all)(on, message, reduce, update)
    else:
        fields = _route(on).update_all(on, message, reduce, call)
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
    custom = not isinstance(message, Message)
    sent = (_route(on) if custom else generic).apply_edges(on, message, call)
    _note(call)
    return sent


def apply_nodes(data: Frame, function: NodeFn, ids: Callable[[], Tensor]) -> Fields:
    """The value of `function` on the nodes whose fields are `data`."""
    _check_role("An update function", function, wrong=(Message, Reduce))
    mailbox = data.empty(data.rows, "nodes.mailbox outside a reduce function")
    return generic.checked(
        function(NodeBatch(data.copy("nodes.data"), mailbox, ids)), "update", function, data.rows
    )


def _route(on: Selection) -> Any:
    """The module that runs custom functions."""
    if torch.compiler.is_compiling():
        return generic
    from minidgl import lowering  # loaded on first use

    return lowering if lowering.applies(on) else generic


def _check_role(name: str, function: Any, wrong: Any) -> None:
    if not callable(function) and type(function).__module__.startswith("dgl."):
        raise DGLError(f"{name} is a built-in of real DGL. Use `import minidgl.function as fn`.")
    uncalled = isinstance(function, FunctionType) and function.__module__ == "minidgl.function"
    if not callable(function) or isinstance(function, wrong) or uncalled:
        raise DGLError(
            f"{name} cannot be {function!r}. The order is message, reduce, update, as in "
            "g.update_all(fn.copy_u('h', 'm'), fn.sum('m', 'h')); apply_edges takes a message."
        )


def _note(call: Call) -> None:
    if not torch.compiler.is_compiling():
        record.add(call)
