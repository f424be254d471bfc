"""The dense product of a layer, which on large graphs takes longer than its messages."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.runtime import private
from minidgl.runtime.memory import has_memory


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, by whichever of torch's libraries is quicker at it.

    Torch sends products to MKL, which leaves AVX-512 unused on AMD's processors, and
    convolutions to oneDNN, which does not. A 1 × 1 convolution is the same product.
    """
    if private.tracing() or not _mkl_is_slow() or not _suits_onednn(input, weight, bias):
        return F.linear(input, weight, bias)
    image = input[None, None].permute(
        0, 3, 1, 2
    )  # one row of pixels, with the features as channels
    out = F.conv2d(image, weight[:, :, None, None], bias)
    return out.permute(0, 2, 3, 1).reshape(len(input), -1)


def _suits_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not all(has_memory(t) and t.is_cpu and t.dtype is torch.float32 for t in tensors):
        return False
    if not (x.dim() == weight.dim() == 2 and x.shape[1] == weight.shape[1]):
        return False
    # oneDNN generates code for each new shape, which only a large product repays.
    large = x.shape[0] * weight.numel() >= (2**24 if x.shape[1] >= 512 else 2**27)
    return (
        large
        and (bias is None or bias.shape == weight.shape[:1])
        and x.is_contiguous()
        and torch.get_num_threads() > 1  # with one, torch does not use oneDNN for this
        and not torch.is_autocast_enabled("cpu")
    )


@cache
def _mkl_is_slow() -> bool:
    cpu: dict = getattr(torch.cpu, "get_capabilities", dict)()  # older torch cannot name the maker
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_both and bool(cpu.get("avx512_f")) and "AMD" in cpu.get("cpu_name", "")
