"""Compile, for GPUs that need not be here, every kernel that a range of calls would launch."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import minidgl
from minidgl import ops
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from minidgl.kernels import gpu

compiled = set()


class Compiler:
    """Stands in for a kernel. The results that it should fill are left as zeros."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.launch

    def launch(self, enable_fp_fusion, **arguments):
        constants = {k: v for k, v in arguments.items() if k.isupper() or v is None}
        types = {
            name: "constexpr" if name in constants else type_of(arguments[name])
            for name in self.kernel.arg_names
        }
        for capability in 80, 90:
            source, target = (
                ASTSource(self.kernel, types, constants),
                GPUTarget("cuda", capability, 32),
            )
            binary = triton.compile(source, target, {"enable_fp_fusion": enable_fp_fusion})
            assert binary.asm["cubin"] and "atom." not in binary.asm["ptx"]
            compiled.add((self.kernel.__name__, capability, binary.hash))
        for out in arguments["out"], arguments.get("winners"):
            if out is not None:
                out.zero_()


def type_of(x):
    return tuple(map(type_of, x)) if isinstance(x, tuple) else mangle_type(x)


def features(rows, *shape, dtype=torch.float32):
    return torch.ones(rows, *shape, dtype=dtype, requires_grad=dtype.is_floating_point)


def main():
    gpu.triton_loops.map_edges = Compiler(gpu.triton_loops.map_edges)
    gpu.triton_loops.reduce_runs = Compiler(gpu.triton_loops.reduce_runs)
    minidgl.config.backend, gpu.INTERPRETED = "triton", True  # so that CPU tensors reach it

    g = minidgl.graph((torch.arange(300) % 9, torch.zeros(300).long()))  # a hub, so two rounds
    x, heads, scores = features(9, 64), features(9, 4, 16), features(9, 4, 1)
    for out in [
        ops.copy_u_sum(g, x),
        ops.copy_u_mean(g, features(9, 33, dtype=torch.bfloat16)),
        ops.copy_u_max(g, features(9, 300, dtype=torch.float16)),
        ops.u_add_e_min(g, features(9, dtype=torch.int64), features(300, dtype=torch.bool)),
        ops.u_mul_e_sum(g, x, features(300)),
        ops.u_mul_e_sum(g, heads, features(300, 4, 1)),
        ops.u_div_e_sum(g, features(9, 8, dtype=torch.float64), features(300, 8)),
        ops.u_dot_v(g, features(9, 200), features(9, 200)),
        ops.u_sub_v(g, x, x),
        ops.edge_softmax(g, features(300, 4, 1)),
        ops.attention(g, scores, scores, heads, dropout=0.5),
    ]:
        if out.requires_grad:
            out.sum().backward()

    formula = 0
    for name, operator in OPERATORS.items():
        step = (name, *[formula, 0][: operator.derivative.__code__.co_argcount - 1])
        formula = ("where", step, 0, ("const", 1)) if name in ("lt", "le", "eq") else step
        formula = formula[1] if name == "where" else formula
    for dtype in torch.float32, torch.float64:
        run(Plan(formula, "u", "e", "sum", (64,), (64,), dtype), g.topology, [x.detach().to(dtype)])

    for name in "map_edges", "reduce_runs":
        for capability in 80, 90:
            print(name, capability, sum(found[:2] == (name, capability) for found in compiled))


if __name__ == "__main__":
    main()
