"""Turn LLVM instructions into machine code, once per machine, with llvmlite, numba's back end.

The kernels are written in instructions anyway. Going round numba's own front end saves a
second at the start, and most of the time of each compilation.
"""

import hashlib
import os
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir
from platformdirs import user_cache_path

from minidgl.runtime.imports import lock

I8, I32, I64 = (ir.IntType(bits) for bits in (8, 32, 64))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
    """Call an intrinsic of LLVM's, or a function of the C library."""
    function = builder.module.globals.get(name)
    if function is None:
        kind = ir.FunctionType(result, [x.type for x in args])
        function = ir.Function(builder.module, kind, name)
    return builder.call(function, args)


def prefetch(builder: ir.IRBuilder, pointer: ir.Value, offset: int = 0, write: int = 0) -> None:
    """Start to load the cache line that is `offset` bytes after `pointer`."""
    address = builder.gep(builder.bitcast(pointer, I8.as_pointer()), [I64(offset)])
    call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, I32(write), I32(3), I32(1)])


def address_of(key: bytes, write: Callable[[ir.Module, str], None]) -> int:
    """The function that `write(module, name)` adds. `key` holds all that decides its code."""
    with lock:
        machine, engine, about = _compiler()
        name = f"minidgl_{hashlib.sha256(about + key).hexdigest()[:24]}"
        if not (address := engine.get_function_address(name)):
            code = _saved(name) or _save(name, _compile(machine, name, write))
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
def _compiler() -> tuple[Any, Any, bytes]:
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
    return machines[0], engine, repr(about).encode()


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


def _file(name: str) -> Path:
    folder = os.environ.get("NUMBA_CACHE_DIR")
    return (Path(folder, "minidgl") if folder else user_cache_path("minidgl") / "kernels") / name


def _saved(name: str) -> bytes | None:
    """The code in the cache, if it is there and whole. So a write need not be atomic."""
    with suppress(OSError):
        data = _file(name).read_bytes()
        if data[:32] == _seal(name, data[32:]):
            return data[32:]
    return None


def _save(name: str, code: bytes) -> bytes:
    with suppress(OSError):
        _file(name).parent.mkdir(parents=True, exist_ok=True)
        _file(name).write_bytes(_seal(name, code) + code)
    return code


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
