"""Reductions over a mailbox's messages, as passes over the edges."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.core.autograd import Pass
from minidgl.core.formula import ONE, ZERO, Plan
from minidgl.lowering import algebra
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import Node
from minidgl.lowering.terms import Concat, Term, combine, exact, uses, widest

HEADS = 16  # the most weights on an edge that count as attention heads
# Back ends round these differently.
_ROUNDED = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf", "sin", "cos")


def reduce(
    fuser: Fuser, value: Term | Concat, name: str, dtype: torch.dtype, **options: Any
) -> Callable[[], Tensor]:
    """A function that gives each node's reduction `name` of `value`: 0 if it has no messages."""
    if isinstance(value, Concat):
        parts = [reduce(fuser, part, name, dtype, **options) for part in value.parts]
        return lambda: torch.cat([part() for part in parts], -1)
    if value.rows is None and not value.dtype.is_floating_point and value.dtype is not torch.int64:
        value = fuser.single(value)  # or the kernel would count in floats
    if name in ("sum", "mean"):
        return algebra.total(fuser, value, name, dtype)
    if name in ("max", "min") or (name in ("amax", "amin") and not value.requires_grad):
        return fuser.request(value, "v", name[-3:], dtype=dtype)
    value = fuser.stored(value) if value.pending else value  # it is read several times
    out = _IN_STEPS[name](fuser, value, name, dtype, **options)
    return lambda: out


def _peak(fuser: Fuser, term: Term, name: str = "max") -> Term:
    return fuser.term("v", fuser.run(fuser.detached(term), "v", name, dtype=exact(term.dtype)))


def _shared_peak(fuser: Fuser, term: Term, name: str, dtype: torch.dtype) -> Tensor:
    """`amax` and `amin`, whose gradient is split between the messages that tie."""
    if not torch.is_grad_enabled():
        return fuser.run(term, "v", name[1:], dtype=dtype)
    # Ties are found by computing the messages again, which must give the very same bits.
    inexact = uses(term.formula, _ROUNDED) or (term.step and not term.is_finite)
    if inexact or (
        term.rows is None and any(exact(x.dtype) is not term.dtype for x in term.operands)
    ):
        term = fuser.stored(term)
    peak = _peak(fuser, term, name[1:])
    ties = combine(("where", ("eq", 0, 1), ONE, ZERO), [term, peak], peak.dtype)
    count = fuser.term("v", fuser.run(fuser.detached(ties), "v"))
    mean = combine(("mul", 0, ("div", 1, 2)), [term, ties, count], dtype)  # of the ties: the peak
    plan = Plan(mean.formula, mean.places, "v", "sum", mean.shape, mean.shape, dtype)
    known = peak.operands[0].full.to(dtype, copy=True)
    return Pass.apply(
        lambda *_: [known], plan, fuser.topology, *[x.own.full for x in mean.operands]
    )


def _variance(fuser: Fuser, term: Term, name: str, dtype: torch.dtype, correction: float) -> Tensor:
    """In float64, as torch's is, and less the peak, so that equal messages give exactly 0."""
    term, wide = term if term.rows else fuser.stored(term), widest(fuser.topology.device)
    shifted = combine(("sub", 0, 1), [term, _peak(fuser, term)], wide)
    mean = fuser.term("v", fuser.run(shifted, "v", "mean"))
    squares = fuser.run(combine(("mul", ("sub", 0, 1), ("sub", 0, 1)), [shifted, mean], wide), "v")
    degrees = fuser.topology.degrees("v").view(-1, *[1] * len(term.shape))
    variance = squares / (degrees - correction).clamp(min=0).masked_fill(degrees == 0, 1)
    return (root(variance) if name == "std" else variance).to(dtype)


def _logsumexp(fuser: Fuser, term: Term, name: str, dtype: torch.dtype) -> Tensor:
    peak = _peak(fuser, term)
    total = fuser.run(combine(("exp", ("sub", 0, 1)), [term, peak], peak.dtype), "v")
    return (total.masked_fill(total == 0, 1).log() + peak.operands[0].full).to(dtype)


def root(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, as in torch's `std` and `norm`."""
    zero = x == 0
    return x.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


_IN_STEPS: dict[str, Callable[..., Tensor]] = {
    "amax": _shared_peak, "amin": _shared_peak,
    "var": _variance, "std": _variance, "logsumexp": _logsumexp,
}  # fmt: skip
REDUCTIONS = ("sum", "mean", "max", "min", *_IN_STEPS)


def softmax(node: Node) -> Term:
    """The weights are stored. As a formula, their gradient would be a difference of large sums."""
    fuser, term = node.trace.fuser, node.inputs[0].term()
    if prod(term.shape) > HEADS:
        node.note("it has a weight for each feature")
    return fuser.term("e", fuser.run(fuser.stored(term), "e", "softmax_v", dtype=node.dtype))
