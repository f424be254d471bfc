"""Take a `cat` apart: W [a ‖ b] = W₁ a + W₂ b, and likewise for sums and reductions.

Never W (a - b) = W a - W b, which cancels badly.
"""

from collections.abc import Sequence
from functools import partial
from functools import reduce as fold

import torch
from torch import Tensor

from minidgl.compiler import build, costs
from minidgl.compiler.costs import Target
from minidgl.compiler.ir import ROW_WISE, Op, ordered, rewrite


def split(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    parts: dict[Op, list[Op]] = {}  # of each op on the edges that is a join

    def rule(op: Op) -> Op | None:
        if op.place == "e" and (found := _parts_of(op, parts)):
            parts[op] = found
        if not op.args or op.args[0] not in parts or _end_of(op.args[0]) != "e":
            return None
        if op.kind == "reduce":
            return build.cat([build.reduce(op.attr, x, op.dtype) for x in parts[op.args[0]]])
        if op.dtype not in (torch.float32, torch.float64):  # each part would be rounded
            return None
        if op.kind == "dot" and len(op.args) == 1 and op.shape == (*op.args[0].shape[:-1], 1):
            return _sum([op.replace(args=[x]) for x in parts[op.args[0]]])
        return _split_product(op, parts[op.args[0]], target) if op.kind == "linear" else None

    return rewrite(outputs, rule)


def _parts_of(op: Op, parts: dict[Op, list[Op]]) -> list[Op] | None:
    """An element-wise function of a join is a join, unless it meets other wide features."""
    if op.kind == "cat":
        return [part for x in op.args for part in parts.get(x, [x])]
    joins = [x for x in op.args if x in parts]
    others = [x for x in op.args if x.place == "e" and x not in joins and x.shape[-1:] != (1,)]
    if op.kind != "map" or len(joins) != 1 or others or joins[0].shape != op.shape:
        return None
    found, start = [], 0
    for part in parts[joins[0]]:
        columns = slice(start, start := start + part.shape[-1])
        args = [part if x in joins else _columns(x, columns) for x in op.args]
        found.append(op.replace(args=args, shape=part.shape))
    return found


def _columns(x: Op, columns: slice) -> Op:
    if x.shape[-1:] in ((), (1,)):
        return x
    shape = (*x.shape[:-1], columns.stop - columns.start)
    return build.view(Tensor.__getitem__, x, (..., columns), shape=shape)


def _end_of(op: Op) -> str:
    """`u` or `v` if `op` can move there, and else `e`."""
    ops = ordered([op], lambda x: x.place == "e" and x.kind in ROW_WISE)
    leaves = [x for x in ops if x.place == "e" and x.kind not in ROW_WISE]
    ends = {x.args[0].place if x.kind == "gather" else "e" for x in leaves}
    return ends.pop() if len(ends) == 1 else "e"


def _split_product(op: Op, parts: list[Op], target: Target) -> Op | None:
    """One product for each end, one for all scraps on the edges, and one for each other part."""
    ends, (_, weight, *bias) = [_end_of(x) for x in parts], op.args
    if "e" in ends and not (target.per_node or target.few_sources or costs.is_narrow(op)):
        return None  # it is needed on the edges anyway, and the nodes are hardly fewer
    groups: dict[object, list[int]] = {"u": [], "v": []}
    for i, (x, end) in enumerate(zip(parts, ends)):
        groups.setdefault(end if end != "e" or x.width <= costs.SCRAP else i, []).append(i)
    if len(chosen := list(filter(None, groups.values()))) == 1:
        return None
    widths = [x.shape[-1] for x in parts]
    cut = partial(build.call, "view", torch.split, (weight, widths, 1), "w", dtype=weight.dtype)
    columns = [cut((op.shape[-1], width), item=i) for i, width in enumerate(widths)]
    products = []
    for group in chosen:
        x, w = build.cat([parts[i] for i in group]), build.cat([columns[i] for i in group])
        products.append(build.linear(x, w, *bias, dtype=op.dtype, origin=op.origin))
        bias = []
    return _sum(products)


def _sum(terms: list[Op]) -> Op:
    return fold(lambda a, b: build.elementwise(torch.add, a, b), terms)
