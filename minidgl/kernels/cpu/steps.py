"""The steps that the loops are made of, each generated for one `Spec`.

A kernel's only argument is a job: a pointer to 64-bit words, whose numba type carries the
spec. So one loop, written once, is compiled anew for each formula, tile and dtype.
"""

from collections.abc import Callable
from math import inf, prod
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from minidgl.kernels.cpu.tiles import ENDS, OFFSETS, SKIP, Tile
from minidgl.kernels.cpu.vector import F32, F64, I32, I64, Vector, element, part_type, read
from minidgl.kernels.formula import Formula, evaluate

# The words of a job. From OPERANDS on, each operand has two: its address and its row stride.
CLAIMED, CHUNKS, LOOP = range(3)  # for sharing the work between threads
ROWS, EDGES, INDPTR, INDICES, EIDS = range(3, 8)  # CSR or CSC; for COO: 0, src, dst
OUT, WINNERS, OUT_STRIDE, TILES, TABLE, PREFETCH, OPERANDS = range(8, 15)


LINES = 128  # cache lines that are kept on their way from memory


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


class Job(types.Type):
    def __init__(self, spec: Spec | None) -> None:
        self.spec = spec
        super().__init__(f"Job({spec})")


class _Lanes(types.Type):
    def __init__(self, kind: ir.Type, tile: Tile) -> None:
        self.llvm = part_type(kind, tile)
        super().__init__(str(self.llvm))


register_model(Job)(lambda manager, t: models.PrimitiveModel(manager, t, I64.as_pointer()))
register_model(_Lanes)(lambda manager, t: models.PrimitiveModel(manager, t, t.llvm))


class _Emitter:
    """Writes instructions that read the job."""

    def __init__(self, builder: ir.IRBuilder, spec: Spec, job: ir.Value) -> None:
        self.builder, self.spec, self.job = builder, spec, job

    def word(self, index: int) -> ir.Value:
        return read(self.builder, self.builder.gep(self.job, [I64(index)]))

    def table(self, tile: ir.Value, column: int) -> ir.Value:
        if not self.spec.tiled:
            return I64(int(column == ENDS))
        row = self.builder.mul(tile, I64(OFFSETS + 1 + len(self.spec.operands)))
        return read(self.builder, self.pointer(TABLE, I64, row, I64(column)))

    def pointer(self, word: int, kind: ir.Type, *offsets: ir.Value) -> ir.Value:
        pointer = self.builder.inttoptr(self.word(word), kind.as_pointer())
        for offset in offsets:
            pointer = self.builder.gep(pointer, [offset])
        return pointer

    def operand(
        self, i: int, tile: ir.Value, near: ir.Value, far: ir.Value, edge: ir.Value
    ) -> ir.Value:
        role, _, dtype = self.spec.operands[i]
        row = {"near": near, "far": far, "edge": edge, "global": I64(0)}[role]
        start = self.builder.mul(row, self.word(OPERANDS + 2 * i + 1))
        return self.pointer(
            OPERANDS + 2 * i, element(dtype), start, self.table(tile, OFFSETS + 1 + i)
        )

    def result(self, word: int, kind: ir.Type, tile: ir.Value, row: ir.Value) -> ir.Value:
        start = self.builder.mul(row, self.word(OUT_STRIDE))
        return self.pointer(word, kind, start, self.table(tile, OFFSETS))

    def prefetch(self, pointer: ir.Value, offset: int, write: bool = False) -> None:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        address = self.builder.gep(self.builder.bitcast(pointer, byte), [I64(offset)])
        self.builder.call(function, [address, I32(int(write)), I32(3), I32(1)])

    def zeros(self, kind: ir.Type) -> Vector:
        return Vector.constant(self.builder, kind, 0, self.spec.tile)

    def splat(self, value: ir.Value, kind: ir.Type) -> Vector:
        return Vector.scalar(self.builder, value).to(kind)


def _step(returns: Any) -> Callable[[Callable], Any]:
    """Make `emit(emitter, *values)` callable from a loop as `emit(job, *values)`.

    `returns` is a numba type, or a function from the spec to one.
    """

    def decorate(emit: Callable) -> Any:
        def typer(typing_context: Any, *args: Any) -> Any:
            spec = args[0].spec

            def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
                job, *values = cgutils.unpack_tuple(builder, packed[0])
                values = [
                    Vector(builder, cgutils.unpack_tuple(builder, v), spec.tile)
                    if isinstance(t, _Lanes)
                    else context.cast(builder, v, t, types.int64)
                    for v, t in zip(values, args[1:])
                ]
                out = emit(_Emitter(builder, spec, job), *values)
                if isinstance(out, tuple):
                    return cgutils.make_anonymous_struct(
                        builder, [cgutils.pack_array(builder, v.parts) for v in out]
                    )
                if isinstance(out, Vector):
                    return cgutils.pack_array(builder, out.parts)
                return out or context.get_dummy_value()

            kind = returns if isinstance(returns, types.Type) else returns(spec)
            return kind(types.StarArgTuple.from_types(args)), generate

        return intrinsic(typer)

    return decorate


def _wide_kind(spec: Spec) -> ir.Type:
    return F64 if spec.dtype.is_floating_point else I64


def _values(spec: Spec) -> _Lanes:
    return _Lanes(element(spec.dtype), spec.tile)


def _wide(spec: Spec) -> _Lanes:
    return _Lanes(_wide_kind(spec), spec.tile)


def _ids(spec: Spec) -> _Lanes:
    return _Lanes(I32, spec.tile)


@_step(types.int64)
def word(e: _Emitter, index: ir.Value) -> ir.Value:
    """A word of the job."""
    return read(e.builder, e.builder.gep(e.job, [index]))


@_step(types.CPointer(types.int32))
def ints(e: _Emitter, index: ir.Value) -> ir.Value:
    """The int32 array that a word points to."""
    return e.builder.inttoptr(read(e.builder, e.builder.gep(e.job, [index])), I32.as_pointer())


@_step(types.CPointer(types.float32))
def floats(e: _Emitter, index: ir.Value) -> ir.Value:
    """The float32 array that a word points to."""
    return e.builder.inttoptr(read(e.builder, e.builder.gep(e.job, [index])), F32.as_pointer())


@_step(types.int64)
def claim(e: _Emitter) -> ir.Value:
    """The number of a chunk that no other thread has taken."""
    return e.builder.atomic_rmw("add", e.job, I64(1), "monotonic")


@_step(types.void)
def run_loop(e: _Emitter, first: ir.Value, last: ir.Value) -> None:
    """Call the job's compiled loop."""
    loop = e.pointer(LOOP, ir.FunctionType(ir.VoidType(), [e.job.type, I64, I64]))
    e.builder.call(loop, [e.job, first, last])


@_step(types.int64)
def tiles(e: _Emitter) -> ir.Value:
    """How many tiles a row has."""
    return e.word(TILES) if e.spec.tiled else I64(1)


@_step(_values)
def message(e: _Emitter, tile: ir.Value, near: ir.Value, far: ir.Value, edge: ir.Value) -> Vector:
    """One tile of the formula's value on one edge."""
    kind = element(e.spec.dtype)

    def load(i: int) -> Vector:
        return Vector.load(e.builder, e.operand(i, tile, near, far, edge), e.spec.operands[i].tile)

    def leaf(part: Any) -> Vector:
        if isinstance(part, int):
            return load(part).decode(e.spec.operands[part].dtype, kind)
        if part[0] == "const":
            return Vector.constant(e.builder, kind, part[1])
        return load(part[1]).eq(e.splat(edge, I32))

    value = evaluate(e.spec.formula, leaf, lambda name, x, *rest: getattr(x, name)(*rest))
    return value.broadcast(e.spec.tile)


@_step(types.void)
def prefetch(e: _Emitter, tile: ir.Value, row: ir.Value, at: ir.Value) -> None:
    """Start loading the rows that an edge soon after `at` needs, and that are out of order."""
    sizes = {
        i: prod(e.spec.operands[i].tile) * e.spec.operands[i].dtype.itemsize
        for i in e.spec.scattered
    }
    if not sizes:
        return
    builder, lines = e.builder, sum(-(-size // 64) for size in sizes.values())
    with builder.if_then(builder.icmp_signed("!=", e.word(PREFETCH), I64(0))):
        at = builder.add(at, I64(max(4, min(48, LINES // lines))))
        at = builder.select(builder.icmp_signed("<", at, e.word(EDGES)), at, I64(0))
        far, other = (
            builder.sext(read(builder, e.pointer(w, I32, at)), I64) for w in (INDICES, EIDS)
        )
        near, edge = (row, other) if e.spec.grouped else (other, at)
        for i, size in sizes.items():
            straddles = 64 % size and size % 64  # such rows start anywhere in a line
            for offset in [*range(0, size, 64), *([size - 1] if straddles else [])]:
                e.prefetch(e.operand(i, tile, near, far, edge), offset)


@_step(types.void)
def will_write(e: _Emitter, index: ir.Value, at: ir.Value) -> None:
    """Start loading an element of the int32 array that a word points to."""
    array = e.builder.inttoptr(read(e.builder, e.builder.gep(e.job, [index])), I32.as_pointer())
    e.prefetch(e.builder.gep(array, [at]), 0, write=True)


@_step(_values)
def zeros(e: _Emitter) -> Vector:
    return e.zeros(element(e.spec.dtype))


@_step(_wide)
def wide_zeros(e: _Emitter) -> Vector:
    return e.zeros(_wide_kind(e.spec))


@_step(_values)
def add(e: _Emitter, total: Vector, value: Vector) -> Vector:
    return total.add(value)


@_step(_wide)
def wide_add(e: _Emitter, total: Vector, value: Vector) -> Vector:
    return total.add(value.to(total.kind))


@_step(_values)
def narrow(e: _Emitter, total: Vector) -> Vector:
    return total.to(element(e.spec.dtype))


@_step(_values)
def average(e: _Emitter, total: Vector, count: ir.Value) -> Vector:
    """`total`, divided by `count` if the reducer is `mean`."""
    count = e.builder.select(e.builder.icmp_signed("==", count, I64(0)), I64(1), count)
    return total.div(e.splat(count, total.kind)) if e.spec.reduce == "mean" else total


@_step(_values)
def worst(e: _Emitter) -> Vector:
    """What every message beats or ties."""
    low, high = (-inf, inf) if e.spec.dtype.is_floating_point else (-(2**63), 2**63 - 1)
    return Vector.constant(
        e.builder, element(e.spec.dtype), low if e.spec.reduce == "max" else high, e.spec.tile
    )


@_step(_ids)
def every_lane(e: _Emitter, edge: ir.Value) -> Vector:
    return e.splat(edge, I32).broadcast(e.spec.tile)


def _beats(e: _Emitter, value: Vector, best: Vector) -> Vector:
    return best.lt(value) if e.spec.reduce == "max" else value.lt(best)


def _values_and_ids(spec: Spec) -> Any:
    return types.Tuple([_values(spec), _ids(spec)])


@_step(_values_and_ids)
def contest(e: _Emitter, best: Vector, winners: Vector, value: Vector, edge: ir.Value) -> Any:
    """The new best values and their edges. A tie or a NaN changes nothing."""
    wins = _beats(e, value, best)
    return wins.where(value, best), wins.where(e.splat(edge, I32), winners)


@_step(_values_and_ids)
def nan_wins(e: _Emitter, best: Vector, winners: Vector, value: Vector, edge: ir.Value) -> Any:
    number = value.eq(value)
    return number.where(best, value), number.where(winners, e.splat(edge, I32))


@_step(types.boolean)
def has_nan(e: _Emitter, value: Vector) -> ir.Value:
    total = value.sum_to((1, 1))
    return e.builder.extract_element(total.eq(total).not_().parts[0], I32(0))


@_step(types.void)
def put_winners(e: _Emitter, tile: ir.Value, row: ir.Value, winners: Vector) -> None:
    if e.spec.track:
        winners.store(e.result(WINNERS, I32, tile, row))


@_step(_values)
def put(e: _Emitter, tile: ir.Value, row: ir.Value, value: Vector, carried: Vector) -> Vector:
    """Write a tile of the result. Tiles that sum to one are carried until the last of them."""
    spec, builder = e.spec, e.builder

    def store(x: Vector) -> None:
        x.sum_to(spec.out_tile).encode(spec.out_dtype).store(
            e.result(OUT, element(spec.out_dtype), tile, row)
        )

    if not (spec.sums and spec.tiled):
        store(value)
        return carried
    carried = carried.add(value.without_first(e.splat(e.table(tile, SKIP), I32)))
    ends = builder.icmp_signed("!=", e.table(tile, ENDS), I64(0))
    with builder.if_then(ends):
        store(carried)
    return Vector.scalar(builder, ends).where(e.zeros(carried.kind), carried)


@_step(types.void)
def accumulate(e: _Emitter, row: ir.Value, value: Vector) -> None:
    """Reduce `value` into a row of the result, which is one tile."""
    pointer = e.result(OUT, element(e.spec.out_dtype), I64(0), row)
    old = Vector.load(e.builder, pointer, e.spec.out_tile, constant=False)
    value = value.sum_to(e.spec.out_tile).to(old.kind)
    new = old.add(value)
    if e.spec.reduce in ("max", "min"):
        new = value.eq(value).where(_beats(e, value, old).where(value, old), value)
    new.store(pointer)
