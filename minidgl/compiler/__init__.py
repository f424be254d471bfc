"""Run custom message and reduce functions on the fused kernels, with the same result.

    tracer      runs the function on lazy tensors, on every call, and records a `tape` of its calls
    rules       translate each new call into the `ir`
    passes      rewrite the IR; their thresholds are in `costs`
    schedule    caches the result as a `program`, after a `self_check` against the `written` calls
    guards      test the values that a rewrite needs to be finite

`docs/architecture.md` follows one function through all of them.
"""

from typing import Any

from minidgl import config
from minidgl.base import check_option
from minidgl.compiler import build, written
from minidgl.compiler.calls import GRAPH, Fn, literal
from minidgl.compiler.layouts import NODES, Value
from minidgl.compiler.reduction import Reduction, blames_stand_in
from minidgl.compiler.self_check import both_ways
from minidgl.compiler.tape import Step
from minidgl.compiler.tracer.lazy import Escaped
from minidgl.compiler.tracer.message import MessageTrace
from minidgl.core import buckets, messages
from minidgl.core.builtins import Message, Reduce
from minidgl.core.spmm import joint_shape, reduced_dtype
from minidgl.core.udf import Fields, MessageFn, NodeFn, Selection
from minidgl.record import Call
from minidgl.runtime import private
from minidgl.runtime.private_compiler import untraced
from minidgl.structure.traced_topology import Traced


def applies(on: Selection) -> bool:
    """Whether to try. Torch's own transforms see the generic path, and so does a single edge,
    whose axis would broadcast."""
    if config.lowering != "on":
        check_option("minidgl.config.lowering", config.lowering, config.OPTIONS["lowering"])
    wanted = config.lowering != "off" and on.topology.num_edges > 1
    return wanted and private.has("lowering") and not private.transforming()


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """The generic `update_all`, fused as far as the rules go."""
    if private.in_export():  # the messages as they are written, and the reducer as passes over them
        sent, old = messages.apply_edges(on, message, call), on.topology
        on = on._replace(topology=Traced(old.src, old.dst, old.num_src, old.num_dst))
        return Reduction(on, MessageTrace(on, call).adopt(sent), reduce).run()
    if config.lowering == "check":
        return both_ways(_update_all, buckets.update_all, on, (message, reduce), call)
    return private.unseen(_update_all)(on, message, reduce, call)


def apply_edges(on: Selection, message: MessageFn, call: Call) -> Fields:
    """The generic `apply_edges`, fused as far as the rules go."""
    if config.lowering == "check":
        return both_ways(_apply_edges, messages.apply_edges, on, (message,), call)
    return private.unseen(_apply_edges)(on, message, call)


def _apply_edges(on: Selection, message: MessageFn, call: Call) -> Fields:
    trace = _traced(on, message, call, stored=True)
    return trace.tensors(trace.tape)


def _update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    if isinstance(message, Message):  # it runs as plain torch, but fails as a built-in
        joint_shape(message.op, [x.shape[1:] for x in messages.operands(on, message)])
    trace = _traced(on, message, call, stored=False)
    if not isinstance(reduce, Reduce):
        return Reduction(on, trace, reduce).run()
    if type(number := trace.sent.get(reduce.msg_field)) is not int:  # which raises
        frame = on.edges.empty(on.edges.rows, "the messages")
        frame.columns = dict(trace.sent)
        return messages.reduce_builtin(on, frame, reduce, call)
    tape = trace.tape
    tape.append((reduce.name, number), _built_in, reduce.name, tape.values[number])
    with untraced():
        [out], nodes = trace.compute(tape, {len(tape.values) - 1: reduce.out_field}, on.topology)
        if nodes is not None:  # a built-in gives 0, whatever the initialiser
            out = out.new_zeros(on.topology.num_dst, *out.shape[1:]).index_copy_(0, nodes, out)
    return {reduce.out_field: out}


def _built_in(name: str, message: Value) -> Step:
    op = build.reduce(name, message.op, reduced_dtype(name, message.dtype))
    fn = Fn(name, written.built_in, (tuple, GRAPH, literal(name), message.number), (dict,))
    return Step(fn, (message.number,), (Value((NODES, *op.shape), op.dtype, (), op),))


def _traced(on: Selection, message: MessageFn, call: Call, stored: bool) -> MessageTrace:
    """Run `message` on stand-ins; or, if C code must be given one of those, on real tensors."""
    trace, before = MessageTrace(on, call), dict(on.edges.columns)
    try:
        return trace.send(on, message, stored)
    except (Escaped, Exception) as error:
        if not (trace.has_escaped or blames_stand_in(error)):
            raise
        trace.note(f"it raised {error!r}", message)
    finally:
        trace.is_running = trace.is_recording = False
    trace.effects.undo()
    on.edges.columns.clear()
    on.edges.columns.update(before)
    return MessageTrace(on, call).adopt(messages.apply_edges(on, message, Call("", None)))
