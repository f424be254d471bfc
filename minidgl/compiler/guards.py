"""Every test of values. The rewrites are exact for finite numbers, but ∞ · (1 - 2) is not ∞ - 2∞.

So the inputs of what was rewritten must be finite, and so must a product that was moved past a
sum. If one is not, the function runs as written.
"""

from collections.abc import Sequence
from math import isfinite

import torch
from torch import Tensor

from minidgl.compiler.build import exact
from minidgl.compiler.ir import Op, ordered
from minidgl.core.topology import Topology

# Whatever the values, these pass gradients on unchanged, or not at all.
LINEAR = ("add", "sub", "rsub", "neg", "to", "where", "masked_fill")
# What torch makes of a NaN or an infinity in these depends on where in its tensor it stands.
_UNEVEN = ("elu", "selu", "celu", "gelu", "relu6", "hardtanh", "hardswish")


def must_be_finite(source: Sequence[Op], final: Sequence[Op]) -> list[Op]:
    """The ops of `final` to test, given the program `source` that it was made from."""
    ops = ordered(final)
    as_written = {op.origin for op in ops if op.place == "e" and op.kind not in ("kernel", "tiles")}
    as_written -= {None, *[op.origin for op in ops if op.place != "e"]}
    risky = [op for op in ordered(source) if _is_risky(op, op.origin in as_written)]
    # A softmax makes a mask of -∞ finite.
    reached = set(ordered(risky, lambda op: op.kind != "softmax"))
    inputs = [op for op in ops if op in reached and op.kind == "input" and op.place != "w"]
    inputs += [op for op in ops if op in reached and op.place == "t" and op.base.kind == "input"]
    moved = [op for op in ops if op.name == "must_be_finite"]
    return [op for op in inputs if op.dtype.is_floating_point] + moved


def _is_risky(op: Op, as_written: bool) -> bool:
    if op.name in _UNEVEN:
        return op.place == "e" and not as_written
    computes = op.kind in ("map", "rows", "linear", "dot") and op.name not in LINEAR
    from_user = op.origin is not None  # the steps of `var` and the like have none
    return computes and from_user and op.place == "e" and op.grad and not as_written


def all_finite(tensors: Sequence[Tensor], ops: Sequence[Op], topology: Topology) -> bool:
    """Whether the rows that some edge uses hold no infinity or NaN. It waits for a device once."""
    if not tensors or _is_finite(tensors):
        return True
    ends = [op.place in "uv" and topology.degrees(op.place) > 0 for op in ops]
    used = [x if rows is False else x[rows] for x, rows in zip(tensors, ends)]
    return _is_finite(used)


def _is_finite(tensors: Sequence[Tensor]) -> bool:
    first, *others = [x.detach().sum(dtype=exact(x.dtype)) for x in tensors]
    return isfinite(sum(others, first))


def are_in_range(ids: Tensor, count: int) -> bool:
    """Whether all are from 0 to `count - 1`. A wrong id must raise now, at the user's line."""
    low, high = torch.stack(ids.aminmax()).tolist()
    return low >= 0 and high < count
