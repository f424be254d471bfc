"""The passes, in order. Each takes a program's outputs and returns others of the same values.

They are pure, and a program runs without any of them: `Costs.skip` turns one off. To add a
rewrite, write a function `(outputs, target)` with `ir.rewrite`, and list it here.
"""

from collections.abc import Callable, Sequence

from minidgl.compiler.costs import Target
from minidgl.compiler.ir import Op
from minidgl.compiler.passes import fusion, moves, products, protection, tiling

PASSES: dict[str, Callable[[Sequence[Op], Target], Sequence[Op]]] = {
    "split joins": products.split_joins,
    "to the nodes": moves.to_nodes,
    "typed products": products.typed,
    "products past sums": products.past_sums,
    "to the winners": moves.to_winners,
    "tile": tiling.tile,
    "fuse": fusion.fuse,
    "protect": protection.protect,
}


def optimise(outputs: Sequence[Op], target: Target) -> tuple[Op, ...]:
    for name, run in PASSES.items():
        outputs = outputs if name in target.costs.skip else run(outputs, target)
    return tuple(outputs)
