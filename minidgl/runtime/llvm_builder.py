"""Write a compiled loop in Python, and run it on torch's threads.

A loop is a Python function that is run once, to write instructions: `for i in k.range(a, b)`
writes a loop and `with k.when(a < b)` a test. Its argument at run time is a job, a list of
64-bit words. The first is how many rows there are to share among threads. If the second is not 0,
it points to the offset of each row, and threads get equally many offsets and not rows.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from minidgl.runtime import compiling, llvm, threads
from minidgl.runtime.llvm import I32, I64, POINTER

GRAIN = 100_000  # numbers that make a thread worth waking
ROUND = 2**26  # numbers that a thread handles between two chances for Ctrl-C
# Words before the job's own, for sharing out its chunks: the next one, the end of this round,
# how many there are, and the address of the loop.
_CLAIMED, _STOP, _CHUNKS, _LOOP = range(-4, 0)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64])
Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def _operator(instruction: str, *first: str) -> Callable[[Int, Any], Any]:
    def method(self: Int, other: Any) -> Any:
        value = getattr(self.builder, instruction)(*first, self.value, _raw(other))
        return value if first else Int(self.builder, value)

    return method


class Int:
    """A 64-bit integer that is known at run time."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__, __sub__, __mul__, __floordiv__ = map(_operator, ("add", "sub", "mul", "sdiv"))
    __lt__, __gt__, __eq__, __ne__ = (_operator("icmp_signed", x) for x in ("<", ">", "==", "!="))


def _raw(x: Any) -> ir.Value:
    return x.value if isinstance(x, Int) else I64(x) if isinstance(x, int) else x


class Array:
    """Memory to index. Integers come and go as `Int`s."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, kind: ir.Type) -> None:
        self.builder, self.pointer, self.kind = builder, pointer, kind

    def at(self, index: Int | int) -> Array:
        """The same memory, from `index` on."""
        pointer = self.builder.gep(self.pointer, [_raw(index)], source_etype=self.kind)
        return Array(self.builder, pointer, self.kind)

    def __getitem__(self, index: Int | int) -> Any:
        value = self.builder.load(self.at(index).pointer, typ=self.kind)
        is_int = isinstance(self.kind, ir.IntType)
        return Int(self.builder, self.builder.sext(value, I64)) if is_int else value

    def __setitem__(self, index: Int | int, x: Any) -> None:
        value = self.builder.trunc(_raw(x), self.kind) if isinstance(self.kind, ir.IntType) else x
        self.builder.store(value, self.at(index).pointer)


class Code:
    """Writes the instructions of one function."""

    def __init__(self, function: ir.Function) -> None:
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.job, self._words = function.args[0], dict[int, Int]()

    def word(self, index: int) -> Int:
        """A word of the job."""
        if index not in self._words:
            value = Array(self.entry, self.job, I64)[index - _CLAIMED].value
            self._words[index] = Int(self.builder, value)
        return self._words[index]

    def array(self, index: int, kind: ir.Type = I32) -> Array:
        """The memory that a word of the job points to."""
        return Array(self.builder, self.builder.inttoptr(self.word(index).value, POINTER), kind)

    def cell(self, kind: ir.Type = I64) -> Array:
        """A variable, which is `cell[0]`. LLVM keeps it in a register."""
        return Array(self.builder, self.entry.alloca(kind), kind)

    def range(self, start: Int | int, stop: Int | int, step: int = 1) -> Iterator[Int]:
        """Python's `range`."""
        counter, builder = self.cell(), self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        counter[0] = start
        builder.branch(test)
        builder.position_at_end(test)
        i = counter[0]
        builder.cbranch(i < stop if step > 0 else i > stop, body, after)
        builder.position_at_end(body)
        yield i
        counter[0] = i + step
        builder.branch(test)
        builder.position_at_end(after)

    def when(self, condition: ir.Value, likely: bool | None = None) -> AbstractContextManager:
        """Python's `if`."""
        return self.builder.if_then(condition, likely)

    def either(self, condition: ir.Value, a: Int | int, b: Int | int) -> Int:
        """`a if condition else b`."""
        return Int(self.builder, self.builder.select(condition, _raw(a), _raw(b)))

    def prefetch(self, memory: Array, offset: int = 0, write: bool = False) -> None:
        """Start to load the cache line that is `offset` bytes into `memory`."""
        llvm.prefetch(self.builder, memory.pointer, offset, int(write))

    def least(self, a: Int, b: Int | int) -> Int:
        """`min(a, b)`."""
        return self.either(a < b, a, b)


@cache
def build(loop: Callable[..., None], code: type[Code] = Code, *fixed: Any) -> Any:
    """`loop(code(function, *fixed), first, last)` as a `Loop`; None if LLVM cannot build it."""

    def write(module: ir.Module, name: str) -> None:
        function = ir.Function(module, _SIGNATURE, name)
        function.attributes.add("nounwind")
        k = code(function, *fixed)
        loop(k, *[Int(k.builder, bound) for bound in function.args[1:]])
        k.builder.ret_void()
        k.entry.branch(function.blocks[1])

    folders = Path(__file__).parent, Path(loop.__globals__["__file__"]).parent
    sources = [path for folder in folders for path in _sources(folder)]
    address = compiling.attempt(llvm.address_of, write, sources, repr((loop.__name__, fixed)))
    if not address:
        return None
    made: Any = Loop(address)
    made.address, made.task = address, threads.Task(address)
    return made


@cache
def _sources(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.py"))


def launch(loop: Any, words: list[int], work: int, alive: Any) -> None:
    """Run `loop` on all the rows of a job. `work` counts the numbers that it will handle.

    `alive` holds every tensor that the words point into, the results too. A local variable would
    not do: `torch.compile` drops those that are not read again, and so does Ctrl-C.
    """
    rows, count = words[0], 1 if work < 2 * GRAIN else threads.count()
    job = array("q", [0, 0, 0, loop.address, *words])
    address = job.buffer_info()[0]
    if rows < 2 or (count == 1 and work < ROUND) or not (worker := build(_worker)):
        loop(address, 0, rows)
    else:
        rounds = 1 + work // (count * ROUND)
        chunks = min(16 * count * rounds, work // GRAIN, rows)
        step = max(count, -(-chunks // rounds))
        for first in range(0, chunks, step):
            job[:3] = array("q", [first, min(first + step, chunks), chunks])
            threads.team(worker.task, address, count, (job, alive))
    del job, alive


def _worker(k: Code, *unused: Int) -> None:
    """What each thread runs: the job's loop, on chunks that no other thread has claimed."""
    rows, offsets, chunks, builder = k.word(0), k.array(1), k.word(_CHUNKS), k.builder

    def boundary(chunk: Int) -> Int:
        low, high = k.cell(), k.cell()
        low[0] = rows * chunk // chunks
        with k.when(k.word(1) != 0):  # bisect, counting a row as one more offset
            goal = (offsets[rows] - offsets[0] + rows) * chunk // chunks + offsets[0]
            low[0], high[0] = 0, rows
            for _ in k.range(0, 32):
                middle = (low[0] + high[0]) // 2
                before = offsets[middle] + middle < goal
                low[0] = k.either(before, middle + 1, low[0])
                high[0] = k.either(before, high[0], middle)
        return low[0]

    for _ in k.range(0, chunks):
        chunk = Int(builder, builder.atomic_rmw("add", k.job, I64(1), "monotonic"))
        with k.when(chunk > k.word(_STOP) - 1):
            builder.ret_void()
        bounds = [boundary(chunk).value, boundary(chunk + 1).value]
        # llvmlite looks for the signature on the callee, and an opaque pointer has none.
        name = k.array(_LOOP).pointer.get_reference
        callee = SimpleNamespace(function_type=_SIGNATURE, get_reference=name)
        builder.call(callee, [k.job, *bounds])
