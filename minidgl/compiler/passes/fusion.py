"""Turn gathers, element-wise chains and the sums after them into kernels, which store nothing."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch

from minidgl.compiler import build, costs, primitives
from minidgl.compiler.calls import GRAPH
from minidgl.compiler.costs import Target, is_narrow
from minidgl.compiler.ir import VIEWS, Op, Shape, broadcast, make, ordered, padded
from minidgl.compiler.passes.formulas import ARITHMETIC, TESTS, computed_in, formula_of, spelling
from minidgl.core.formula import Formula, Plan, evaluate, renumber

_PRODUCT = "mul", 0, 1


class Fused(Plan):
    """A plan that knows its `Term.spelt`."""

    spelt: Formula


class Term(NamedTuple):
    """A value on every edge, as a formula of tensors that stay where they are."""

    formula: Formula
    operands: tuple[Op, ...]
    spelt: Formula = 0  # the same in torch's names, for people to read
    calls: int = 0  # how many of the user's it holds

    @property
    def length(self) -> int:
        return evaluate(self.formula, lambda _: 0, lambda _, *lengths: 1 + sum(lengths))

    @property
    def gathers(self) -> bool:
        return any(x.place in "uv" for x in self.operands)

    @property
    def wide(self) -> list[Op]:
        return [x for x in self.operands if x.place == "e" and not is_narrow(x)]


def fuse(outputs: Sequence[Op], target: Target, in_tile: bool = False) -> Sequence[Op]:
    fuser = _Fuser(outputs, target, in_tile)
    return [fuser.tensor(op) for op in outputs]


class _Fuser:
    def __init__(self, outputs: Sequence[Op], target: Target, in_tile: bool) -> None:
        self.target, self.in_tile, ops = target, in_tile, ordered(outputs)
        self.terms: dict[Op, Term] = {}  # of the ops that need not be stored
        self.tensors: dict[Op, Op] = {}
        # Torch's own primitives compute a formula anew for each gradient, and store its steps.
        self.has_kernels = target.compiled or target.is_cpu
        # A kernel that sums in float64 would also compare in float64.
        sums = [op for op in ops if op.kind == "reduce" and op.dtype is torch.float64]
        self.widens = any(op.args[0].dtype is not op.dtype for op in sums)
        stored = {x for op in ops if not self.absorbs(op) for x in op.args} | set(outputs)
        for op in ops:
            if term := self.term_of(op):
                self.terms[op] = term
            if not term or (op in stored and op.kind != "gather"):
                self.tensor(op)

    def absorbs(self, op: Op) -> bool:
        """Whether `op` can compute its arguments on the way."""
        if op.kind in ("reduce", "rank"):
            return not self.in_tile
        if op.kind == "dot":
            return op.place == "e" and self.has_kernels and not self.in_tile
        return op.place == "e" and (op.kind in VIEWS or formula_of(op) is not None)

    def term(self, op: Op, stored: bool = False) -> Term:
        """`op` as a term. What has been stored is read, unless it is only a gather."""
        if op in self.terms and (op.kind == "gather" or not (stored or op in self.tensors)):
            return self.terms[op]
        return Term(0, (self.tensor(op),))

    def term_of(self, op: Op) -> Term | None:
        if op.kind == "gather":
            return Term(0, (self.tensor(op.args[0]),))
        if op.place == "e" and op.kind in VIEWS:
            return self._viewed(op)
        if op.place != "e" or (formula := formula_of(op)) is None:
            return None
        if not self.has_kernels and op.name not in ARITHMETIC:
            return None
        if op.name in TESTS and self.widens:
            return None
        terms = [self.term(x) for x in op.args if x.place == "e"]
        crowded = sum(x.length + 4 * len(x.operands) for x in terms) > costs.LONGEST
        crowded |= not self.has_kernels
        return _combined(formula, [self._operand(x, op, crowded) for x in op.args], spelling(op))

    def _operand(self, x: Op, user: Op, stored: bool) -> Term:
        if x.place != "w":
            return self.term(x, stored or self._is_better_stored(x, user))
        compares = user.name in TESTS or user.name.startswith("clamp")  # torch rounds their bounds
        dtype = computed_in(user) if compares else build.exact(user.dtype)
        args = GRAPH, self.tensor(x), dtype
        return Term(0, (build.call("whole", primitives.scalar, args, "g", (), dtype),))

    def _is_better_stored(self, x: Op, user: Op) -> bool:
        dtype = computed_in(user)
        if x.dtype is torch.bool:  # it must be found in the precision that the user chose
            return x.kind != "map" or build.exact(computed_in(x)) is not build.exact(dtype)
        if x.dtype is not dtype:
            return True
        # Each operand's gradient is a pass as wide as the result, and computes the formula again.
        wide = self.term(x).wide
        is_product = len(wide) > 1 if self.in_tile else any(y.base.kind != "input" for y in wide)
        activates = user.name not in ARITHMETIC and is_product
        return activates or (x.grad and is_narrow(x) and not is_narrow(user))

    def _viewed(self, op: Op) -> Term | None:
        """A view of a formula is the same formula of views."""
        x = op.args[0]
        if x not in self.terms or not ((term := self.term(x)).calls or term.gathers):
            return None
        if op.name == "expand":
            return term
        operands = []
        for y in term.operands:
            shape = padded(y.shape, len(x.shape))
            if op.name == "detach":
                operands.append(build.detach(y))
            elif op.kind == "reshape" and _without_ones(op.shape) == _without_ones(x.shape):
                sizes = iter([n for n, whole in zip(shape, x.shape) if whole != 1])
                moved = tuple(n if n == 1 else next(sizes) for n in op.shape)
                operands.append(build.reshape(y, moved))
            elif prod(shape) == 1:
                operands.append(build.reshape(y, ()))
            elif shape == x.shape:
                y = build.reshape(y, shape)
                operands.append(op.replace(args=[y], place=y.place, dtype=y.dtype))
            else:  # it rearranges features that were broadcast
                return None
        return term._replace(operands=tuple(operands))

    def tensor(self, op: Op) -> Op:
        """The op that computes `op` and stores it."""
        if op not in self.tensors:
            self.tensors[op] = self._kernel_for(op) or op.replace(args=map(self.tensor, op.args))
        return self.tensors[op]

    def _kernel_for(self, op: Op) -> Op | None:
        if op in self.terms:
            term = self.terms[op]
            return _kernel(term, op, "e", op.shape) if term.calls and self._pays(term, op) else None
        if op.kind not in ("reduce", "rank", "dot") or not self.absorbs(op):
            return None
        x, *rest = op.args
        counts_in_floats = not x.dtype.is_floating_point and x.dtype is not torch.int64
        term = self.term(x, counts_in_floats and not op.dtype.is_floating_point)
        if op.kind == "reduce":
            return _kernel(term, op, "v", x.shape, op.attr, *map(self.tensor, rest))
        if op.kind == "rank":
            keys = _kernel(term, x, "e", x.shape)
            order = op.attr._replace(plan=keys.attr)
            return op.replace(args=[*keys.args, self.tensor(rest[0])], attr=order)
        term = _combined(_PRODUCT, [term, self.term(rest[0])], _PRODUCT) if rest else term
        if term.formula == 0 and not term.gathers:
            return None
        return _kernel(term, op, "e", broadcast(y.shape for y in op.args))

    def _pays(self, term: Term, op: Op) -> bool:
        """Whether a kernel stores `op` more quickly than torch's own calls would."""
        if self.in_tile:
            return len(term.wide) <= 1 and term.length >= 4 and self.target.compiled
        if not self.target.compiled:  # a view of a formula stays one, or all its rows are stored
            return term.gathers and (term.calls == 1 or op.kind in VIEWS)
        return term.gathers or term.calls >= costs.CHAIN or self.target.is_large(op.width)


def _without_ones(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def _combined(formula: Formula, terms: Sequence[Term], spelt: Formula) -> Term:
    """`formula`, with each operand `i` replaced by `terms[i]`."""
    operands: dict[Op, int] = {}
    numbers = [[operands.setdefault(x, len(operands)) for x in term.operands] for term in terms]

    def merged(outer: Formula, field: str) -> Formula:
        inner = [renumber(getattr(x, field), new.__getitem__) for x, new in zip(terms, numbers)]
        return renumber(outer, inner.__getitem__)  # type: ignore[arg-type]

    calls = 1 + sum(term.calls for term in terms)
    return Term(merged(formula, "formula"), tuple(operands), merged(spelt, "spelt"), calls)


def _kernel(term: Term, op: Op, to: str, shape: Shape, reduce: str = "sum", *pairs: Op) -> Op:
    places = "".join(x.place for x in term.operands)
    plan = Fused(term.formula, places, to, reduce, shape, op.shape, op.dtype)
    plan.spelt = term.spelt
    operands = term.operands if op.grad else map(build.detach, term.operands)
    return make("kernel", [*operands, *pairs], plan, to, op.shape, op.dtype)
