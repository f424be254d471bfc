"""`LoopWriter`: the loads, formulas and stores that edge loops are made of, for any tile and dtype.

An edge's *near* end is the one that collects its message, and its *far* end is the other.
"""

from collections.abc import Iterable
from math import inf, prod
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from minidgl.core.formula import Formula, evaluate
from minidgl.kernels.cpu.register_tiles import ENDS, OFFSETS, SKIP, Tile
from minidgl.kernels.cpu.vector import I32, I64, Vector, element, part_type
from minidgl.runtime.llvm_builder import Array, Code, Int

# The words of a job. From OPERANDS on, each operand has two: its address and its row stride.
ROWS, INDPTR, EDGES, INDICES, EIDS = range(5)  # CSR or CSC; for COO: src and dst
OUT, WINNERS, OUT_STRIDE, TILES, TABLE, PREFETCH, OPERANDS = range(5, 12)

LINES = 128  # cache lines to have in flight when prefetching


class Operand(NamedTuple):
    role: str  # whose row it gives: the "near" end's, the "far" end's, the "edge"'s, or "global"
    tile: Tile
    dtype: torch.dtype


class Spec(NamedTuple):
    """All that is fixed when a kernel is compiled."""

    formula: Formula
    operands: tuple[Operand, ...]
    reduce: str
    tile: Tile
    out_tile: Tile
    dtype: torch.dtype  # to compute in
    out_dtype: torch.dtype
    tiled: bool  # a row has several tiles
    sums: bool  # some feature axis is summed
    track: bool  # the winning edges are wanted
    grouped: bool  # edges come grouped by their near end, and not in order of id

    @property
    def scattered(self) -> list[int]:
        """The operands whose rows are read out of order."""
        roles = ("far", "edge") if self.grouped else ("near", "far")
        return [i for i, operand in enumerate(self.operands) if operand.role in roles]


class Accumulator:
    """A tile that a loop updates, and LLVM keeps in registers."""

    def __init__(self, k: Code, kind: ir.Type, tile: Tile) -> None:
        whole, self.k, self.kind, self.tile = part_type(kind, tile), k, kind, tile
        self.cells = [k.cell(whole.element) for _ in range(whole.count)]

    def get(self) -> Vector:
        return Vector(self.k.builder, [cell[0] for cell in self.cells], self.tile)

    def set(self, value: Vector) -> None:
        for cell, part in zip(self.cells, value.broadcast(self.tile).parts):
            cell[0] = part


class LoopWriter(Code):
    """Writes the instructions of one loop, for one `Spec`."""

    def __init__(self, function: ir.Function, spec: Spec) -> None:
        super().__init__(function)
        self.spec, self.kind = spec, element(spec.dtype)
        if spec.sums and spec.tiled:
            self.carried = self.accumulator(self.kind)
            self.carried.set(self.zeros())

    def accumulator(self, kind: ir.Type) -> Accumulator:
        return Accumulator(self, kind, self.spec.tile)

    def zeros(self, kind: ir.Type | None = None) -> Vector:
        return Vector.constant(self.builder, kind or self.kind, 0, self.spec.tile)

    def lanes(self, x: Any) -> Vector:
        """An `Int` or a condition, for every lane."""
        return Vector.scalar(self.builder, x.value if isinstance(x, Int) else x)

    def worst(self) -> Vector:
        """The identity of `max` or `min`."""
        low, high = (-inf, inf) if self.spec.dtype.is_floating_point else (-(2**63), 2**63 - 1)
        return Vector.constant(self.builder, self.kind, low if self.spec.reduce == "max" else high)

    def beats(self, value: Vector, best: Vector) -> Vector:
        return best.lt(value) if self.spec.reduce == "max" else value.lt(best)

    def has_nan(self, value: Vector) -> ir.Value:
        total = value.sum_to((1, 1))
        return self.builder.extract_element(total.eq(total).not_().parts[0], I32(0))

    # Where things are

    def tiles(self) -> Iterable[Any]:
        """The tiles of a row."""
        return self.range(0, self.word(TILES)) if self.spec.tiled else [0]

    def table(self, tile: Any, column: int) -> Any:
        if not self.spec.tiled:
            return 0
        return self.array(TABLE, I64)[tile * (OFFSETS + 1 + len(self.spec.operands)) + column]

    def operand(self, i: int, tile: Any, near: Int, far: Int, edge: Int) -> Array:
        role, _, dtype = self.spec.operands[i]
        row = {"near": near, "far": far, "edge": edge, "global": 0}[role]
        start = self.word(OPERANDS + 2 * i + 1) * row + self.table(tile, OFFSETS + 1 + i)
        return self.array(OPERANDS + 2 * i, element(dtype)).at(start)

    def address(self, word: int, kind: ir.Type, tile: Any, row: Int) -> Array:
        return self.array(word, kind).at(row * self.word(OUT_STRIDE) + self.table(tile, OFFSETS))

    # Reading

    def message(self, tile: Any, near: Int, far: Int, edge: Int) -> Vector:
        """One tile of the formula's value on one edge."""

        def load(i: int) -> Vector:
            pointer = self.operand(i, tile, near, far, edge)
            return Vector.load(pointer, self.spec.operands[i].tile)

        def leaf(part: Any) -> Vector:
            if isinstance(part, int):
                return load(part).decode(self.spec.operands[part].dtype, self.kind)
            if part[0] == "const":
                return Vector.constant(self.builder, self.kind, part[1])
            return load(part[1]).eq(self.lanes(edge).to(I32))

        value = evaluate(self.spec.formula, leaf, lambda name, x, *rest: getattr(x, name)(*rest))
        return value.broadcast(self.spec.tile)

    def prefetch_ahead(self, tile: Any, row: Int, at: Int) -> None:
        """Start loading the rows that an edge soon after `at` needs, and that are out of order."""
        scattered = {i: self.spec.operands[i] for i in self.spec.scattered}
        sizes = {i: prod(x.tile) * x.dtype.itemsize for i, x in scattered.items()}
        if not sizes:
            return
        with self.when(self.word(PREFETCH) != 0):
            at = at + max(4, min(48, LINES // sum(-(-size // 64) for size in sizes.values())))
            at = self.either(at < self.word(EDGES), at, 0)
            far, other = self.array(INDICES)[at], self.array(EIDS)[at]
            near, edge = (row, other) if self.spec.grouped else (other, at)
            for i, size in sizes.items():
                straddles = 64 % size and size % 64  # such rows start anywhere in a line
                pointer = self.operand(i, tile, near, far, edge)
                for offset in [*range(0, size, 64), *([size - 1] if straddles else [])]:
                    self.prefetch(pointer, offset)

    def result(self, tile: Any, row: Int) -> Vector:
        """A tile of what the result holds now."""
        pointer = self.address(OUT, element(self.spec.out_dtype), tile, row)
        return Vector.load(pointer, self.spec.out_tile, constant=False)

    # Writing

    def put(self, tile: Any, row: Int, value: Vector) -> None:
        """Write a tile of the result. Tiles that sum to one are carried until the last of them."""
        spec = self.spec

        def store(x: Vector) -> None:
            pointer = self.address(OUT, element(spec.out_dtype), tile, row)
            x.sum_to(spec.out_tile).encode(spec.out_dtype).store(pointer)

        if not (spec.sums and spec.tiled):
            return store(value)
        overlap = self.lanes(self.table(tile, SKIP)).to(I32)  # lanes that the last tile had too
        self.carried.set(self.carried.get().add(value.without_first(overlap)))
        with self.when(self.table(tile, ENDS) != 0):
            store(self.carried.get())
            self.carried.set(self.zeros())
