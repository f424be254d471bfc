"""Run custom message and reduce functions on the fused kernels, with the same result.

The user's function runs for real on every call, on lazy tensors that mean "these rows, by
source". A torch call on one either matches a rule and stays lazy, or makes it real and goes on.

    batches     calls a message function, and `reducers` a reducer, in buckets if it must
    trace       sees each torch call; `lazy` and `sizes` are what the function holds meanwhile
    rules       which calls can stay lazy; `rowwise` and `reductions` turn them into `terms`
    fuser       runs terms: on the kernels; in `tiles`; or, by `algebra`, on the nodes
"""

from contextlib import closing

import torch

from minidgl import config
from minidgl.base import check_option
from minidgl.core import messages
from minidgl.core.buckets import reduce_messages
from minidgl.core.udf import Fields, MessageFn, NodeFn, Selection
from minidgl.function import Message, Reduce
from minidgl.lowering import batches, check, export, reducers, reductions
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import Node
from minidgl.ops.operands import joint_shape, reduced_dtype
from minidgl.record import Call
from minidgl.runtime import private


def applies(on: Selection) -> bool:
    """Whether to try. Torch's own tracers and transforms see the generic path."""
    if config.lowering != "on":
        check_option("minidgl.config.lowering", config.lowering, config.OPTIONS["lowering"])
    wanted = config.lowering != "off" and on.topology.num_edges > 0
    return wanted and private.has("lowering") and not private.transforming()


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """The generic `update_all`, fused as far as the rules go."""
    if torch.compiler.is_exporting():
        return export.update_all(on, message, reduce, call)
    if config.lowering == "check":
        return check.both_ways(_update_all, _generic, on, (message, reduce), call)
    return private.unseen(_update_all)(on, message, reduce, call)


def apply_edges(on: Selection, message: MessageFn, call: Call) -> Fields:
    """`messages.apply_edges`, fused as far as the rules go."""
    if config.lowering == "check":
        return check.both_ways(_apply_edges, messages.apply_edges, on, (message,), call)
    return private.unseen(_apply_edges)(on, message, call)


def _generic(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    return reduce_messages(on, messages.apply_edges(on, message, call), reduce, call)


def _apply_edges(on: Selection, message: MessageFn, call: Call) -> Fields:
    with closing(Fuser(on.topology, call)) as fuser:
        return batches.run_message(on, message, fuser, stored=True)  # type: ignore[return-value]


def _update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    with closing(Fuser(on.topology, call)) as fuser:
        return _reduced(on, message, reduce, fuser)


def _reduced(on: Selection, message: MessageFn, reduce: NodeFn, fuser: Fuser) -> Fields:
    if isinstance(message, Message):  # it runs as plain torch, but fails as a built-in
        joint_shape(message.op, [x.shape[1:] for x in messages.operands(on, message)])
    sent = batches.run_message(on, message, fuser)
    if not isinstance(reduce, Reduce):
        return reducers.Reduction(on, sent, reduce, fuser).run()
    node = sent.get(reduce.msg_field)
    if type(node) is not Node:
        return messages.reduce_builtin(on, batches.real_messages(on, sent), reduce, fuser.call)
    dtype = reduced_dtype(reduce.name, node.dtype)
    return {reduce.out_field: reductions.reduce(fuser, node.value(), reduce.name, dtype)()}
