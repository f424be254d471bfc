"""Rules for reductions over a mailbox, in terms of the four that kernels know, and for RNNs."""

from typing import Any

import torch
from torch import Tensor

from minidgl.compiler import build, primitives
from minidgl.compiler.build import elementwise, exact, reduce
from minidgl.compiler.calls import GRAPH, flattened
from minidgl.compiler.ir import Op, make
from minidgl.compiler.layouts import MESSAGES, NODES, Value, dense, strides_of
from minidgl.compiler.rules import selection
from minidgl.compiler.rules.table import Call, defined, require, row_axis, rule


def over_messages(call: Call, x: Value, axes: list[int]) -> Any:
    out, name = call.results(), call.name
    values = out[0] if isinstance(out, tuple) else out
    dtype, others = values.dtype, [axis for axis in axes if x.shape[axis] is not MESSAGES]
    widens = dtype.is_floating_point and dtype.itemsize > x.dtype.itemsize
    require(call.kwargs.get("dtype") in (None, x.dtype) or widens)
    require(not others or name in ("sum", "mean"))
    if name == "softmax":
        require(len(call.args) <= 2)
        return defined(out, make("softmax", [x.op], None, "e", x.op.shape, dtype, call.origin))
    if name in ("sum", "mean", "max", "min") or (name in ("amax", "amin") and not x.op.grad):
        op = reduce(name.removeprefix("a"), x.op, dtype)
    else:
        require(x.dtype.is_floating_point)
        op = build.cast(_IN_STEPS[name](call, x.op), dtype)
    if others:
        features = [row_axis(x.shape, axis) for axis in others]
        kept = tuple(1 if axis in features else n for axis, n in enumerate(op.shape, 1))
        op = build.call("rows", getattr(torch, name), (op, features, True), "v", kept, dtype)
    if values is not out:
        selection.as_positions(out[1], selection.best(x.op, name))
    defined(values, op)
    return out


def _peak(x: Op, name: str = "max") -> Op:
    return reduce(name, build.detach(x), exact(x.dtype))


def _shared_peak(call: Call, x: Op) -> Op:
    """`amax` and `amin`, whose gradient is split between the messages that tie."""
    x = build.marked("keep", x)  # ties are found by comparing, which needs the very same bits
    peak = _peak(x, call.name[1:])
    ties = elementwise(torch.eq, x, build.cast(peak, x.dtype), dtype=torch.bool)
    total = reduce("sum", elementwise(torch.where, ties, x, 0, dtype=x.dtype), peak.dtype)
    mean = elementwise(torch.div, total, reduce("sum", build.cast(ties, peak.dtype)))
    return build.call("rows", primitives.with_value, (mean, peak), "v", x.shape, peak.dtype)


def _variance(call: Call, x: Op) -> Op:
    """In float64 on a CPU, as torch's is, and less the peak, so that equal messages give 0."""
    correction = call.argument(2, "unbiased", "correction")
    require(correction in (None, 0, 1))
    x, dtype = build.marked("keep", x), exact(x.dtype)
    dtype = torch.float64 if call.device.type == "cpu" else dtype
    shifted = elementwise(torch.sub, x, build.cast(_peak(x), dtype))
    centred = elementwise(torch.sub, shifted, reduce("mean", shifted))
    squares = elementwise(torch.mul, centred, centred)
    if correction == 0:
        variance = reduce("mean", squares)
    else:
        count = build.on_nodes(primitives.degrees, (GRAPH, dtype), (), dtype)
        variance = elementwise(torch.div, reduce("sum", squares), elementwise(torch.sub, count, 1))
    return root(variance) if call.name == "std" else variance


def _logsumexp(call: Call, x: Op) -> Op:
    x = build.marked("keep", x)
    peak = elementwise(torch.nan_to_num, _peak(x), 0.0, 0.0, 0.0)
    total = reduce("sum", elementwise(torch.exp, elementwise(torch.sub, x, peak)))
    return elementwise(torch.add, elementwise(torch.log, total), peak)


_IN_STEPS = {"amax": _shared_peak, "amin": _shared_peak, "logsumexp": _logsumexp}
_IN_STEPS |= {"var": _variance, "std": _variance}


def root(x: Op) -> Op:
    return build.call("rows", _sqrt, (x,), x.place, x.shape, x.dtype)


def _sqrt(x: Tensor) -> Tensor:
    """With a gradient of 0 at 0, as in torch's `std` and `norm`."""
    zero = x == 0
    return x.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


@rule("gru lstm rnn_tanh rnn_relu")
def _recurrent(call: Call) -> tuple[Value, ...]:
    x, first, weights, bias, layers, dropout, training, both_ways, batch_first = call.args
    state, leads = flattened(first), (NODES, MESSAGES) if batch_first else (MESSAGES, NODES)
    require(x.shape[:-1] == leads and call.rows == [x, *state])
    require(dropout == 0 or not training or layers == 1)
    require(all(s.shape[1] is NODES and s.dtype is x.dtype for s in state))
    require(weights[0].dtype is x.dtype and not torch.is_autocast_enabled(call.device.type))
    ops = [[y.op for y in group] for group in (state, weights)]
    layout = (*leads, state[0].shape[2] * (1 + both_ways))
    outs = [Value(layout, x.dtype, strides_of(layout, (1, 0, 2) if batch_first else None))]
    outs += [dense(s.shape, x.dtype) for s in state]
    for i, out in enumerate(outs):
        args = GRAPH, call.name, x.op, *ops, bias, layers, both_ways, i == 0
        out.op = call.op("whole", primitives.recurrent, args, out, i)
    return tuple(outs)
