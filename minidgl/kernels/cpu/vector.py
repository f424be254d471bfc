"""`Vector`: a tile of numbers in SIMD registers, written as portable LLVM instructions.

Left to itself, numba keeps a row's accumulator in memory. Explicit vectors keep it in
registers, and LLVM splits them to fit whatever processor it finds. There is a method for
each operator in `formula.OPERATORS`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from minidgl.kernels.cpu.tiles import Tile

I1, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def element(dtype: torch.dtype) -> ir.Type:
    """The LLVM type that stores `dtype`. Half floats are handled as their bits."""
    return {torch.float32: F32, torch.float64: F64}.get(dtype) or ir.IntType(8 * dtype.itemsize)


class Vector:
    """`heads × width` numbers. Methods emit instructions, and broadcast as torch does."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, tile: Tile) -> None:
        self.builder, self.value, self.tile = builder, value, tile
        self.kind, self.lanes = value.type.element, value.type.count
        self.is_float = not isinstance(self.kind, ir.IntType)

    @staticmethod
    def constant(
        builder: ir.IRBuilder, kind: ir.Type, number: float, tile: Tile = (1, 1)
    ) -> Vector:
        lanes = math.prod(tile)
        return Vector(
            builder, ir.Constant(ir.VectorType(kind, lanes), [kind(number)] * lanes), tile
        )

    @staticmethod
    def scalar(builder: ir.IRBuilder, value: ir.Value) -> Vector:
        empty = ir.Constant(ir.VectorType(value.type, 1), None)
        return Vector(builder, builder.insert_element(empty, value, I32(0)), (1, 1))

    @staticmethod
    def load(builder: ir.IRBuilder, pointer: ir.Value, tile: Tile) -> Vector:
        kind = ir.VectorType(pointer.type.pointee, math.prod(tile))
        return Vector(builder, read(builder, builder.bitcast(pointer, kind.as_pointer())), tile)

    def store(self, pointer: ir.Value) -> None:
        self.builder.store(
            self.value, self.builder.bitcast(pointer, self.value.type.as_pointer()), align=1
        )

    # Shapes

    def broadcast(self, tile: Tile) -> Vector:
        heads, width = self.tile
        if tile == self.tile:
            return self
        return self._pick(
            [h % heads * width + w % width for h in range(tile[0]) for w in range(tile[1])], tile
        )

    def sum_to(self, tile: Tile) -> Vector:
        """Sum over the axes where `tile` is 1, by adding halves."""
        for axis in (0, 1):
            if self.tile[axis] > tile[axis]:
                half = 1 << (self.tile[axis] - 1).bit_length() - 1
                return self._slice(axis, 0, half).add(self._slice(axis, half, half)).sum_to(tile)
        return self

    def _slice(self, axis: int, start: int, size: int) -> Vector:
        """`size` steps along `axis` from `start`, with zeros past the end."""
        heads, width = self.tile
        hs = range(start, start + size) if axis == 0 else range(heads)
        ws = range(start, start + size) if axis == 1 else range(width)
        lanes = [h * width + w if h < heads and w < width else self.lanes for h in hs for w in ws]
        return self._pick(lanes, (len(hs), len(ws)))

    def _pick(self, lanes: Sequence[int], tile: Tile) -> Vector:
        order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        zeros = self._full(-0.0 if self.is_float else 0).value  # adding -0.0 compiles to nothing
        return Vector(self.builder, self.builder.shuffle_vector(self.value, zeros, order), tile)

    def without_first(self, count: Vector) -> Vector:
        """Zeros in the first `count` lanes."""
        lanes = self._like(ir.Constant(ir.VectorType(I32, self.lanes), list(range(self.lanes))))
        return lanes.lt(count).where(self._full(0), self)

    # Types

    def to(self, kind: ir.Type, signed: bool = True) -> Vector:
        if kind == self.kind:
            return self
        if self.is_float:
            return self._cast("fpext" if kind == F64 else "fptrunc", kind)
        if not isinstance(kind, ir.IntType):
            return self._cast("sitofp" if signed else "uitofp", kind)
        return self._cast(
            "trunc" if kind.width < self.kind.width else "sext" if signed else "zext", kind
        )

    def decode(self, dtype: torch.dtype, kind: ir.Type) -> Vector:
        """The numbers that these stored values of `dtype` stand for, as `kind`."""
        if dtype is torch.float16:
            return self._cast("bitcast", ir.HalfType())._cast("fpext", kind)
        if dtype is torch.bfloat16:
            return self.to(I32, signed=False)._int("shl", 16)._cast("bitcast", F32).to(kind)
        return self.to(kind, dtype.is_signed)

    def encode(self, dtype: torch.dtype) -> Vector:
        """These numbers rounded to `dtype`, as stored."""
        if dtype is torch.float16:
            return self.to(F32)._cast("fptrunc", ir.HalfType())._cast("bitcast", I16)
        if dtype is torch.bfloat16:  # the top half of a float32, rounded to even
            bits = self.to(F32)._cast("bitcast", I32)
            rounded = bits.add(bits._int("lshr", 16)._int("and_", 1)).add(0x7FFF)._int("lshr", 16)
            return self.eq(self).where(rounded, 0x7FC0).to(I16)
        if dtype is torch.bool:
            return self.eq(0).not_().to(element(dtype), signed=False)
        return self.to(element(dtype))

    def _cast(self, instruction: str, kind: ir.Type) -> Vector:
        return self._like(
            getattr(self.builder, instruction)(self.value, ir.VectorType(kind, self.lanes))
        )

    # Operators

    def add(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fadd if self.is_float else self.builder.add, other)

    def sub(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fsub if self.is_float else self.builder.sub, other)

    def mul(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fmul if self.is_float else self.builder.mul, other)

    def div(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fdiv, other)

    def neg(self) -> Vector:
        return self._emit(self.builder.fneg if self.is_float else self.builder.neg)

    def lt(self, other: Vector | float) -> Vector:
        return self._compare("<", other)

    def le(self, other: Vector | float) -> Vector:
        return self._compare("<=", other)

    def eq(self, other: Vector | float) -> Vector:
        return self._compare("==", other)

    def not_(self) -> Vector:
        return self._int("xor", 1)

    def and_(self, other: Vector) -> Vector:
        return self._int("and_", other)

    def where(self, yes: Vector, no: Vector | float) -> Vector:
        return self._emit(self.builder.select, yes, yes._full(no))

    def abs(self) -> Vector:
        return self._call("fabs")

    def sqrt(self) -> Vector:
        return self._call("sqrt")

    def exp(self) -> Vector:
        limit = 110 if self.kind == F32 else 760  # past these the result is 0 or infinite
        rest, n = self._clamp(limit)._split_exp()
        half = n._int("ashr", 1)  # two factors, since 2**n itself may be out of range
        return rest.add(1).mul(self._power_of_two(half)).mul(self._power_of_two(n.sub(half)))

    def sigmoid(self) -> Vector:
        return self._full(1).div(self.neg().exp().add(1))

    def tanh(self) -> Vector:
        rest, n = self.add(self)._clamp(40)._split_exp()
        scale = self._power_of_two(n)
        expm1 = scale.mul(rest).add(scale.sub(1))  # exact near 0, where exp(x) - 1 is not
        return expm1.div(expm1.add(2))

    def _split_exp(self) -> tuple[Vector, Vector]:
        """`rest` and an integer `n` with exp(x) = (1 + rest) · 2**n."""
        mantissa, terms, bits = (23, 7, I32) if self.kind == F32 else (52, 13, I64)
        magic = self._full(
            1.5 * 2**mantissa
        )  # adding it leaves the nearest integer in the low bits
        shifted = self._call("fmuladd", 1 / math.log(2), magic)
        n = shifted.sub(magic)
        # log 2 in two parts, the first so short that n times it is exact
        r = n._call("fmuladd", 2.1219444005469057e-4, n._call("fmuladd", -0.693359375, self))
        series = self._full(1 / math.factorial(terms))
        for k in range(terms - 1, 0, -1):
            series = series._call("fmuladd", r, 1 / math.factorial(k))
        return series.mul(r), shifted._cast("bitcast", bits).sub(magic._cast("bitcast", bits))

    def _power_of_two(self, n: Vector) -> Vector:
        mantissa, bias = (23, 127) if self.kind == F32 else (52, 1023)
        return n.add(bias)._int("shl", mantissa)._cast("bitcast", self.kind)

    def _clamp(self, limit: float) -> Vector:
        """Clamp to ±limit, keeping NaN."""
        above = self.lt(-limit).where(self._full(-limit), self)
        return self._full(limit).lt(above).where(self._full(limit), above)

    # Emitting

    def _like(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value, self.tile)

    def _full(self, x: Vector | float) -> Vector:
        return (
            x if isinstance(x, Vector) else Vector.constant(self.builder, self.kind, x, self.tile)
        )

    def _emit(self, instruction: Any, *others: Vector | float) -> Vector:
        vectors = [self, *map(self._full, others)]
        tile = (max(v.tile[0] for v in vectors), max(v.tile[1] for v in vectors))
        return Vector(self.builder, instruction(*(v.broadcast(tile).value for v in vectors)), tile)

    def _int(self, instruction: str, other: Vector | int) -> Vector:
        return self._emit(getattr(self.builder, instruction), other)

    def _compare(self, relation: str, other: Vector | float) -> Vector:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._emit(lambda a, b: compare(relation, a, b), other)

    def _call(self, name: str, *others: Vector | float) -> Vector:
        kind = ir.FunctionType(self.value.type, [self.value.type] * (1 + len(others)))
        name = f"llvm.{name}.v{self.lanes}{self.kind.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self._emit(lambda *values: self.builder.call(function, values), *others)


def read(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Load memory that no kernel writes, which lets LLVM lift the load out of loops."""
    value = builder.load(pointer, align=1)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
