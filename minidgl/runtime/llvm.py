"""Turn LLVM instructions into machine code, once per machine, with llvmlite, numba's back end.

The kernels are written in instructions anyway. Going round numba's own front end saves a
second at the start, and most of the time of each compilation.
"""

import os
import platform
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from minidgl.runtime import disk_cache

I8, I32, I64 = (ir.IntType(bits) for bits in (8, 32, 64))
POINTER = ir.PointerType()  # opaque: each load and each offset names its own type


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
    """Call an intrinsic of LLVM's, or a function of the C library."""
    function = builder.module.globals.get(name)
    if function is None:
        types = [POINTER if isinstance(x.type, ir.PointerType) else x.type for x in args]
        function = ir.Function(builder.module, ir.FunctionType(result, types), name)
    return builder.call(function, args)


def prefetch(builder: ir.IRBuilder, pointer: ir.Value, offset: int = 0, write: int = 0) -> None:
    """Start to load the cache line that is `offset` bytes after `pointer`."""
    address = builder.gep(pointer, [I64(offset)], source_etype=I8)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, I32(write), I32(3), I32(1)])


def address_of(write: Callable[[ir.Module, str], None], sources: list[Path], key: str) -> int:
    """Compile the function that `write(module, name)` adds. Call it through `compiling.attempt`.

    The files `sources` and the text `key` must hold all that decides its code.
    """
    machine, engine, about = _compiler()
    file = disk_cache.name_of(sources, key, about)
    name = f"minidgl_{file or len(_alive)}"
    if not (address := engine.get_function_address(name)):
        if (code := disk_cache.load(file)) is None:
            disk_cache.save(file, code := _compile(machine, name, write))
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        _alive.append(code)
        engine.finalize_object()
        address = engine.get_function_address(name)
    return address


_alive: list[bytes] = []  # LLVM keeps looking into them


def features() -> str:
    """The instruction sets to use: this processor's, unless numba's settings name others."""
    if "NUMBA_CPU_NAME" in os.environ or "NUMBA_CPU_FEATURES" in os.environ:
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        return ""


@cache
def _compiler() -> tuple[Any, Any, str]:
    """What makes object code, what links it into this process, and a description of both."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    target = binding.Target.from_triple(binding.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    machines = [
        target.create_target_machine(cpu, features(), 2, reloc, "jitdefault", jit=True)
        for _ in range(2)  # the engine takes one for its own
    ]
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machines[1])
    about = llvmlite.__version__, platform.system(), machines[0].triple, cpu, features()
    return machines[0], engine, repr(about)


def _compile(machine: Any, name: str, write: Callable[[ir.Module, str], None]) -> bytes:
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    write(source, name)
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(source), context) as module,
    ):
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)
