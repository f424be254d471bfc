"""The dense product of a layer or a message, which often takes longer than the message passing."""

from collections.abc import Callable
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

# Torch sends products to MKL. On Intel's processors that is as quick as our kernel. On AMD's it
# takes a slower path, which never uses AVX-512. Older torch cannot name the maker.
LEAST = inf  # multiplications for which the kernel repays a call from Python
_cpu: dict = getattr(torch.cpu, "get_capabilities", dict)()
if "AMD" in _cpu.get("cpu_name", "") and torch.backends.mkl.is_available():
    LEAST = {"AVX512": 2**23, "AVX2": 2**26}.get(torch.backends.cpu.get_cpu_capability(), inf)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on a compiled kernel where that is quicker than torch's.

    That is for many rows and a small weight, in float32, on AMD's processors.
    """
    tensors = (input, weight) if bias is None else (input, weight, bias)
    if inf == LEAST or private.exporting() or not _suits(*tensors):
        return F.linear(input, weight, bias)
    if torch.compiler.is_dynamo_compiling():  # where a test of the size would compile again
        return torch.ops.minidgl.linear(input, weight, bias)
    # A checkpoint, which sets hooks, may make the call again as torch's, and mix up what was saved.
    watched = private.tracing() or private.in_dispatch_mode() or private.top_hooks(True)
    watched = watched or torch.overrides.has_torch_function(tensors)
    if watched or _cost(input, weight) < LEAST or not all(map(_is_readable, tensors)):
        return F.linear(input, weight, bias)
    return _apply(input, weight, bias)


def _suits(*tensors: Any) -> bool:
    for x in tensors:
        if not (type(x) in (Tensor, torch.nn.Parameter) and x.dtype is torch.float32 and x.is_cpu):
            return False
    x, weight, *bias = tensors
    return (
        x.dim() == weight.dim() == 2
        and x.layout is weight.layout is torch.strided
        and x.shape[1] == weight.shape[1]
        and 0 < weight.numel() <= THIN
        and (not bias or bias[0].shape == weight.shape[:1])
        and not private.transforming()
        and not torch.is_autocast_enabled("cpu")
    )


def _cost(x: Tensor, weight: Tensor) -> int:
    """In multiplications. Reading or writing a number costs about 16."""
    width, depth = weight.shape
    return x.shape[0] * (depth * width + 16 * (depth + width))


def _is_readable(x: Tensor) -> bool:
    return has_memory(x) and x.is_cpu and x.dtype is torch.float32 and not x.is_neg()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with no derivative."""
    cost, tensors = _cost(x, weight), (x, weight) if bias is None else (x, weight, bias)
    fits = cost >= LEAST and all(map(_is_readable, tensors))
    compiled = fits and pays(("product", weight.shape[0]), cost // 256)
    kernels: Any = compiled and optional("minidgl.kernels.cpu.products")
    return kernels.product(x, weight.T, bias) if kernels else F.linear(x, weight, bias)


def _remember(ctx: Any, inputs: Any, output: Any = None) -> None:
    (x, weight, _), wanted = inputs, ctx.needs_input_grad
    ctx.save_for_backward(x if wanted[1] else None, weight if wanted[0] else None)


def _gradients(ctx: Any, grad: Tensor, product: Callable | None = None) -> tuple[Any, ...]:
    (x, weight), by_weight = ctx.saved_tensors, None
    product = product or torch.ops.minidgl.linear
    if x is not None:  # the kernel's lanes run along a row of its result, so that is the longer
        wide = x.shape[1] >= 16 or x.shape[1] >= grad.shape[1]
        by_weight = product(grad.T, x.T, None) if wide else product(x.T, grad.T, None).T
        by_weight = by_weight.contiguous()
    by_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
    return None if weight is None else product(grad, weight.T, None), by_weight, by_bias


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _product(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        recorded = torch.is_grad_enabled() or private.tracing() or private.transforming()
        recorded = recorded or private.in_dispatch_mode()
        return _gradients(ctx, grad, F.linear if recorded else _product)


_apply = super(torch.autograd.Function, _Linear).apply  # less what only `torch.func` needs

torch.library.define("minidgl::linear", "(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl("minidgl::linear", "default", torch.no_grad()(_product))
torch.library.register_fake("minidgl::linear", lambda x, w, _: x.new_empty(x.shape[0], w.shape[0]))
torch.library.register_autograd("minidgl::linear", _gradients, setup_context=_remember)
