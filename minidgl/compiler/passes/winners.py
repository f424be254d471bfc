"""Compute only the messages that a selection picks: f(x)[winners] = f(x[winners])."""

from collections.abc import Sequence
from math import prod

from minidgl.compiler.costs import Target
from minidgl.compiler.ir import ROW_WISE, Op, broadcast, make, ordered, rewrite, uses


def move(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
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
