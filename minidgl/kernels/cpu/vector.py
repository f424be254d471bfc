"""`Vector`: a tile of numbers in SIMD registers, written as portable LLVM instructions.

Left to itself, a compiler keeps a row's accumulator in memory. Explicit vectors keep it in
registers, and LLVM splits them to fit whatever processor it finds. There is a method for
each operator in `core.formula.OPERATORS`.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import binding, ir

from minidgl.kernels.cpu.register_tiles import Tile
from minidgl.runtime import llvm
from minidgl.runtime.llvm_builder import Array

I1, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

# Chebyshev fits for float32: erf(x) / x in x², up to 1; and log erfc(1 + t) in t, up to 3.
_ERF = (
    1.12837917, -0.376126269, 0.112835975, -0.0268543288, 5.18931194e-3, -8.01885499e-4,
    7.8824971e-5,
)  # fmt: skip
_ERFC = (
    -1.84960551, -2.63896745, -0.843106415, -0.0415714927, 0.0100724613, -2.05062074e-3,
    3.18828907e-4, -3.26781299e-5, 1.61406163e-6,
)  # fmt: skip
_libm = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
for _name in "sin", "cos", "erf":
    binding.add_symbol(f"minidgl_{_name}", ctypes.cast(_libm[_name], ctypes.c_void_p).value)


def element(dtype: torch.dtype) -> ir.Type:
    """The LLVM type that stores `dtype`. Half floats are handled as their bits.

    LLVM's own float16 would call a library that is not there, on processors that lack it.
    """
    return {torch.float32: F32, torch.float64: F64}.get(dtype) or ir.IntType(8 * dtype.itemsize)


def part_type(kind: ir.Type, tile: Tile) -> ir.ArrayType:
    """The LLVM type of a tile: equal parts, of up to 16 lanes, with the last padded.

    LLVM would take one vector of any length, but spills it unless that is a power of two.
    """
    lanes = math.prod(tile)
    step = min(16, 1 << (lanes - 1).bit_length())
    return ir.ArrayType(ir.VectorType(kind, step), -(-lanes // step))


class Vector:
    """`heads × width` numbers. Methods emit instructions, and broadcast as torch does."""

    def __init__(self, builder: ir.IRBuilder, parts: list[ir.Value], tile: Tile) -> None:
        self.builder, self.parts, self.tile = builder, parts, tile
        self.kind, self.step = parts[0].type.element, parts[0].type.count
        self.lanes = math.prod(tile)
        self.is_float = not isinstance(self.kind, ir.IntType)

    @staticmethod
    def constant(
        builder: ir.IRBuilder, kind: ir.Type, number: float, tile: Tile = (1, 1)
    ) -> Vector:
        whole = part_type(kind, tile)
        part = ir.Constant(whole.element, [kind(number)] * whole.element.count)
        return Vector(builder, [part] * whole.count, tile)

    @staticmethod
    def scalar(builder: ir.IRBuilder, value: ir.Value) -> Vector:
        empty = ir.Constant(ir.VectorType(value.type, 1), None)
        return Vector(builder, [builder.insert_element(empty, value, I32(0))], (1, 1))

    @staticmethod
    def load(memory: Array, tile: Tile, constant: bool = True) -> Vector:
        """`constant` says that no kernel writes it, so LLVM may lift the load out of loops."""
        builder, parts = memory.builder, []
        zeros = Vector.constant(builder, memory.kind, 0, tile)
        for start in range(0, zeros.lanes, zeros.step):
            count, address = min(zeros.step, zeros.lanes - start), memory.at(start).pointer
            if count & (count - 1):  # not a power of two
                parts.append(zeros._masked_load(address, count))
            else:
                part = builder.load(address, align=1, typ=ir.VectorType(memory.kind, count))
                if constant:
                    part.set_metadata("invariant.load", builder.module.add_metadata([]))
                parts.append(zeros._lanes_of(part, [lane % count for lane in range(zeros.step)]))
        return Vector(builder, parts, tile)

    def store(self, memory: Array) -> None:
        """In pieces of a power of two. LLVM can compile a masked store to one that is too wide."""
        start = 0
        while start < self.lanes:
            count = min(self.step, 1 << (self.lanes - start).bit_length() - 1)
            part, first = self.parts[start // self.step], start % self.step
            if count == 1:  # as a vector of one lane, a `where` makes LLVM's optimiser abort
                piece = self.builder.extract_element(part, I32(first))
            else:
                piece = self._lanes_of(part, range(first, first + count))
            self.builder.store(piece, memory.at(start).pointer, align=1)
            start += count

    def _lanes_of(self, part: ir.Value, lanes: Sequence[int]) -> ir.Value:
        order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(part, part, order)

    def _masked_load(self, address: ir.Value, count: int) -> ir.Value:
        mask = ir.Constant(ir.VectorType(I1, self.step), [int(i < count) for i in range(self.step)])
        args = [address, I32(1), mask, self.parts[0]]
        name = f"llvm.masked.load.v{self.step}{self.kind.intrinsic_name}.p0"
        return llvm.call(self.builder, name, self.parts[0].type, args)

    # Shapes

    def broadcast(self, tile: Tile) -> Vector:
        heads, width = self.tile
        if tile == self.tile:
            return self
        lanes = [h % heads * width + w % width for h in range(tile[0]) for w in range(tile[1])]
        return self._pick(lanes, tile)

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
        """These lanes, or zero for one that does not exist. Adding -0.0 compiles to nothing."""
        zeros = Vector.constant(self.builder, self.kind, -0.0 if self.is_float else 0, tile)
        step, parts = zeros.step, []

        def shuffle(a: ir.Value, b: ir.Value, order: list[int]) -> ir.Value:
            return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, step), order))

        for start, part in zip(range(0, len(lanes), step), zeros.parts):
            wanted = [lanes[min(start + k, len(lanes) - 1)] for k in range(step)]
            sources = [lane // self.step if lane < self.lanes else None for lane in wanted]
            for i in sorted({i for i in sources if i is not None}):
                moved = shuffle(self.parts[i], self.parts[i], [lane % self.step for lane in wanted])
                part = shuffle(part, moved, [k + step * (sources[k] == i) for k in range(step)])
            parts.append(part)
        return Vector(self.builder, parts, tile)

    def without_first(self, count: Vector) -> Vector:
        """Zeros in the first `count` lanes."""
        kind, starts = ir.VectorType(I32, self.step), range(0, self.lanes, self.step)
        lanes = [ir.Constant(kind, list(range(start, start + self.step))) for start in starts]
        return Vector(self.builder, lanes, self.tile).lt(count).where(self._full(0), self)

    # Types

    def to(self, kind: ir.Type, signed: bool = True) -> Vector:
        if kind == self.kind:
            return self
        if self.is_float:
            return self._cast("fpext" if kind == F64 else "fptrunc", kind)
        if not isinstance(kind, ir.IntType):
            return self._cast("sitofp" if signed else "uitofp", kind)
        widen = "sext" if signed else "zext"
        return self._cast("trunc" if kind.width < self.kind.width else widen, kind)

    def decode(self, dtype: torch.dtype, kind: ir.Type) -> Vector:
        """The numbers that these stored values of `dtype` stand for, as `kind`."""
        if dtype is torch.float16:
            bits = self.to(I32, signed=False)
            size = bits._int("and_", 0x7FFF)._int("shl", 13)
            scaled = size._cast("bitcast", F32).mul(2.0**112)._cast("bitcast", I32)
            size = size.lt(0x7C00 << 13).where(scaled, size._int("or_", 0x7F800000))
            sign = bits._int("lshr", 15)._int("shl", 31)
            return size._int("or_", sign)._cast("bitcast", F32).to(kind)
        if dtype is torch.bfloat16:
            return self.to(I32, signed=False)._int("shl", 16)._cast("bitcast", F32).to(kind)
        return self.to(kind, dtype.is_signed)

    def encode(self, dtype: torch.dtype) -> Vector:
        """These numbers rounded to `dtype`, as stored."""
        if dtype is torch.float16:
            size = self.to(F32).abs()
            bits = size._cast("bitcast", I32)
            odd = bits._int("lshr", 13)._int("and_", 1)
            normal = bits.add(odd).add(0xFFF - (112 << 23))._int("lshr", 13)
            tiny = size.add(0.5)._cast("bitcast", I32).sub(0x3F000000)  # the addition rounds it
            finite = size.lt(2.0**16).where(size.lt(2.0**-14).where(tiny, normal), 0x7C00)
            sign = self.to(F32)._cast("bitcast", I32)._int("lshr", 31)._int("shl", 15)
            return size.eq(size).where(finite, 0x7E00)._int("or_", sign).to(I16)
        if dtype is torch.bfloat16:  # the top half of a float32, rounded to even
            bits = self.to(F32)._cast("bitcast", I32)
            rounded = bits.add(bits._int("lshr", 16)._int("and_", 1)).add(0x7FFF)._int("lshr", 16)
            return self.eq(self).where(rounded, 0x7FC0).to(I16)
        if dtype is torch.bool:
            return self.eq(0).not_().to(element(dtype), signed=False)
        return self.to(element(dtype))

    def _cast(self, instruction: str, kind: ir.Type) -> Vector:
        cast, vector = getattr(self.builder, instruction), ir.VectorType(kind, self.step)
        return self._emit(lambda x: cast(x, vector))

    # Operators

    def add(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fadd if self.is_float else self.builder.add, other)

    def sub(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fsub if self.is_float else self.builder.sub, other)

    def mul(self, other: Vector | float) -> Vector:
        return self._emit(self.builder.fmul if self.is_float else self.builder.mul, other)

    def mul_add(self, factor: Vector | float, term: Vector | float) -> Vector:
        return self._call("fmuladd", factor, term)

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

    def where(self, yes: Vector, no: Vector | float) -> Vector:
        return self._emit(self.builder.select, yes, yes._full(no))

    def float16(self) -> Vector:
        return self.encode(torch.float16).decode(torch.float16, self.kind)

    def bfloat16(self) -> Vector:
        return self.encode(torch.bfloat16).decode(torch.bfloat16, self.kind)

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

    def expm1(self) -> Vector:
        return self.lt(40).where(self._small_expm1(), self.exp())

    def tanh(self) -> Vector:
        expm1 = self.add(self)._small_expm1()
        return expm1.div(expm1.add(2))

    def log(self) -> Vector:
        mantissa, terms, bits = (23, 9, I32) if self.kind == F32 else (52, 21, I64)
        tiny = self.lt(2.0**-100)  # scaled up, since subnormal numbers have no exponent to read
        x = tiny.where(self.mul(2.0**100), self)._cast("bitcast", bits)
        n = x.sub(self._full(0.5**0.5)._cast("bitcast", bits))._int("ashr", mantissa)
        # x = m · 2**n, with m near 1
        m = x.sub(n._int("shl", mantissa))._cast("bitcast", self.kind)
        s = m.sub(1).div(m.add(1))
        series = self._full(2 / terms)  # log m = 2 (s + s³/3 + s⁵/5 + ...)
        for k in range(terms - 2, 0, -2):
            series = series.mul_add(s.mul(s), 2 / k)
        n = n.to(self.kind)
        result = tiny.where(n.sub(100), n).mul_add(math.log(2), series.mul(s))
        result = self.lt(math.inf).where(result, self)
        return self.le(0).where(self.eq(0).where(self._full(-math.inf), math.nan), result)

    def log1p(self) -> Vector:
        near = self.add(1)  # what rounding it loses is put back to first order
        lost = self.sub(near.sub(1)).div(near)
        return near.log().add(lost.eq(lost).where(lost, 0))

    def sin(self) -> Vector:
        return self._wave("sin", 0)

    def cos(self) -> Vector:
        return self._wave("cos", 0.5)

    def erf(self) -> Vector:
        if self.kind == F64:
            return self._emit(lambda x: self._from_library("erf", x))
        size = self.abs()
        far = self._full(1).sub(size._clamp(4).sub(1)._polynomial(_ERFC).exp())
        near = self.mul(self.mul(self)._polynomial(_ERF))
        return size.lt(1).where(near, self.lt(0).where(far.neg(), far))

    def _wave(self, name: str, phase: float) -> Vector:
        """sin(x + phase · π) is ± sin r, where r is within π / 2 of 0."""
        if self.kind == F64:
            return self._emit(lambda x: self._from_library(name, x))
        x, magic = self.to(F64), 1.5 * 2**52
        shifted = x.mul_add(1 / math.pi, phase).add(magic)
        n = shifted.sub(magic).sub(phase)
        high = round(math.pi * 2**24) / 2**24  # π in two parts, and n times the first is exact
        low = math.pi - high + 1.2246467991473532e-16
        r = n.mul_add(-low, n.mul_add(-high, x)).to(F32)
        terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7)]
        square = r.mul(r)
        value = r.mul(square).mul_add(square._polynomial(terms), r)
        sign = shifted._cast("bitcast", I64).to(I32)._int("shl", 31)
        value = value._cast("bitcast", I32)._int("xor", sign)._cast("bitcast", F32)

        def unless_huge(quick: ir.Value, x: ir.Value, huge: ir.Value) -> ir.Value:
            builder, lanes = self.builder, ir.IntType(self.step)
            before = builder.block
            some = builder.icmp_unsigned("!=", builder.bitcast(huge, lanes), lanes(0))
            with builder.if_then(some, likely=False):
                slow, rare = builder.select(huge, self._from_library(name, x), quick), builder.block
            result = builder.phi(quick.type)
            result.add_incoming(quick, before)
            result.add_incoming(slow, rare)
            return result

        return value._emit(unless_huge, self, self._full(2.0**24).lt(self.abs()))

    def _from_library(self, name: str, x: ir.Value) -> ir.Value:
        """The C library's function, on each lane."""
        builder = self.builder
        for lane in map(I32, range(self.step)):
            value = builder.fpext(builder.extract_element(x, lane), F64)
            value = llvm.call(builder, f"minidgl_{name}", F64, [value])
            x = builder.insert_element(x, builder.fptrunc(value, self.kind), lane)
        return x

    def _polynomial(self, coefficients: Sequence[float]) -> Vector:
        value = self._full(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = value.mul_add(self, coefficient)
        return value

    def _small_expm1(self) -> Vector:
        """exp(x) - 1 up to x = 40, and exact near 0, where the subtraction is not."""
        rest, n = self._clamp(40)._split_exp()
        scale = self._power_of_two(n)
        return scale.mul(rest).add(scale.sub(1))

    def _split_exp(self) -> tuple[Vector, Vector]:
        """`rest` and an integer `n` with exp(x) = (1 + rest) · 2**n."""
        mantissa, terms, bits = (23, 7, I32) if self.kind == F32 else (52, 13, I64)
        # Adding this leaves the nearest integer in the low bits.
        magic = self._full(1.5 * 2**mantissa)
        shifted = self.mul_add(1 / math.log(2), magic)
        n = shifted.sub(magic)
        # log 2 in two parts, the first so short that n times it is exact
        r = n.mul_add(2.1219444005469057e-4, n.mul_add(-0.693359375, self))
        # The Taylor series, as its odd and its even terms: two short chains run side by side.
        square, halves = r.mul(r), []
        for top in terms, terms - 1:
            series = self._full(1 / math.factorial(top))
            for k in range(top - 2, 1, -2):
                series = series.mul_add(square, 1 / math.factorial(k))
            halves.append(series)
        rest = halves[0].mul_add(r, halves[1]).mul_add(square, r)
        return rest, shifted._cast("bitcast", bits).sub(magic._cast("bitcast", bits))

    def _power_of_two(self, n: Vector) -> Vector:
        mantissa, bias = (23, 127) if self.kind == F32 else (52, 1023)
        return n.add(bias)._int("shl", mantissa)._cast("bitcast", self.kind)

    def _clamp(self, limit: float) -> Vector:
        """Clamp to ±limit, keeping NaN."""
        above = self.lt(-limit).where(self._full(-limit), self)
        return self._full(limit).lt(above).where(self._full(limit), above)

    # Emitting

    def _full(self, x: Vector | float) -> Vector:
        return (
            x if isinstance(x, Vector) else Vector.constant(self.builder, self.kind, x, self.tile)
        )

    def _emit(self, instruction: Any, *others: Vector | float) -> Vector:
        vectors = [self, *map(self._full, others)]
        tile = (max(v.tile[0] for v in vectors), max(v.tile[1] for v in vectors))
        columns = zip(*(v.broadcast(tile).parts for v in vectors))
        return Vector(self.builder, [instruction(*column) for column in columns], tile)

    def _int(self, instruction: str, other: Vector | int) -> Vector:
        return self._emit(getattr(self.builder, instruction), other)

    def _compare(self, relation: str, other: Vector | float) -> Vector:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._emit(lambda a, b: compare(relation, a, b), other)

    def _call(self, name: str, *others: Vector | float) -> Vector:
        def call(*values: ir.Value) -> ir.Value:
            kind = values[0].type
            full = f"llvm.{name}.v{kind.count}{self.kind.intrinsic_name}"
            return llvm.call(self.builder, full, kind, values)

        return self._emit(call, *others)
