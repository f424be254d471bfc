"""Rules for element-wise functions and conversions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.lowering import rowwise
from minidgl.lowering.arguments import mapped
from minidgl.lowering.lazy import (
    Node,
)
from minidgl.lowering.rules.table import (
    IN_PLACE,
    UNCHANGED,
    accept,
    aligned,
    argument,
    derived,
    given,
    probe,
    require,
    rule,
    subject,
)
from minidgl.lowering.sizes import ARITHMETIC, PerBucket
from minidgl.lowering.terms import Term, combine


@rule("""
    add __add__=add __radd__=add sub subtract=sub __sub__=sub rsub __rsub__=rsub mul multiply=mul
    __mul__=mul __rmul__=mul div divide=div true_divide=div __truediv__=div __rtruediv__=rdiv pow
    __pow__=pow __rpow__ neg negative=neg __neg__=neg abs absolute=abs __abs__=abs exp expm1 exp2
    log log1p log2 log10 sqrt rsqrt square reciprocal sign sin cos tan atan atan2 sinh cosh tanh
    erf floor ceil round sigmoid logsigmoid relu relu6 leaky_relu elu selu celu gelu silu mish
    softplus softsign hardtanh hardsigmoid hardswish clamp clip=clamp clamp_min clamp_max maximum
    minimum lerp addcmul where masked_fill nan_to_num isnan isinf isfinite lt __lt__=lt le
    __le__=le gt __gt__=gt ge __ge__=ge eq __eq__=eq ne __ne__=ne logical_not logical_and
    logical_or __invert__ __and__ __or__ clone zeros_like ones_like full_like
""")
def elementwise(node: Node) -> Node:
    kind, sizes = aligned(node), bool(given(node, PerBucket))
    require(node.name != "where" or len(node.args) + len(node.kwargs) == 3)
    require(not node.kwargs.get("rounding_mode") and not node.kwargs.get("requires_grad"))
    require(not sizes or takes_sizes(node))
    return accept(node, kind, rowwise.elementwise, sizes=sizes)


def takes_sizes(node: Node) -> bool:
    """Whether a tensor of each node's number would act in this call as the plain number does."""
    plain = node.name in ARITHMETIC and len(node.args) == 2 and not node.kwargs
    return plain and type(node.args[0]) is Node and node.args[0].dtype.is_floating_point


IN_PLACE |= {
    getattr(Tensor, f"__i{x}__"): getattr(Tensor, f"__{x}__")
    for x in ("add", "sub", "mul", "truediv")
}


@rule("to type float double half bfloat16 long int bool type_as cpu")
def _convert(node: Node) -> Any:
    if type(node.args[0]) is not Node:  # the lazy tensor only names a dtype and a device
        return node.call(lambda x: x.sample if type(x) is Node else x)
    node.args = (node.args[0], *mapped(_as_template, node.args[1:]))
    x = subject(node)
    require(len(node.args) > 1 or node.name != "type")
    if probe(node, x.kind) is x.sample:
        return UNCHANGED

    def lower(node: Node) -> Term:
        term = x.term()
        relabel = term.rows is None and term.dtype is torch.bool and node.dtype.is_floating_point
        return (
            combine(
                ("where", ("lt", ("const", 0), 0), ("const", 1), ("const", 0)), [term], node.dtype
            )
            if relabel
            else rowwise.rowwise(node)
        )

    return accept(node, x.kind, lower)


def _as_template(x: Any) -> Any:
    return x.sample if type(x) is Node else x.new_empty(0) if isinstance(x, Tensor) else x


@rule("new_zeros new_ones new_full new_tensor")
def _like(node: Node) -> Tensor:
    require(not given(node, PerBucket))
    return node.func(subject(node).sample, *node.args[1:], **node.kwargs)


@rule("dropout")
def _dropout(node: Node) -> object:
    """In a message, only if it drops nothing. In a reducer, it is a product with drawn factors."""
    x, p, trace = subject(node), argument(node, 1, "p", default=0.5), node.trace
    if p == 0 or not argument(node, 2, "training", "train", default=True):
        require(probe(node, x.kind) is x.sample)
        return UNCHANGED
    require(trace.in_reducer and not trace.fuser.exporting and type(p) is float and 0 < p < 1)
    require(x.dtype.is_floating_point and x.sample.is_contiguous())
    trace.effects.before_draw()
    factors = F.dropout(x.sample.new_ones((*trace.lead(x.kind), *x.shape)), p)
    noise = Node(trace, torch.clone, (factors,), {}, "dropout").accept(x.kind, x.sample, None)  # type: ignore[arg-type]
    trace.noises.append((noise, p))
    return derived(node, torch.mul, x, noise)


KEEP_VALUES = (_convert, _like, _dropout)
