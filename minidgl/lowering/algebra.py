"""Take matrix products off the edges.

    Σ (x W + b)         = (Σ x) W + degree · b
    Σ x W[kind]         = Σ over kinds of (Σ x) W[kind]
    Σ x matrix(a)       = (Σ a ⊗ x) W,  where matrix(a) = a W

A product stays a `Later`, which knows what it is the product of, until it meets a sum.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from minidgl.core.formula import ONE, Formula, Shape, compact
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.lowering.fuser import Fuser, Origin, reshape
from minidgl.lowering.terms import (
    Later,
    Product,
    Step,
    Term,
    combine,
    is_finite,
    most_edges,
    uses,
    widest,
)
from minidgl.ops.dense import linear
from minidgl.ops.typed_products import by_kinds, by_segments, pairs_of

FLOATS = (torch.float32, torch.float64)  # in half precision, the order of rounding matters too much
MANY = 32  # kinds, from which a tile has too few edges of each
Result = Callable[[], Tensor]


def lookup(fuser: Fuser, table: Tensor, kinds: Tensor, origin: Origin) -> Term:
    """`table[kinds]`."""
    step = Step(_rows_of, table, fuser.term("e", kinds))
    later = fuser.later(step, tuple(table.shape[1:]), table.dtype, origin)
    later.lookup, later.big = (table, kinds), fuser.is_large(later.shape, light=True)
    return Term.of(later)


def _rows_of(table: Tensor, kinds: Tensor) -> Tensor:
    return table.index_select(0, kinds.long())


def contraction(
    fuser: Fuser, product: Term, kept: Shape, step: Step, shape: Shape, origin: Origin
) -> Term | None:
    """`product` summed to `kept`, if that is a vector times a matrix that need never be made.

    `step` is the call that the user wrote, and `shape` that of its result.
    """
    formula, device = product.formula, fuser.topology.device.type
    if isinstance(formula, int) or formula[0] != "mul" or torch.is_autocast_enabled(device):
        return None
    summed = [axis for axis, size in enumerate(kept) if size != product.shape[axis]]
    inner = tuple(size if axis in summed else 1 for axis, size in enumerate(product.shape))
    for one, other in formula[1:], formula[:0:-1]:
        matrix = product.operands[one] if isinstance(one, int) else None
        if not (isinstance(matrix, Later) and matrix.pending and matrix.shape == product.shape):
            continue
        x = product.part(other)
        if x.rows is None and not x.is_finite:  # as a bare formula, its gradient might differ
            return None
        alike = all(y.dtype is product.dtype for y in product.operands) and product.dtype in FLOATS
        if alike and (1,) * (len(inner) - len(x.shape)) + x.shape == inner and prod(kept) > 1:
            break
    else:
        return None

    def by_input(weights: Tensor) -> Tensor:  # (rows, *matrix.shape) to (rows * in, *shape)
        first = weights.movedim([1 + axis for axis in summed], list(range(1, 1 + len(summed))))
        return first.reshape(-1, *shape)

    products = []
    if matrix.lookup:
        weight, kinds = _kept(by_input(matrix.lookup[0])), matrix.lookup[1]
        products = [Product(x, weight, None, kinds)]
        step = Step(partial(_typed, shape), x, weight, fuser.term("e", kinds))
    elif all(p.kinds is None and _outer_pays(fuser.topology, p, shape) for p in matrix.products):
        for p in matrix.products:
            a = fuser.reshaped(
                fuser.single(p.x).operands[0], (prod(p.x.shape), *[1] * len(x.shape))
            )
            products.append(
                Product(combine(("mul", 0, 1), [Term.of(a), x], x.dtype), by_input(p.weight))
            )
            products += [] if p.bias is None else [Product(x, by_input(p.bias))]
    if not products:
        return None
    later = fuser.later(step, shape, product.dtype, origin)
    later.products, later.cost = products, prod(product.shape)
    later.whole = matrix.lookup is not None and len(matrix.lookup[0]) >= MANY
    return Term.of(later)


def _typed(shape: Shape, x: Tensor, weight: Tensor, kinds: Tensor) -> Tensor:
    x = x.reshape(len(x), -1)
    return reshape(shape, by_kinds(x, weight.reshape(-1, x.shape[1], prod(shape)), kinds))


def _outer_pays(topology: Topology, matrix: Product, shape: Shape) -> bool:
    """Whether the nodes' sums of outer products are not much larger than the edges' matrices."""
    return topology.num_dst * prod(matrix.x.shape) <= 2 * topology.num_edges * prod(shape)


def total(fuser: Fuser, term: Term, name: str, dtype: torch.dtype) -> Result:
    """The `sum` or `mean` of `term` at each destination."""
    moved = term.pending and dtype is term.dtype and _moved(fuser, term, dtype)
    if not moved:
        return fuser.request(term, "v", name, dtype=dtype)

    def result() -> Tensor:
        out = moved()
        if not is_finite(out):  # ∞ · (1 - 2) is not ∞ - 2∞
            return fuser.run(term, "v", name, dtype=dtype)
        if name == "mean":
            out = out / _degrees(fuser, term.shape).clamp(min=1)
        return out.to(dtype)

    return result


def _moved(fuser: Fuser, term: Term, dtype: torch.dtype) -> Result | None:
    """The sum of `term`, as `dtype` or better, with its products last; None if it has none."""
    topology = fuser.topology
    found, rest = _split(fuser, term, term.formula)
    products = [(p, scale) for later, scale in found for p in later.products]
    if not products:
        return None
    plain = [prod(p.x.shape) for p, _ in products if p.kinds is None]
    if plain and _rounds_worse(topology.cached("v", most_edges), sum(plain)):
        if widest(topology.device) is not torch.float64:
            return None
        dtype = torch.float64
    parts = [
        _product(fuser, p, term.part(scale), dtype)
        if compact(scale)[1]
        else _product(fuser, _signed(p, scale), None, dtype)
        for p, scale in products
    ]
    parts += [] if rest is None else [fuser.request(term.part(rest), "v", dtype=dtype)]

    def result() -> Tensor:
        first, *others = [part() for part in parts]
        return sum(others, first)

    return result


def _split(
    fuser: Fuser, term: Term, formula: Formula
) -> tuple[list[tuple[Later, Formula]], Formula | None]:
    """`formula` as a sum of products, each times a number for its edge, and of a rest."""
    if isinstance(formula, int):
        x = term.operands[formula]
        moves = isinstance(x, Later) and x.pending and x.products and x.shape == term.shape
        if moves and x.dtype is term.dtype and _pays(fuser.topology, x.products[0]):  # type: ignore[attr-defined]
            return [(x, ONE)], None  # type: ignore[list-item]
    elif formula[0] in ("add", "sub"):
        (left, a), (right, b) = (_split(fuser, term, side) for side in formula[1:])
        if formula[0] == "sub":
            right, b = [(x, ("neg", s)) for x, s in right], None if b is None else ("neg", b)
        if left or right:
            return left + right, a if b is None else b if a is None else ("add", a, b)
    elif formula[0] in ("mul", "div"):
        for one, factor in [formula[1:], formula[:0:-1]][: 1 + (formula[0] == "mul")]:
            used = [term.operands[i] for i in compact(factor)[1]]
            if used and all(prod(x.shape) == 1 for x in used):
                found, rest = _split(fuser, term, one)
                if found:
                    scaled = [
                        (x, factor if s is ONE and formula[0] == "mul" else (formula[0], s, factor))
                        for x, s in found
                    ]
                    return scaled, None if rest is None else (formula[0], rest, factor)
    return [], formula


def _signed(p: Product, sign: Any) -> Product:
    """`p` times a formula that is 1, or the negative of such a formula."""
    if sign is ONE:
        return p
    return _signed(p._replace(weight=-p.weight, bias=None if p.bias is None else -p.bias), sign[1])


def _product(fuser: Fuser, p: Product, scale: Term | None, dtype: torch.dtype) -> Result:
    """The sum of `scale` times the product `p`."""
    x, shape, width = p.x, tuple(p.weight.shape[1:]), prod(p.x.shape)
    if dtype is not x.dtype and fuser.is_large(x.shape) and uses(x.formula, ("sin", "cos", "erf")):
        x = fuser.single(x)  # in float64, the kernels are slow at these
    if scale is not None:
        scale = Term.of(fuser.reshaped(fuser.single(scale).operands[0], ()))
        x = combine(("mul", 0, 1), [fuser.single(x) if x.big else x, scale], x.dtype)
    if p.kinds is not None:
        weight = p.weight.reshape(-1, width, prod(shape))
        # Short sums, for the reason that `_rounds_worse` gives.
        run = 8 if width >= 24 and fuser.topology.cached("v", most_edges) <= 512 else 4
        pairs = pairs_of(fuser.topology, p.kinds, len(weight), run)
        sums = fuser.request(x, "v", pairs=pairs)

        def typed() -> Tensor:
            rows = by_segments(sums().reshape(-1, width), weight, pairs.lengths)
            return send(pairs.onto, "copy", "u", [reshape(shape, rows)], "sum")

        return typed
    sums = (x.pending and _moved(fuser, x, dtype)) or fuser.request(x, "v", dtype=dtype)
    counts = None if p.bias is None or scale is None else fuser.request(scale, "v", dtype=dtype)

    def plain() -> Tensor:
        rows = sums().reshape(-1, width)
        weight = _kept(p.weight).reshape(width, -1)
        out = (
            linear(rows, weight.T) if rows.dtype is weight.dtype else _InFloat64.apply(rows, weight)
        )
        out = out if len(shape) == 1 else reshape(shape, out)
        if p.bias is None:
            return out
        count = counts().view(-1, *[1] * len(shape)) if counts else _degrees(fuser, shape)
        return torch.addcmul(out, count.to(out.dtype), p.bias.clone() if counts else p.bias)

    return plain


class _InFloat64(torch.autograd.Function):
    """`rows @ weight`. Only its value can cancel badly, so its gradients are in float32."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight if ctx.needs_input_grad[0] else None)
        return rows @ weight.double()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (rows, weight), grad = ctx.saved_tensors, grad.float()
        by_weight = rows.float().T @ grad if ctx.needs_input_grad[1] else None
        return None if weight is None else grad @ weight.T, by_weight


def _kept(weight: Tensor) -> Tensor:
    """The generic path may keep only what it made of a weight, so the user may change that."""
    return weight.clone() if torch.is_grad_enabled() else weight


def _pays(topology: Topology, p: Product) -> bool:
    return p.kinds is not None or 5 * topology.num_dst <= 4 * topology.num_edges


def _rounds_worse(degree: int, width: int) -> bool:
    """Whether a sum of `degree` rows in float32 loses more than their products would.

    It matters if the product cancels what the rows have in common. Kernels carry on in float64
    after 64 rows, and from there only the rounding of the total grows.
    """
    return min(degree, 64) + degree**0.5 / 3 > 2.5 * width**0.5


def _degrees(fuser: Fuser, shape: Shape) -> Tensor:
    return fuser.topology.degrees("v").view(-1, *[1] * len(shape))
