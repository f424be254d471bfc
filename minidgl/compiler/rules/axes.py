"""Rules for functions along an axis: of a row's features, or of a mailbox's messages."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build, costs, layouts, primitives
from minidgl.compiler.build import elementwise, exact, reduce
from minidgl.compiler.calls import GRAPH, flattened, mapped
from minidgl.compiler.ir import Op, make
from minidgl.compiler.layouts import MESSAGES, NODES, Value, are_features, dense, is_lead
from minidgl.compiler.rules import pointwise, registry, selection
from minidgl.compiler.rules.registry import Call, axes_of, defined, lined_up, require, rule
from minidgl.core.spmm import FLOATS

_FULL = torch.float32, torch.float64
# Where the axis is among the arguments, and its default.
_AXIS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("norm", "vector_norm", "roll", "repeat_interleave"), (2, None)),
    **dict.fromkeys(("glu", "sort", "argsort"), (1, -1)),
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    "normalize": (2, 1),
}


@rule("""
    sum mean max min amax amin var std prod logsumexp softmax log_softmax norm vector_norm normalize
    glu cumsum cumprod argmax argmin any all flip roll sort argsort topk repeat_interleave softmin
    median kthvalue
""")
def _along(call: Call) -> Any:
    if call.name in ("max", "min") and type(call.argument(1, "other")) is Value:
        return pointwise.elementwise(call)
    x, (position, default) = call.subject(), _AXIS.get(call.name, (1, None))
    if call.name == "flip" and call.args[1:]:
        call.args[1:] = [flattened(call.args[1:])]
    name = "dims" if call.name in ("flip", "roll") else "dim"
    given = call.argument(position, name, default=default)
    axes = axes_of(given, len(x.shape))
    if MESSAGES in [x.shape[axis] for axis in axes]:
        if call.name in selection.RANKED:
            return selection.by_rank(call, x, axes)
        return _over_messages(call, x, axes)
    out = call.results()
    call.set_axes(x.shape, given, position, name)
    if not are_features([x.shape[axis] for axis in axes]):
        return selection.over_picked(call, x, axes, out)
    op = _as_sums(call, x.op, [registry.row_axis(x.shape, axis) - 1 for axis in axes], out)
    return defined(out, op) if op else call.row_wise(out)


def _as_sums(call: Call, x: Op, axes: list[int], out: Any) -> Op | None:
    """The call in terms of `dot`, which a kernel can compute without storing what it sums."""
    if x.place != "e" or getattr(out, "dtype", None) is not x.dtype or x.dtype not in FLOATS:
        return None
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    total = build.dot([x], kept, call.origin)
    if call.name == "sum":
        return total
    if x.dtype not in _FULL or costs.is_narrow(x):  # squares and totals overflow float16
        return None
    if call.name == "mean":
        return elementwise(torch.div, total, x.width // prod(kept))
    euclidean = call.argument(1, "p", "ord") in (None, 2, "fro") and len(axes) == 1
    if call.name not in ("norm", "vector_norm", "normalize") or not euclidean:
        return None
    norm = _root(build.dot([x, x], kept, call.origin))
    if call.name != "normalize":
        return norm
    least = lined_up(call.argument(3, "eps", default=1e-12), ())
    divisor = elementwise(torch.clamp_min, norm, least)
    return elementwise(torch.div, x, divisor, origin=call.origin)


@rule("cosine_similarity cross")
def _along_two(call: Call) -> Value:
    out, (a, b), cosine = call.results(), call.args[:2], call.name == "cosine_similarity"
    layout = tuple(n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True))
    [axis] = axes_of(call.argument(2, "dim", default=1 if cosine else None), len(layout))
    require(type(layout[axis]) is int)
    call.set_axes(layout, axis, 2)
    x, y = call.args[:2] = [lined_up(x, layout) for x in (a, b)]
    if not (cosine and x.shape == y.shape and x.dtype is y.dtype is out.dtype in _FULL):
        return call.row_wise(out)
    if "g" in (x.place, y.place) or x.place == y.place == "v":
        return call.row_wise(out)
    # The dot product of unit vectors, each of which can be made where its features are.
    axis = registry.row_axis(layout, axis)
    least = lined_up(call.argument(3, "eps", default=1e-8), ())
    units = [call.op("rows", _unit, (z, axis, least), z) for z in map(build.gather, (x, y))]
    return defined(out, build.dot(units, (*x.shape[: axis - 1], 1, *x.shape[axis:]), call.origin))


def _unit(x: Tensor, axis: int, least: float) -> Tensor:
    size = torch.linalg.vector_norm(x, dim=axis, keepdim=True)
    return x / (size + (size.clamp(min=least) - size).detach())  # torch's gradient ignores eps


@rule("layer_norm rms_norm pad pairwise_distance bilinear")
def _on_last_axes(call: Call) -> Value:
    count = 1
    if call.name.endswith("_norm") or call.name == "pad":
        count = len(call.argument(1, "normalized_shape", "pad")) // (1 + (call.name == "pad"))
        require(call.argument(2, "mode", default="constant") == "constant" or call.name != "pad")
    x = call.args[0]
    require(call.rows == call.args[: 1 + (call.name in ("pairwise_distance", "bilinear"))])
    require(all(y.shape[:-1] == x.shape[:-1] and are_features(y.shape[-count:]) for y in call.rows))
    return call.row_wise(call.results())


@rule("batch_norm group_norm prelu gru_cell lstm_cell")
def _on_channels(call: Call) -> Any:
    """These take dim 0 for the batch, and dim 1 for the features."""
    x, is_cell = call.args[0], call.name.endswith("_cell")
    require(call.rows == flattened(call.args[: 1 + is_cell]))
    require(not call.kwargs.get("training") and call.func is not torch.batch_norm)
    if call.name != "prelu" or call.args[1].op.width > 1:
        require(all(is_lead(y.shape[0]) and are_features(y.shape[1:]) for y in call.rows))
        require(len(x.shape) > 1)
    return call.row_wise(call.results())


def trained_batch_norm(x: Tensor, mean: Any, var: Any, *rest: Any) -> tuple[Tensor, ...]:
    """`batch_norm` while training, as a pure function: it also returns the new statistics."""
    weight, bias, momentum, eps = rest
    running = () if mean is None else (mean.clone(), var.clone())
    mean, var = running or (None, None)
    return F.batch_norm(x, mean, var, weight, bias, True, momentum, eps), *running


def with_batch_statistics(call: Call) -> Any:
    require(call.rows == call.args[:1])
    outs = call.results()
    args = mapped(lambda y: y.op if type(y) is Value else y, call.args)
    for i, out in enumerate(outs):
        op = call.op("whole", call.func, args, out, item=i)
        out.op = build.detach(op.replace(place="w")) if i else op
    return outs


# Over the messages, in terms of the four reducers that kernels know


def _over_messages(call: Call, x: Value, axes: list[int]) -> Any:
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
        features = [registry.row_axis(x.shape, axis) for axis in others]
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
    # A product, as in torch: nothing ties with a NaN, and every gradient is then 0 / 0.
    total = reduce("sum", elementwise(torch.mul, build.cast(ties, x.dtype), x), peak.dtype)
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
    return _root(variance) if call.name == "std" else variance


def _logsumexp(call: Call, x: Op) -> Op:
    x = build.marked("keep", x)
    peak = elementwise(torch.nan_to_num, _peak(x), 0.0, 0.0, 0.0)
    total = reduce("sum", elementwise(torch.exp, elementwise(torch.sub, x, peak)))
    return elementwise(torch.add, elementwise(torch.log, total), peak)


_IN_STEPS = {"amax": _shared_peak, "amin": _shared_peak, "logsumexp": _logsumexp}
_IN_STEPS |= {"var": _variance, "std": _variance}


def _root(x: Op) -> Op:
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
    outs = [Value(layout, x.dtype, layouts.strides_of(layout, (1, 0, 2) if batch_first else None))]
    outs += [dense(s.shape, x.dtype) for s in state]
    for i, out in enumerate(outs):
        args = GRAPH, call.name, x.op, *ops, bias, layers, both_ways, i == 0
        out.op = call.op("whole", primitives.recurrent, args, out, item=i)
    return tuple(outs)
