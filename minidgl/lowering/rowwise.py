"""How a call that treats each row alone is lowered: as a formula, on the nodes, or on the edges."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial, reduce
from math import pi
from typing import Any

import torch
from torch import Tensor

from minidgl.core.formula import ONE, ZERO, Formula, Shape
from minidgl.lowering.algebra import FLOATS
from minidgl.lowering.arguments import mapped
from minidgl.lowering.lazy import EDGES, MAILBOX, NODES, Node, Refused
from minidgl.lowering.sizes import PerBucket
from minidgl.lowering.terms import (
    LONGEST,
    Concat,
    Product,
    Rows,
    Step,
    Term,
    combine,
    exact,
    is_activation,
    is_narrow,
    length,
)


def _power(f: Callable, x: Any, exponent: float) -> Formula:
    """Whole and half powers. Others would lose precision as exp(p log x)."""
    if (
        not isinstance(exponent, int | float)
        or abs(exponent) > 8
        or exponent * 2 % 1
        or not exponent
    ):
        raise TypeError("this power has no formula")
    x, whole = f(x), int(abs(exponent))
    factors = [x] * whole + [("sqrt", x)] * (abs(exponent) > whole)
    if whole and abs(exponent) > whole:  # x √x has the slope 0 · ∞ at 0
        factors[-1] = ("sqrt", ("where", ("eq", x, ZERO), ZERO, x))
    product = reduce(lambda a, b: ("mul", a, b), factors)
    return product if exponent > 0 else ("div", ONE, product)


def _gelu(f: Callable, x: Any, approximate: str = "none") -> Formula:
    x = f(x)
    if approximate == "tanh":
        cubic = ("mul", x, ("add", ONE, ("mul", ("const", 0.044715), ("mul", x, x))))
        step: Formula = ("tanh", ("mul", cubic, ("const", (2 / pi) ** 0.5)))
    else:
        step = ("erf", ("mul", x, ("const", 0.5**0.5)))
    return ("mul", ("mul", x, ("const", 0.5)), ("add", step, ONE))


def _clamp(f: Callable, x: Any, min: Any = None, max: Any = None) -> Formula:
    if not all(isinstance(bound, int | float | None) for bound in (min, max)):
        raise TypeError("bounds that are tensors have gradients of their own")
    x = f(x)
    x = x if min is None else ("where", ("lt", x, low := f(min)), low, x)
    return x if max is None else ("where", ("lt", high := f(max), x), high, x)


def _leaky_relu(
    f: Callable, x: Any, negative_slope: float = 0.01, inplace: bool = False
) -> Formula:
    x = f(x)
    return ("where", ("lt", ZERO, x), x, ("mul", x, f(negative_slope)))


def _elu(f: Callable, x: Any, alpha: float = 1.0, inplace: bool = False) -> Formula:
    x = f(x)
    positive = ("lt", ZERO, x)  # the branch not taken must stay finite, or its gradient is NaN
    return ("where", positive, x, ("mul", ("expm1", ("where", positive, ZERO, x)), f(alpha)))


def _softplus(f: Callable, x: Any, beta: float = 1.0, threshold: float = 20.0) -> Formula:
    if (beta, threshold) != (1, 20):
        raise TypeError("only the usual softplus has a formula")
    x = f(x)
    large = ("lt", ("const", 20), x)
    return ("where", large, x, ("log1p", ("exp", ("where", large, ZERO, x))))


def _binary(operator: str, swapped: bool = False) -> Callable[..., Formula]:
    return lambda f, a, b: (operator, f(b), f(a)) if swapped else (operator, f(a), f(b))


def _test(operator: str, swapped: bool = False) -> Callable[..., Formula]:
    return lambda f, a, b: ("where", _binary(operator, swapped)(f, a, b), ONE, ZERO)


# Torch functions that the kernels can compute on the fly. `f` turns an argument into an operand.
# Gradients at the kinks are torch's. A call with other arguments than these has no formula.
FORMULAS: dict[str, Callable[..., Formula]] = {
    **{name: _binary(name) for name in ("add", "sub", "mul", "div")},
    **{
        name: lambda f, x, name=name: (name, f(x))
        for name in "neg abs exp expm1 log log1p sqrt tanh sigmoid sin cos erf".split()  # noqa: SIM905
    },
    "rsub": _binary("sub", swapped=True),
    "rdiv": _binary("div", swapped=True),
    "lt": _test("lt"),
    "le": _test("le"),
    "eq": _test("eq"),
    "gt": _test("lt", swapped=True),
    "ge": _test("le", swapped=True),
    "pow": _power,
    "square": lambda f, x: _power(f, x, 2),
    "reciprocal": lambda f, x: _power(f, x, -1),
    "rsqrt": lambda f, x: _power(f, x, -0.5),
    "relu": lambda f, x, inplace=False: ("where", ("le", f(x), ZERO), ZERO, f(x)),
    "leaky_relu": _leaky_relu,
    "silu": lambda f, x, inplace=False: ("mul", f(x), ("sigmoid", f(x))),
    "elu": _elu,
    "gelu": _gelu,
    "softplus": _softplus,
    "clamp": _clamp,
    "clamp_min": lambda f, x, min: _clamp(f, x, min),
    "clamp_max": lambda f, x, max: _clamp(f, x, None, max),
    "where": lambda f, condition, a, b: ("where", ("lt", ZERO, f(condition)), f(a), f(b)),
    "masked_fill": lambda f, x, mask, value: ("where", ("lt", ZERO, f(mask)), f(value), f(x)),
}
_TESTS = ("lt", "le", "eq", "gt", "ge")
_PRODUCTS = ("mul", "linear", "matmul", "bmm", "mm", "einsum")
_EXACT = ("add", "sub", "rsub", "neg")  # whatever the values, gradients pass these unchanged
# What torch makes of a NaN or an infinity in these depends on where in its tensor it stands.
_UNEVEN = ("elu", "selu", "celu", "gelu", "relu6", "hardtanh", "hardswish")


def terms_of(node: Node, pieces: Mapping[Node, Term] | None = None) -> dict[Node, Term]:
    """The term of each input. Beside a mailbox, a `(nodes, 1, ...)` input loses its 1."""
    terms = {x: pieces[x] if pieces and x in pieces else x.term() for x in node.inputs}
    for x, term in terms.items():
        if x.kind == NODES and node.kind == MAILBOX:
            terms[x] = Term.of(node.trace.fuser.reshaped(term.operands[0], x.shape[1:]))
        elif node.name in _PRODUCTS and _is_stored(node, x) and _others_learn(node, x):
            terms[x] = node.trace.fuser.term("e", term.operands[0].given) if term.rows else term
    return terms


def _is_stored(node: Node, x: Node) -> bool:
    """Whether the generic path would make this call on the user's own tensor, and no copy."""
    return node.kind == EDGES and (x.base().is_given or x.base().real is not None)


def _others_learn(node: Node, x: Node) -> bool:
    """Whether the generic path saves the factor `x` too, so that we need no copy of it."""
    if node.dtype is not x.dtype:  # it saves what autocast made of it
        return False
    weights = node.tensors[:1]  # and not a bias
    return any(y.leaves for y in node.inputs if y is not x) or any(w.requires_grad for w in weights)


def elementwise(node: Node) -> Term | Concat:
    """Lower an element-wise call. A join stays in its parts, unless it meets wide features."""
    joins = [x for x in node.inputs if isinstance(x.value(), Concat)]
    if len(joins) != 1 or any(x.shape[-1:] != (1,) for x in node.inputs if x not in joins):
        return _elementwise(node, terms_of(node))
    parts, start = [], 0
    for part in joins[0].value().parts:  # type: ignore[union-attr]
        piece, columns = copy(node), slice(start, start := start + part.shape[-1])
        piece.shape = (*node.shape[:-1], part.shape[-1])
        piece.args, piece.kwargs = mapped(partial(_columns, columns), (node.args, node.kwargs))
        parts.append(_elementwise(piece, terms_of(node, {joins[0]: part})))
    return Concat(parts)


def _columns(columns: slice, x: Any) -> Any:
    return x[..., columns] if isinstance(x, Tensor) and x.shape[-1:] not in ((), (1,)) else x


def _elementwise(node: Node, terms: dict[Node, Term]) -> Term:
    if node.name in _UNEVEN and node.trace.in_reducer and risky(node, terms):
        raise Refused(f"{node.name}: its values are not all finite", node.line)
    if (
        node.name in FORMULAS
        and _one_end(node, terms) is None
        and (node.name in _EXACT or not risky(node, terms))
    ):
        try:
            return _as_formula(node, terms)
        except (TypeError, KeyError):
            pass
    return rowwise(node, terms)


def _as_formula(node: Node, terms: dict[Node, Term]) -> Term:
    fuser, dtype, operands, terms = node.trace.fuser, node.dtype, [], dict(terms)
    if node.name in _TESTS:
        dtype = torch.result_type(*[x.sample if type(x) is Node else x for x in node.args])
    if not dtype.is_floating_point and (
        dtype is not torch.int64 or node.name not in (*_EXACT, "mul")
    ):
        raise TypeError("only these integer operations are the same in the kernels")
    wide = not is_narrow(node.shape)
    crowded = sum(length(t.formula) + 4 * len(t.operands) for t in terms.values()) > LONGEST

    def operand(x: Any) -> int:
        if type(x) is Node:
            term = terms[x]
            mixed = term.dtype is not dtype and not (
                term.dtype is torch.bool and dtype.is_floating_point
            )
            # Each operand's gradient is a pass as wide as the result, so a narrow part is stored.
            # So is a sum with a product, which is on the edges anyway, before an activation.
            cheaper = wide and is_narrow(term.shape) and term.requires_grad
            cheaper |= node.name not in (*_EXACT, "mul", "div") and term.pending
            if term.rows is None and (mixed or crowded or cheaper):
                term = terms[x] = fuser.single(term)
        elif type(x) is PerBucket:
            term = fuser.term("v", per_node(node, x), only_used=True)
        elif isinstance(x, Tensor):
            shape = x.shape[max(0, x.dim() - len(node.shape)) :]
            x = (
                x.to(fuser.topology.device, exact(dtype))
                if x.dim() == 0 and dtype.is_floating_point
                else x
            )
            term = fuser.field("g", x.reshape(1, *shape).to(fuser.topology.device))
        else:
            term = fuser.number(
                x, dtype if node.name in _TESTS or dtype is torch.int64 else exact(dtype)
            )
        operands.append(fuser.detached(term) if node.name in _TESTS else term)
        return len(operands) - 1

    args = node.args[1::-1] + node.args[2:] if node.func is Tensor.where else node.args
    formula = FORMULAS[node.name](operand, *args, **node.kwargs)
    if node.dtype in (torch.float16, torch.bfloat16):  # or ties and overflows would differ
        formula = (str(node.dtype).removeprefix("torch."), formula)
    inputs = list(terms.values())
    stepped = (
        fuser.is_large(node.shape) or is_activation(inputs) or any([x.pending for x in inputs])
    )
    return combine(formula, operands, node.dtype, step_of(node, terms) if stepped else None)


def _one_end(node: Node, terms: Mapping[Node, Term]) -> str | None:
    """`u` or `v`, if all the terms are tensors there."""
    places = {term.rows.place if term.rows else "e" for term in terms.values()}
    places |= {"v" for x in node.args if type(x) is PerBucket}
    return places.pop() if places in ({"u"}, {"v"}) else None


def risky(node: Node, terms: Mapping[Node, Term]) -> bool:
    """Whether gradients may depend on the order of sums and products: ∞ · (1 - 2) is not ∞ - 2∞."""
    inputs = list(terms.values())  # some are left for `Fuser` to check, if it must
    later = any([x.pending for x in inputs]) or (is_activation(inputs) and node.name in FORMULAS)
    tracked = bool(node.leaves) and torch.is_grad_enabled() and not later
    return (tracked or node.name in _UNEVEN) and not all([t.is_finite for t in terms.values()])


def rowwise(
    node: Node,
    terms: dict[Node, Term] | None = None,
    step: Step | None = None,
    product: Product | None = None,
    shape: Shape | None = None,
) -> Term:
    """Make the call itself: on the nodes if it reads one end alone, and else on the edges.

    `step`, if given, is made in its place, and gives rows of `shape`. A `product` is put off.
    """
    terms = terms_of(node) if terms is None else terms
    fuser, place, step = node.trace.fuser, _one_end(node, terms), step or step_of(node, terms)
    saves = bool(node.leaves) and torch.is_grad_enabled() and node.name not in (*_EXACT, "cat")
    if place and (node.kind == NODES or not risky(node, terms)):
        rows = [x.operands[0] if type(x) is Term else x for x in step.inputs]
        tensors = [
            (x.own if saves and x.ids is None else x).used if isinstance(x, Rows) else x
            for x in rows
        ]
        term = fuser.term(place, step.call(*tensors), True)
        if node.kind == NODES or not term.requires_grad:
            return term
        steep = node.name in ("sqrt", "pow") and not term.operands[0].given.all()  # at 0
        if not (steep or risky(node, {node: term})):
            return term
    later = fuser.later(step, node.shape if shape is None else shape, node.dtype, node.origin)
    later.copies = saves and not all(_is_stored(node, x) for x in terms)
    if product and not fuser.exporting:
        later.products, later.cost = [product] * (node.dtype in FLOATS), product.weight.numel()
    elif node.name in _PRODUCTS[1:] or node.name.endswith("_cell"):
        later.cost = sum(x.numel() for x in node.tensors)
    uneven = node.name in _UNEVEN and risky(node, terms)
    if (later.big or later.products) and not uneven:
        return Term.of(later)
    if not all(map(is_narrow, later.shapes)) and (place or risky(node, terms)):
        node.note("its values are not all finite")
    later.whole = True
    return fuser.term("e", later.given)


class _Input(int):
    """The place of one of a step's inputs among the arguments of its call."""


def step_of(node: Node, terms: Mapping[Node, Term], cast: bool = True) -> Step:
    """The node's call, as one on rows of edges or nodes."""
    inputs: list[Term | Tensor] = []

    def numbered(x: Any) -> Any:
        if type(x) is PerBucket:
            numbers = per_node(node, x).view(-1, *[1] * len(node.shape))
            x = node.trace.fuser.term("v", numbers, only_used=True)
        elif type(x) is Node:
            x = terms[x]
        elif not isinstance(x, Tensor):
            return x
        inputs.append(x)
        return _Input(len(inputs) - 1)

    arguments = mapped(numbered, (node.args, node.kwargs))
    mailboxes = [type(x) is Term for x in inputs] if node.kind == MAILBOX else None
    return Step(partial(_call, node.func, arguments, mailboxes, cast and node.dtype), *inputs)


def _call(func: Any, arguments: Any, mailboxes: Any, dtype: Any, *inputs: Tensor) -> Tensor:
    if mailboxes:  # of one message each, so that axes keep their numbers
        inputs = tuple(x.unsqueeze(1) if is_one else x for x, is_one in zip(inputs, mailboxes))
    args, kwargs = mapped(lambda x: inputs[x] if type(x) is _Input else x, arguments)
    out = func(*args, **kwargs)
    out = out.to(dtype) if dtype and out.dtype is not dtype else out
    return mapped(lambda x: x.squeeze(1), out) if mailboxes else out


def per_node(node: Node, numbers: PerBucket) -> Tensor:
    """Each bucket's number, for each node that has messages."""
    trace, topology = node.trace, node.trace.fuser.topology
    degrees = trace.fuser.term("v", topology.degrees("v")).operands[0].used
    if type(numbers.values[0]) is Tensor:
        table = torch.stack(numbers.values).to(exact(node.dtype))
    else:
        table = torch.tensor(numbers.values, dtype=torch.float64, device="cpu").to(
            exact(node.dtype)
        )
    if trace.fuser.exporting:  # every degree has a bucket
        if any(x != x for x in numbers.values if isinstance(x, float)):
            raise Refused("the degree or the number of nodes is used as a plain number", node.line)
        return table.to(topology.device).index_select(0, degrees.clamp(min=1) - 1)
    bucket = torch.searchsorted(torch.tensor(trace.degree.values, device=topology.device), degrees)
    return table.to(topology.device)[bucket]
