"""Work that reads one end alone is done once for each node: f(x[u]) = f(x)[u]."""

from collections.abc import Sequence

from minidgl.compiler import build, costs
from minidgl.compiler.costs import Target
from minidgl.compiler.ir import ROW_WISE, VIEWS, Op, rewrite


def move(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    return rewrite(outputs, lambda op: _to_nodes(op) or _to_table(op))


def _to_nodes(op: Op) -> Op | None:
    ends = {x.args[0].place if x.kind == "gather" else "e" for x in op.args if x.place == "e"}
    if op.kind not in (*ROW_WISE, "keep") or ends not in ({"u"}, {"v"}):
        return None
    if op.kind == "lookup" and len(op.args[0].shape) > 1:  # a matrix for each node
        return None
    args = [x.args[0] if x.place == "e" else x for x in op.args]
    return build.gather(op.replace(args=args, place=ends.pop()))


def _to_table(op: Op) -> Op | None:
    """Likewise f(table[ids]) = f(table)[ids], for a view or a linear layer."""
    x = op.args[0] if op.args else op
    if x.kind != "lookup" or x.args[1].shape:
        return None
    if op.kind in VIEWS or (op.kind == "linear" and x.attr != "vast" and not costs.is_narrow(op)):
        table = op.replace(args=[x.args[0], *op.args[1:]], place="t")
        return x.replace(args=[table, x.args[1]], shape=op.shape, dtype=op.dtype)
    return None
