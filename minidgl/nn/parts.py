"""Small pieces that several layers are made of."""

import torch
from torch import Tensor, nn

from minidgl import ops

AGGREGATORS = ("sum", "mean", "max")
RELU_GAIN = nn.init.calculate_gain("relu")


def degree_power(degrees: Tensor, power: float, like: Tensor, widen: bool = False) -> Tensor:
    """`degrees`, at least 1, to a `power`, with the shape and dtype to scale the rows of `like`.

    With `widen` it is never of half precision, and so nor is a product with it.
    """
    # Half precision cannot count a hub's edges, so it only gets the result.
    exact = degrees.to(torch.promote_types(like.dtype, torch.float32)).clamp(min=1)
    column = exact.pow(power).view(-1, *(1,) * (like.dim() - 1))
    return column.to(like.dtype) if like.is_floating_point() and not widen else column


def is_sparse(x: Tensor) -> bool:
    """Whether `x` is in any sparse layout."""
    return x.layout is not torch.strided


def multiply(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight`, where `x` may be a sparse matrix."""
    return ops.sparse_matmul(x, weight) if is_sparse(x) else ops.linear(x, weight.T)


def shortcut(in_feats: int, out_feats: int, bias: bool = False) -> nn.Module:
    """A residual connection: linear where the sizes differ, and otherwise the identity."""
    return nn.Identity() if in_feats == out_feats else nn.Linear(in_feats, out_feats, bias=bias)


def add_scalar(layer: nn.Module, name: str, value: float, learn: bool) -> None:
    """Put one number in `layer`'s `state_dict`, as a parameter or as a constant."""
    number = torch.tensor([float(value)])
    if learn:
        layer.register_parameter(name, nn.Parameter(number))
    else:
        layer.register_buffer(name, number)
