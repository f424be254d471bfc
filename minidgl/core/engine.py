"""The one place that chooses how a call runs. It returns new fields, which the graph stores.

fused     a built-in message and reducer: one kernel, and no tensor on the edges
compiled  custom functions, where the compiler finds the same kernels for them
generic   any function: gather, message, degree buckets, reduce
"""

from collections.abc import Callable
from functools import wraps

from torch import Tensor

from minidgl.core import buckets, hooks, messages
from minidgl.core.builtins import Message, Reduce
from minidgl.core.frame import Frame
from minidgl.core.hooks import Call
from minidgl.core.udf import Fields, MessageFn, NodeBatch, NodeFn, Selection


def _supervised(route: Callable[..., Fields]) -> Callable[..., Fields]:
    """Let `hooks.supervise` make each call, and supply its last argument."""
    return wraps(route)(lambda *args: hooks.supervise(route, *args))


@_supervised
def update_all(
    on: Selection, message: MessageFn, reduce: NodeFn, update: NodeFn | None, call: Call
) -> Fields:
    """Send `message` along the edges, `reduce` at each destination, and `update` it."""
    if isinstance(message, Message) and isinstance(reduce, Reduce):  # fused
        fields: Fields = {reduce.out_field: messages.fused(on, message, reduce.name, call)}
    elif compiler := hooks.compiler(on, reduce):  # compiled
        fields = compiler.update_all(on, message, reduce, call)
    else:  # generic
        fields = buckets.update_all(on, message, reduce, call)
    if update is None:
        return fields
    data = on.dst.copy()
    data.write(fields)
    return apply_nodes(data, update, on.node_ids, on.graph)


@_supervised
def apply_edges(on: Selection, message: MessageFn, call: Call) -> Fields:
    """The value of `message` on each edge."""
    if not isinstance(message, Message) and (compiler := hooks.compiler(on, None)):
        return compiler.apply_edges(on, message, call)
    return messages.apply_edges(on, message, call)


def apply_nodes(
    data: Frame, function: NodeFn, ids: Callable[[], Tensor], graph: object = None
) -> Fields:
    """The value of `function` on the nodes whose fields are `data`."""
    mailbox = data.empty(data.rows, "nodes.mailbox outside a reduce function")
    batch = NodeBatch(data.copy("nodes.data"), mailbox, ids, graph)
    return hooks.call_function("update", function, batch)
