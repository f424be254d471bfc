"""The dense product of a layer or a message, which often takes longer than the message passing."""

from functools import cache
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.runtime import private
from minidgl.runtime.compiling import pays
from minidgl.runtime.imports import optional
from minidgl.runtime.memory import has_memory

THIN = 2**18  # numbers in a weight that stays in the cache


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on a compiled kernel where that is quicker than torch's.

    That is for many rows and a small weight, in float32, on AMD's processors.
    """
    if private.tracing() or not _suits(input, weight, bias):
        return F.linear(input, weight, bias)
    return _apply(input, weight, bias)


def _suits(x: Any, weight: Any, bias: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and isinstance(weight, Tensor)
        and x.dim() == weight.dim() == 2
        and 0 < weight.numel() <= THIN
        and _cost(x.shape[0], *weight.shape) >= _least()
        and not private.transforming()
        and not private.in_dispatch_mode()
        and not private.saved_tensor_hooks(True)  # a checkpoint may make the call again, as torch's
        and not torch.is_autocast_enabled("cpu")
        and all(map(_is_plain, (x, weight) if bias is None else (x, weight, bias)))
        and x.shape[1] == weight.shape[1]
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _cost(rows: int, depth: int, width: int) -> int:
    """In multiplications. Reading or writing a number costs about 16."""
    return rows * (depth * width + 16 * (depth + width))


def _is_plain(x: Tensor) -> bool:
    return has_memory(x) and x.is_cpu and x.dtype is torch.float32 and not x.is_neg()


@cache
def _least() -> float:
    """The fewest multiplications for which the kernel repays a call from Python.

    Torch sends products to MKL. On Intel's processors that is as quick as the kernel. On AMD's it
    takes a slower path, which never uses AVX-512.
    """
    cpu: dict = getattr(torch.cpu, "get_capabilities", dict)()  # older torch cannot name the maker
    if "AMD" not in cpu.get("cpu_name", "") or not torch.backends.mkl.is_available():
        return inf
    return {"AVX512": 2**23, "AVX2": 2**26}.get(torch.backends.cpu.get_cpu_capability(), inf)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    compiled = pays(("product", b.shape[1]), _cost(a.shape[0], *b.shape) // 256)
    kernels: Any = compiled and optional("minidgl.kernels.cpu.products")
    return kernels.product(a, b, bias) if kernels else F.linear(a, b.T, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        wanted = ctx.needs_input_grad
        ctx.save_for_backward(x if wanted[1] else None, weight if wanted[0] else None)
        return _product(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = saved = ctx.saved_tensors
        eager = not (torch.is_grad_enabled() or private.tracing())
        plain = eager and all(t is None or _is_plain(t) for t in (grad, *saved))
        product = _product if plain else torch.mm
        by_weight = None
        if x is not None:  # the lanes run along a row of the second factor, so it is the wider
            wide = x.shape[1] >= 16 or x.shape[1] >= grad.shape[1]
            by_weight = product(grad.T, x) if wide else product(x.T, grad).T
        by_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return None if weight is None else product(grad, weight), by_weight, by_bias


_apply = super(torch.autograd.Function, _Linear).apply  # less what only `torch.func` needs
