"""Rules for functions along the features of a row: norms, sums, layers and cells."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.compiler import build, costs
from minidgl.compiler.calls import flattened, mapped
from minidgl.compiler.ir import Op
from minidgl.compiler.layouts import MESSAGES, Value, are_features, is_lead
from minidgl.compiler.rules import reductions, selection
from minidgl.compiler.rules.pointwise import elementwise
from minidgl.compiler.rules.table import Call, axes_of, defined, lined_up, require, row_axis, rule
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
        return elementwise(call)
    x, (position, default) = call.subject(), _AXIS.get(call.name, (1, None))
    if call.name == "flip" and call.args[1:]:
        call.args[1:] = [flattened(call.args[1:])]
    names = "dims" if call.name in ("flip", "roll") else "dim", "axis"
    given = call.argument(position, *names, default=default)
    axes = axes_of(given, len(x.shape))
    if MESSAGES in [x.shape[axis] for axis in axes]:
        if call.name in selection.RANKED:
            return selection.by_rank(call, x, axes)
        return reductions.over_messages(call, x, axes)
    require(all(type(k) is not Value for k in call.args[1:2]) or call.name != "topk")
    out = call.results()
    call.set_axes(x.shape, given, position, *names)
    if not are_features([x.shape[axis] for axis in axes]):
        return selection.over_picked(call, x, axes, out)
    op = _as_sums(call, x.op, [row_axis(x.shape, axis) - 1 for axis in axes], out)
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
        return build.elementwise(torch.div, total, x.width // prod(kept))
    euclidean = call.argument(1, "p", "ord") in (None, 2, "fro") and len(axes) == 1
    if call.name not in ("norm", "vector_norm", "normalize") or not euclidean:
        return None
    norm = reductions.root(build.dot([x, x], kept, call.origin))
    if call.name != "normalize":
        return norm
    least = lined_up(call.argument(3, "eps", default=1e-12), ())
    divisor = build.elementwise(torch.clamp_min, norm, least)
    return build.elementwise(torch.div, x, divisor, origin=call.origin)


@rule("cosine_similarity cross")
def _along_two(call: Call) -> Value:
    out, (a, b), cosine = call.results(), call.args[:2], call.name == "cosine_similarity"
    layout = tuple(n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True))
    [axis] = axes_of(call.argument(2, "dim", default=1 if cosine else None), len(layout))
    require(type(layout[axis]) is int)
    call.set_axes(layout, axis, 2, "dim")
    x, y = call.args[:2] = [lined_up(x, layout) for x in (a, b)]
    if not (cosine and x.shape == y.shape and x.dtype is y.dtype is out.dtype in _FULL):
        return call.row_wise(out)
    if "g" in (x.place, y.place) or x.place == y.place == "v":
        return call.row_wise(out)
    # The dot product of unit vectors, each of which can be made where its features are.
    axis, least = row_axis(layout, axis), lined_up(call.argument(3, "eps", default=1e-8), ())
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
        op = call.op("whole", call.func, args, out, i)
        out.op = build.detach(op.replace(place="w")) if i else op
    return outs
