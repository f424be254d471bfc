"""Rules for element-wise functions, conversions, and constants with a row for each node."""

from typing import Any

import torch
from torch import Tensor

from minidgl.compiler import build, primitives
from minidgl.compiler.calls import GRAPH, mapped
from minidgl.compiler.layouts import NODES, Value, row_of
from minidgl.compiler.rules.registry import PURE, Call, defined, lined_up, require, rule

PURE |= {
    getattr(Tensor, f"__i{name}__"): getattr(Tensor, f"__{name}__")
    for name in ("add", "sub", "mul", "truediv")
}


@rule("""
    add __add__=add __radd__=add sub subtract=sub __sub__=sub rsub __rsub__=rsub mul multiply=mul
    __mul__=mul __rmul__=mul div divide=div true_divide=div __truediv__=div __rtruediv__=rdiv pow
    __pow__=pow __rpow__ neg negative=neg __neg__=neg abs absolute=abs __abs__=abs exp expm1 exp2
    log log1p log2 log10 sqrt rsqrt square reciprocal sign sin cos tan atan atan2 sinh cosh tanh
    erf floor ceil round sigmoid logsigmoid relu relu6 leaky_relu elu selu celu gelu silu mish
    softplus softsign hardtanh hardsigmoid hardswish clamp clip=clamp clamp_min clamp_max maximum
    minimum lerp addcmul where masked_fill nan_to_num isnan isinf isfinite lt __lt__=lt le
    __le__=le gt __gt__=gt ge __ge__=ge eq __eq__=eq ne __ne__=ne logical_not logical_and
    logical_or __invert__ __and__ __or__ zeros_like ones_like full_like
""")
def elementwise(call: Call) -> Value:
    require(not call.kwargs.get("requires_grad"))
    out = call.results()
    if out in call.rows:
        return out
    require(type(out) is Value and out.base is None)
    args, kwargs = mapped(lambda x: lined_up(x, out.shape), (call.args, call.kwargs))
    if call.name.endswith("_like"):
        args[0] = build.detach(args[0])
    options = {"dtype": out.dtype, "kwargs": kwargs, "name": call.name, "origin": call.origin}
    return defined(out, build.elementwise(call.func, *args, **options))


@rule("to type float double half bfloat16 long int bool cpu clone contiguous")
def _convert(call: Call) -> Value:
    """A copy costs nothing until it is stored."""
    x, out = call.subject(), call.results()
    require(len(call.tensors) == 1 and (len(call.args) > 1 or call.name != "type"))
    return x if out is x else defined(out, build.cast(x.op, out.dtype))


@rule("zeros ones new_zeros new_ones")
def _constant(call: Call) -> Any:
    """Such as the first state of an RNN."""
    require(not call.kwargs.get("requires_grad"))
    out = call.results()
    require([n for n in out.shape if type(n) is not int] == [NODES])
    shape, fill = row_of(out.shape), int(call.name.endswith("ones"))
    args = GRAPH, shape, fill, out.dtype
    return defined(out, build.on_nodes(primitives.full, args, shape, out.dtype))


@rule("arange")
def _own_row(call: Call) -> Value:
    """`arange(nodes)` is only good for `mailbox[arange(nodes), positions]`."""
    require(call.args == [NODES])
    out = call.results()
    require(out.dtype is torch.int64)
    out.role = "own row"
    return defined(out, build.on_nodes(torch.arange, (), (), out.dtype))
