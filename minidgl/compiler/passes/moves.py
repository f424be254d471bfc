"""Move work on rows to where there are fewer: the nodes, a table, or the winners of a selection."""

from collections.abc import Sequence
from math import prod

from minidgl.compiler import build, costs
from minidgl.compiler.costs import Target
from minidgl.compiler.ir import ROW_WISE, VIEWS, Op, broadcast, make, ordered, rewrite, uses


def to_nodes(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    """Work that reads one end alone is done once for each node: f(x[u]) = f(x)[u]."""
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


def to_winners(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    """Compute only the messages that a selection picks: f(x)[winners] = f(x[winners])."""
    outputs = rewrite(outputs, lambda op: _at_winners(*op.args) if op.kind == "pick" else None)
    ops, count = ordered(outputs), uses(outputs)
    at_edges = {op.args[1].args[0] for op in ops if op.kind == "pick" and op.args[0].place != "u"}

    def rule(op: Op) -> Op | None:
        """The kernel that ranks can name the winners' edges itself, or their sources."""
        if op.kind == "edge_at" and (rank := op.args[0]).kind == "rank" and count[rank] == 1:
            ids = "e" if rank in at_edges else "u"
            return rank.replace(attr=rank.attr._replace(ids=ids))
        return None

    return rewrite(outputs, rule)


def _at_winners(message: Op, eids: Op) -> Op:
    """If each feature has its own winner, only element-wise calls can be made afterwards."""
    whole_rows = prod(eids.shape[1:]) == 1

    def moves(op: Op) -> bool:
        return op.place == "e" and (op.kind == "map" or (whole_rows and op.kind in ROW_WISE))

    new: dict[Op, Op] = {}
    for op in ordered([message], moves):
        shape = op.shape if whole_rows else broadcast([op.shape, eids.shape[1:]])
        if moves(op):
            new[op] = op.replace(args=[new.get(x, x) for x in op.args], place="k", shape=shape)
        elif op.place == "e":
            source = op.args[0] if op.kind == "gather" else op
            new[op] = make("pick", [source, eids], None, "k", shape, op.dtype)
    return new[message]
