"""Compile, for GPUs that need not be here, every kernel that a range of calls would launch."""

import re
from types import SimpleNamespace

import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget

import minidgl
from minidgl import kernels, ops
from minidgl.core.autograd import run
from minidgl.core.formula import OPERATORS, Plan
from minidgl.kernels import gpu, probe

compiled, checking = set(), []


class Compiler:
    """Stands in for a kernel: Triton's own launch, short of running. Results are left as zeros."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.launch

    def launch(self, out, count, operands, *args, **options):
        for capability in 80, 90:
            driver = SimpleNamespace(
                get_current_device=lambda index=capability: index,
                get_current_stream=lambda device: 0,
                get_current_target=lambda index=capability: GPUTarget("cuda", index, 32),
            )
            triton.runtime.driver.set_active(driver)
            binary = self.kernel.run(out, count, operands, *args, grid=(1,), warmup=True, **options)
            assert binary.asm["cubin"] and "atom." not in binary.asm["ptx"]
            if all(x.dtype is not torch.float64 for x in (out, *operands)):
                assert not re.search(r"[x< ]f64", binary.asm["ttir"])
            found = self.kernel.__name__, capability, binary.hash
            assert checking or found in compiled, "the check did not run this kernel"
            compiled.add(found)
        out.zero_()
        if self.kernel.__name__ == "reduce_runs" and isinstance(args[1], Tensor):
            args[1].zero_()


def check(*args, check=gpu._check):
    checking.append(True)
    check(*args)
    checking.clear()


def features(rows, *shape, dtype=torch.float32):
    return torch.ones(rows, *shape, dtype=dtype, requires_grad=dtype.is_floating_point)


def main():
    gpu.triton_loops.map_edges = Compiler(gpu.triton_loops.map_edges)
    gpu.triton_loops.reduce_runs = Compiler(gpu.triton_loops.reduce_runs)
    gpu._check, probe.agree, kernels._compiled = check, lambda *_: True, lambda _: gpu
    minidgl.config.backend = "triton"

    g = minidgl.graph((torch.arange(300) % 9, torch.zeros(300).long()))  # a hub, so two rounds
    star = minidgl.graph((torch.zeros(20_000).long(),) * 2)  # three rounds
    x, heads, scores = features(9, 64), features(9, 4, 16), features(9, 4, 1)
    for out in [
        ops.copy_u_sum(g, x),
        ops.copy_u_sum(g, features(9, 69)[:, 1:65]),
        ops.copy_u_mean(star, features(1, 4, dtype=torch.float16)),
        ops.copy_u_mean(g, features(9, 4, dtype=torch.int32)),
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

    formula = ("add", 0, ("const", -torch.inf))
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
