"""Take matrix products off the edges.

W [a ‖ b]           = W₁ a + W₂ b
Σ (x W + b)         = (Σ x) W + degree · b
Σ x W[kind]         = Σ over kinds of (Σ x) W[kind]
Σ x matrix(a)       = (Σ a ⊗ x) W,  where matrix(a) = a W
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from math import prod

import torch
from torch import Tensor

from minidgl.compiler import build, costs, primitives
from minidgl.compiler.build import elementwise, reshape
from minidgl.compiler.calls import GRAPH
from minidgl.compiler.costs import Target
from minidgl.compiler.ir import ROW_WISE, VIEWS, Op, broadcast, make, ordered, rewrite

_FULL = torch.float32, torch.float64  # in half precision, the order of rounding matters too much


def split_joins(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    """Take a `cat` apart before a product, a sum or a reduction.

    Never W (a - b) = W a - W b, which cancels badly.
    """
    parts: dict[Op, list[Op]] = {}  # of each op on the edges that is a join

    def rule(op: Op) -> Op | None:
        if op.place == "e" and (found := _parts_of(op, parts)):
            parts[op] = found
        if not op.args or op.args[0] not in parts or _end_of(op.args[0]) != "e":
            return None
        if op.kind == "reduce":
            return build.cat([build.reduce(op.attr, x, op.dtype) for x in parts[op.args[0]]])
        if op.dtype not in _FULL:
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
    return reduce(partial(elementwise, torch.add), terms)


def typed(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    """x · W[kind] needs no matrix for each edge."""

    def rule(op: Op) -> Op | None:
        for matrix, x, axes in _matrix_times_vector(op, target):
            if matrix.kind == "lookup" and not matrix.args[1].shape:
                args = reshape(x, (x.width,)), _by_input(matrix.args[0], axes), matrix.args[1]
                product = make("typed", args, matrix.attr, "e", (op.width,), op.dtype, op.origin)
                return reshape(product, op.shape)
        return None

    return rewrite(outputs, rule)


def _operands(op: Op, *names: str) -> tuple[Op, ...]:
    """The two sides of `op`, if it is plain arithmetic of one of these names."""
    if op.kind == "map" and op.name in names:
        args, kwargs = op.attr.on(op.args)
        if len(args) == 2 and not kwargs and all(type(x) is Op for x in args):
            return args if all(x.dtype in (op.dtype, None) for x in args) else ()
    return ()


def _matrix_times_vector(op: Op, target: Target) -> Iterator[tuple[Op, Op, list[int]]]:
    """Each way to read `op` so, with the axes of the matrix that are summed."""
    if op.kind == "dot" and op.dtype in _FULL and op.width > 1 and not target.autocast:
        pair = op.args if len(op.args) == 2 else _operands(op.args[0], "mul")
        for matrix, x in [pair, pair[::-1]] if [y.place for y in pair] == ["e", "e"] else ():
            inner = tuple(n if n != kept else 1 for n, kept in zip(matrix.shape, op.shape))
            if x.shape == inner and broadcast([inner, op.shape]) == matrix.shape:
                yield matrix, x, [axis for axis, n in enumerate(inner) if n != 1]


def _by_input(matrices: Op, axes: list[int]) -> Op:
    """A table of matrices, each as (inputs, outputs)."""
    others = [axis for axis in range(len(matrices.shape)) if axis not in axes]
    shape = tuple(matrices.shape[axis] for axis in axes + others)
    turned = build.view(torch.permute, matrices, (0, *[i + 1 for i in axes + others]), shape=shape)
    return reshape(turned, (prod(shape[: len(axes)]), prod(shape[len(axes) :])))


def past_sums(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    """A product that is only summed is made once for each node, after the sum."""

    def is_sum(op: Op) -> bool:
        return op.kind == "reduce" and op.attr in ("sum", "mean") and op.dtype is op.args[0].dtype

    # A product that is needed on the edges anyway stays there.
    others = [op for op in ordered(outputs) if op.place != "e" and not is_sum(op)]
    roots = [*outputs, *[x for op in others for x in op.args]]
    needed = {op.origin for op in ordered(roots, lambda op: op.place == "e") if op.place == "e"}

    def rule(op: Op) -> Op | None:
        if not is_sum(op) or op.dtype not in _FULL or target.autocast:
            return None
        total = _Total(op.attr, op.dtype, target, needed)
        out = total.moved(op.args[0], None)
        if total.width and op.dtype is torch.float32 and target.rounds_worse(total.width):
            wider = _Total(op.attr, torch.float64, target, needed)
            out = wider.moved(op.args[0], None) if target.is_cpu else None
        if out is None:
            return None
        out = build.cast(out, op.dtype)
        return build.call("view", primitives.must_be_finite, (out,), "v", op.shape, op.dtype)

    return rewrite(outputs, rule)


class _Total:
    """Each node's sum or mean of `scale * x`, where `scale` is one number for each edge."""

    def __init__(self, name: str, dtype: torch.dtype, target: Target, needed: set) -> None:
        self.name, self.dtype, self.target, self.needed = name, dtype, target, needed
        self.width = 0  # of the products that have been moved

    def plain(self, x: Op, scale: Op | None) -> Op:
        if x.kind == "reshape":
            return reshape(self.plain(x.args[0], scale), x.shape)
        if x.place != "e":
            return self.times_count(x, scale)
        return build.reduce(self.name, _scaled(x, scale), self.dtype)

    def times_count(self, constant: Op, scale: Op | None, plus: Op | None = None) -> Op:
        if scale is None:
            args = (GRAPH, self.dtype) if self.name == "sum" else (GRAPH, (), 1, self.dtype)
            func = primitives.degrees if self.name == "sum" else primitives.full
            count = build.on_nodes(func, args, (), self.dtype)
        else:
            count = self.plain(scale, None)
            constant = build.marked("copy", constant) if count.grad and constant.dtype else constant
        if plus is None:
            return elementwise(torch.mul, count, constant)
        return elementwise(torch.addcmul, plus, count, constant)

    def moved(self, x: Op, scale: Op | None) -> Op | None:
        """The total with its products last; None if it has none that can move."""
        if x.place != "e" or (x.origin is not None and x.origin in self.needed):
            return None
        if x.kind in VIEWS and x.name != "detach":
            inner = self.moved(x.args[0], scale)
            return inner and x.replace(args=[inner], place="v", dtype=inner.dtype)
        if x.kind == "linear" and self.target.per_node:
            return self._linear(x, scale)
        if x.kind == "typed":
            return self._typed(x, scale)
        if x.kind == "dot":
            return self._outer(x, scale)
        if pair := _operands(x, "add", "sub"):
            moved = [self.moved(side, scale) for side in pair]
            sides = [done or self.plain(side, scale) for done, side in zip(moved, pair)]
            return elementwise(getattr(torch, x.name), *sides) if any(moved) else None
        pair = _operands(x, "mul", "div")
        for inner, factor in [pair, pair[::-1]][: 1 + (x.name == "mul")] if pair else ():
            if factor.width == 1 and inner.width > 1:
                return self._times(inner, getattr(torch, x.name), factor, scale)
        return None

    def _times(self, x: Op, func: object, factor: Op, scale: Op | None) -> Op | None:
        if factor.place != "e":
            inner = self.moved(x, scale)
            factor = build.marked("copy", factor) if factor.dtype else factor
            return inner and elementwise(func, inner, factor)
        factor = reshape(factor, ())
        if scale is None:
            factor = factor if func is torch.mul else elementwise(torch.reciprocal, factor)
            return self.moved(x, factor)
        return self.moved(x, elementwise(func, scale, factor))

    def _linear(self, op: Op, scale: Op | None) -> Op:
        x, weight, *bias = op.args
        self.width += x.shape[-1]
        rows = self.moved(x, scale) or self.plain(x, scale)
        if rows.grad and not x.grad:  # as written, the backward pass would not read the weight
            weight = build.marked("copy", weight)
        if self.name == "mean" and scale is None and rows.dtype is weight.dtype:
            return build.linear(rows, weight, *bias, origin=op.origin)
        out = build.linear(rows, weight, origin=op.origin)
        return self.times_count(build.shared(bias[0], op.shape[-1:]), scale, out) if bias else out

    def _typed(self, op: Op, scale: Op | None) -> Op:
        x, weights, kinds = op.args
        x = _scaled(x.args[0] if x.kind == "reshape" else x, scale)
        args = GRAPH, kinds, weights, self.target.typed_run(x.width)
        pairs = build.call("whole", primitives.pairs, args, "w")
        sums = make("reduce", [x, pairs], "sum", "v", x.shape, x.dtype)
        parts = sums, build.marked("copy", weights), pairs
        out = build.on_nodes(primitives.typed_sum, parts, op.shape, op.dtype)
        count = build.on_nodes(primitives.degrees, (GRAPH, op.dtype), (), op.dtype)
        return elementwise(torch.div, out, count) if self.name == "mean" else out

    def _outer(self, op: Op, scale: Op | None) -> Op | None:
        for matrix, x, axes in _matrix_times_vector(op, self.target):
            views: list[Op] = []
            while matrix.kind in VIEWS and matrix.name != "detach":
                matrix, views = matrix.args[0], [matrix, *views]
            if matrix.kind != "linear" or len(matrix.shape) > 1 or matrix.origin in self.needed:
                continue
            (a, weight, *bias), x = matrix.args, reshape(x, (x.width,))
            if self.target.outer_pays(a.width, op.width):
                outer = elementwise(torch.mul, reshape(a, (a.width, 1)), x)
                tables = [build.view(Tensor.t, weight, shape=matrix.shape, place="t")]
                tables += [build.shared(b, b.shape).replace(place="t") for b in bias]
                terms = [_times_table(y, t, views, axes) for y, t in zip((outer, x), tables)]
                return self.moved(reshape(_sum(terms), op.shape), scale)
        return None


def _times_table(x: Op, table: Op, views: list[Op], axes: list[int]) -> Op:
    """`x` times a weight whose rows are viewed as the edges' matrices were."""
    for view in views:
        table = view.replace(args=[table], place="t")
    x, table = reshape(x, (x.width,)), _by_input(table, axes)
    shape = table.shape[1], x.width
    return build.linear(x, build.call("whole", _as_weight, (table,), "w", shape, x.dtype))


def _as_weight(table: Tensor) -> Tensor:
    return table.flatten(0, 1).T.clone()


def _scaled(x: Op, scale: Op | None) -> Op:
    return x if scale is None else elementwise(torch.mul, x, scale)
