"""Choose what runs in tiles: dense layers on the edges of a large graph, up to what is kept."""

from collections.abc import Sequence

from minidgl.compiler import build
from minidgl.compiler.costs import Target, is_narrow
from minidgl.compiler.ir import ROW_WISE, VIEWS, Op, make, ordered
from minidgl.compiler.passes.formulas import formula_of
from minidgl.compiler.passes.fusion import fuse
from minidgl.compiler.tiles import Tiled


def tile(outputs: Sequence[Op], target: Target) -> Sequence[Op]:
    ops, heavy = ordered(outputs), set[Op]()
    stage: dict[Op, int] = {}  # how many passes in tiles must come before it
    groups: dict[int, dict[Op, None]] = {}  # the results of each pass
    for op in ops:
        ends = [x for x in op.args if x in heavy and not _fits_in_tile(op)]
        reduces = bool(ends) and op.kind == "reduce" and len(op.args) == 1
        for end in ends:
            groups.setdefault(stage[end], {})[op if reduces else end] = None
        stage[op] = max((stage[x] + (x in ends) for x in op.args), default=0)
        if _fits_in_tile(op) and (heavy.intersection(op.args) or _needs_tiles(op, target)):
            heavy.add(op)

    new: dict[Op, Op] = {}
    for number in range(max(stage.values()) + 1):
        for op in ops:
            if stage[op] == number and op not in new:
                new[op] = op.replace(args=[new[x] for x in op.args])
        results = list(groups.get(number, ()))
        new |= _in_tiles(results, heavy, new, target) if results else {}
    return [new[op] for op in outputs]


def _fits_in_tile(op: Op) -> bool:
    few_kinds = op.kind != "typed" or op.attr == "few"
    return op.place == "e" and op.kind in ROW_WISE and few_kinds


def _needs_tiles(op: Op, target: Target) -> bool:
    """Whether `op` would put a large tensor on the edges, since no kernel computes it."""
    has_kernel = op.kind in (*VIEWS, "dot") or formula_of(op) is not None
    widest = max(x.width for x in (op, *op.args) if x.place == "e")
    return not has_kernel and target.is_large(widest, light=op.kind == "lookup")


def _multiplications(op: Op) -> int:
    if op.kind in ("linear", "typed"):
        return op.width * op.args[0].shape[-1]
    is_dense = op.name in ("einsum", "matmul", "bmm") or op.name.endswith("_cell")
    return sum(x.width for x in op.args if x.place == "w") if is_dense else 0


def _reduced_in_tile(op: Op, x: Op) -> Op:
    """Sums are made outside the tile's program, whose backward pass then need not make them."""
    return build.reduce(op.attr, x) if op.attr in ("max", "min") else x


def _in_tiles(results: list[Op], heavy: set[Op], new: dict[Op, Op], target: Target) -> dict[Op, Op]:
    """One pass in tiles that gives all `results`, if that pays."""
    tops = [x.args[0] if x.kind == "reduce" else x for x in results]

    def inside(op: Op) -> bool:
        """Narrow steps are left to kernels; and what an earlier pass stored is read."""
        is_stored = op in new and new[op].kind == "tiles"
        return _fits_in_tile(op) and not is_stored and (op in heavy or not is_narrow(op))

    ops = ordered(tops, inside)
    steps = [op for op in ops if inside(op) and op.kind not in VIEWS]
    read = {x for op in steps if op.kind != "map" for x in op.args if x.kind == "gather"}
    saved = sum(op.width for op in [*steps, *read] if op not in results)
    repeated = sum(map(_multiplications, steps)) * any(op.grad for op in results)
    widest = max(op.width for op in ops if op.place == "e")
    if not target.tiles_pay(widest, saved, repeated):
        return {}

    inner: dict[Op, Op] = {}
    sources: dict[tuple[Op, ...], Op] = {}  # a tensor, or a table and its ids; and its input
    for op in ops:
        looks_up = op.kind == "lookup" and not inside(op.args[1]) and not op.args[1].shape
        if inside(op) and not looks_up:
            inner[op] = op.replace(args=[inner[x] for x in op.args])
        else:
            source = op.args if looks_up or op.kind == "gather" else (op,)
            kind = "number" if op.dtype is None else "input"
            fresh = make(kind, (), (len(sources), op.grad), op.place, op.shape, op.dtype)
            inner[op] = sources.setdefault(source, fresh)
    ends = [inner.get(x) or _reduced_in_tile(x, inner[x.args[0]]) for x in results]
    used = set(ordered(ends))
    kept = {source: op for source, op in sources.items() if op in used}
    reductions = tuple((x.attr if x.kind == "reduce" else None, x.dtype, x.grad) for x in results)
    inputs = tuple((op, len(source)) for source, op in kept.items())
    sizes = target.tile_size(widest), target.costs.run
    program = Tiled(tuple(fuse(ends, target, in_tile=True)), inputs, reductions, *sizes)
    args = [new[x] for source in kept for x in source]
    attrs = {x: program._replace(item=i) for i, x in enumerate(results)}
    return {x: make("tiles", args, attrs[x], x.place, x.shape, x.dtype) for x in results}
