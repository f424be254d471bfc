"""What to compute on an edge, as data: formulas, plans and the chain rule.

A formula is an operand's number, or a tuple of an operator and its arguments:
`("mul", 0, 1)` multiplies operand 0 by operand 1. The derivative of a formula is
another formula, so one kernel serves a forward pass and all its backward passes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Shape = tuple[int, ...]
Formula = int | tuple[Any, ...]

# Leaves besides operands: ("const", c); and ("is_edge", i), true where operand i is the edge's id.
ZERO, ONE = ("const", 0), ("const", 1)


class Operator(NamedTuple):
    """An element-wise function, and the gradients of its arguments given its own, `g`."""

    forward: Callable[..., torch.Tensor]
    derivative: Callable[..., list[Formula | None]]


OPERATORS = {  # what built-ins and their gradients need; `kernels/operators.py` adds more
    "add": Operator(torch.add, lambda g, a, b: [g, g]),
    "sub": Operator(torch.sub, lambda g, a, b: [g, ("neg", g)]),
    "mul": Operator(torch.mul, lambda g, a, b: [("mul", g, b), ("mul", g, a)]),
    "div": Operator(
        torch.div, lambda g, a, b: [("div", g, b), ("neg", ("mul", g, ("div", ("div", a, b), b)))]
    ),
    "neg": Operator(torch.neg, lambda g, a: [("neg", g)]),
    "where": Operator(
        torch.where, lambda g, c, a, b: [None, ("where", c, g, ZERO), ("where", c, ZERO, g)]
    ),
}

# The built-in messages. `dot` also sums over the last axis.
MESSAGES: dict[str, Formula] = {op: (op, 0, 1) for op in ("add", "sub", "mul", "div")}
MESSAGES |= {"copy": 0, "dot": ("mul", 0, 1)}


class Reducer(NamedTuple):
    """A reduction of a mailbox, and one message's share of the node's gradient `g`.

    The share may read one more tensor: the degree for `mean`, the winning edge for `max`.
    """

    forward: Callable[[torch.Tensor], torch.Tensor]
    share: Callable[[Formula, int], Formula]


def _mean(mailbox: torch.Tensor) -> torch.Tensor:
    return mailbox.mean(1) if mailbox.is_floating_point() else mailbox.sum(1) / mailbox.shape[1]


REDUCERS = {
    "sum": Reducer(lambda m: m.sum(1), lambda g, _: g),
    "mean": Reducer(_mean, lambda g, degree: ("mul", g, ("div", ONE, degree))),
    "max": Reducer(lambda m: m.max(1).values, lambda g, won: ("where", ("is_edge", won), g, ZERO)),
    "min": Reducer(lambda m: m.min(1).values, lambda g, won: ("where", ("is_edge", won), g, ZERO)),
}

# In place of a reducer: normalise the one operand, on the edges, over those that share this end.
SOFTMAX = {"softmax_u": "u", "softmax_v": "v"}


class Plan(NamedTuple):
    """One pass over the edges: evaluate `formula` on each, and collect the results at `to`.

    A place is `u` (a row per source), `v` (per destination), `e` (per edge) or `g` (one row
    for the whole graph). With `to="v"` this is a gSpMM, and with `to="e"` a gSDDMM.
    """

    formula: Formula
    places: str  # one letter per operand
    to: str
    reduce: str  # how results that meet in one row combine
    shape: Shape  # of the formula's value on one edge; operands broadcast to it
    out_shape: Shape  # of a row of the result: the axes of `shape` that it lacks are summed
    dtype: torch.dtype


def derivative(formula: Formula, operand: int, g: Formula) -> Formula | None:
    """The chain rule: `g` times d formula / d operand, or None if that is zero everywhere.

    >>> derivative(("mul", 0, 1), operand=0, g=2)
    ('mul', 2, 1)
    """
    parts: dict[Any, Any] = {}  # each after its arguments
    evaluate(formula, lambda leaf: leaf, lambda *part: part, parts)
    grads = {formula: g}
    for part in reversed(parts):
        if part in grads and not is_leaf(part):
            shares = OPERATORS[part[0]].derivative(grads[part], *part[1:])
            for argument, grad in zip(part[1:], shares):
                if grad is not None:
                    grads[argument] = ("add", grads[argument], grad) if argument in grads else grad
    return grads.get(operand)


def is_leaf(formula: Formula) -> bool:
    """Whether `formula` has no operator."""
    return isinstance(formula, int) or formula[0] not in OPERATORS


def renumber(formula: Formula, number: Callable[[int], int]) -> Formula:
    """The same formula with each operand `i` replaced by `number(i)`."""
    if isinstance(formula, int):
        return number(formula)
    if formula[0] == "const":
        return formula
    return (formula[0], *(renumber(argument, number) for argument in formula[1:]))


def compact(formula: Formula) -> tuple[Formula, tuple[int, ...]]:
    """Number the operands that `formula` uses from 0; also return their old numbers."""
    used: dict[int, int] = {}
    formula = renumber(formula, lambda i: used.setdefault(i, len(used)))
    return formula, tuple(used)


def evaluate(formula: Any, leaf: Callable, apply: Callable, known: dict | None = None) -> Any:
    """Compute a formula from `leaf(formula)` and `apply(operator, *values)`, each part once."""
    known = {} if known is None else known
    if formula not in known and is_leaf(formula):
        known[formula] = leaf(formula)
    elif formula not in known:
        known[formula] = apply(formula[0], *[evaluate(x, leaf, apply, known) for x in formula[1:]])
    return known[formula]
