"""Copy what a backward pass will read, if the function as written would not have saved it.

That saves only what it gathered, so the user may change a field before `backward()`, even through
NumPy. `Target.saved` holds what it does save: the numbers of tensors on the edges that a product
reads, and the pairs (call, number) of those that other calls read directly.
"""

from collections.abc import Sequence

from minidgl.compiler import build, tiles
from minidgl.compiler.costs import Target
from minidgl.compiler.guards import LINEAR
from minidgl.compiler.ir import VIEWS, Op, ordered, rewrite
from minidgl.core.formula import ONE, compact, derivative


def protect(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    def own(x: Op) -> Op:
        """A copy of `x`, which all the pieces of one `chunk` share."""
        is_piece = x.kind == "reshape" or getattr(x.attr, "item", None) is not None
        if is_piece and x.kind in VIEWS:
            return x.replace(args=[own(x.args[0])])
        return build.marked("copy", x)

    def is_exposed(x: Op, op: Op) -> bool:
        base = x.base
        if base.kind not in ("input", "store"):
            return False
        if base.place == "e":
            return target.saved.isdisjoint([base.attr[0], (op.origin, base.attr[0])])
        return x.place not in "wg" or op.kind in ("kernel", "tiles")

    def rule(op: Op) -> Op | None:
        read = _read_again(op) if op.grad else ()
        exposed = [x for i, x in enumerate(op.args) if i in read and is_exposed(x, op)]
        return op.replace(args=[own(x) if x in exposed else x for x in op.args])

    return rewrite(outputs, rule)


def _read_again(op: Op) -> set[int]:
    """The arguments that the backward pass of `op` may read."""
    if op.kind == "kernel":
        slopes = [derivative(op.attr.formula, i, ONE) for i, x in enumerate(op.args) if x.grad]
        return {i for slope in slopes if slope is not None for i in compact(slope)[1]}
    if op.kind == "tiles":
        return {i for i, x in enumerate(op.args) if not tiles.is_copied(x, True)}
    saves = op.kind in ("map", "rows", "linear", "typed", "dot") and op.name not in LINEAR[:5]
    return set(range(len(op.args) if saves else 0))


def saved_as_written(outputs: Sequence[Op], first_of_reducer: int) -> frozenset:
    """`Target.saved`. A mailbox is a copy, so what a reducer saves does not count."""
    saved: set = set()
    for op in ordered(outputs):
        for x in op.args if op.origin is not None and op.origin < first_of_reducer else ():
            if x.base.kind in ("input", "store"):
                saved.add((op.origin, x.base.attr[0]))
                factors = op.args[:2] if op.kind in ("linear", "dot") or op.name == "mul" else ()
                if x.dtype is op.dtype and any(y.grad for y in factors if y is not x):
                    saved.add(x.base.attr[0])
    return frozenset(saved)
