"""The base classes of the layers, and the small steps that several of them share."""

from collections.abc import Callable
from numbers import Number
from typing import TypeAlias

import torch
from torch import Tensor, nn

from minidgl.core import layers

Features: TypeAlias = Tensor | tuple[Tensor, Tensor]  # of all nodes, or of (sources, destinations)
Size: TypeAlias = int | tuple[int, int]
RowFn: TypeAlias = Callable[[Tensor], Tensor]

Linear = nn.Linear  # the name in models that 0.1.0 pickled
AGGREGATORS = ("sum", "mean", "max")
RELU_GAIN = nn.init.calculate_gain("relu")


class Layer(nn.Module):
    """A module whose repr shows its options: every attribute that is a plain value or function."""

    def extra_repr(self) -> str:
        options = {
            name.lstrip("_").replace("aggre_", "aggregator_"): getattr(value, "__name__", value)
            for name, value in vars(self).items()
            if name not in _MODULE_ATTRIBUTES
            and (isinstance(value, Number | str | tuple | list) or callable(value))
        }
        if "in_src_feats" in options:
            src, dst = options.pop("in_src_feats"), options.pop("in_dst_feats")
            options = {"in_feats": src if src == dst else (src, dst), **options}
        if hasattr(self, "bias"):
            options.setdefault("bias", self.bias is not None)
        if "allow_zero_in_degree" in options:  # set first, by the base class, but read last
            options["allow_zero_in_degree"] = options.pop("allow_zero_in_degree")
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


_MODULE_ATTRIBUTES = {*vars(nn.Module()), *dir(nn.Module)}


class NeedsInEdges(Layer, layers.NeedsInEdges):
    """A layer whose output means nothing for a node that gets no message."""


def apply_to_each(function: RowFn, feat: Features) -> Features:
    """`function` of one tensor of features, or of both of a pair."""
    return (function(feat[0]), function(feat[1])) if isinstance(feat, tuple) else function(feat)


def degree_power(degrees: Tensor, power: float, like: Tensor) -> Tensor:
    """`degrees`, at least 1, to a `power`, with the shape and dtype to scale the rows of `like`."""
    # Half precision cannot count a hub's edges, so it only gets the result.
    exact = degrees.to(torch.promote_types(like.dtype, torch.float32)).clamp(min=1)
    column = exact.pow(power).view(-1, *(1,) * (like.dim() - 1))
    return column.to(like.dtype) if like.is_floating_point() else column


def summable(x: Tensor) -> Tensor:
    """`x` in a dtype that can hold its sum over a hub, before that is divided by the degree."""
    return x.float() if x.dtype is torch.float16 else x


def shortcut(in_feats: int, out_feats: int, bias: bool = False) -> nn.Module:
    """A residual connection: linear where the sizes differ, and otherwise the identity."""
    return nn.Identity() if in_feats == out_feats else nn.Linear(in_feats, out_feats, bias=bias)


def glorot(*parts: nn.Module | Tensor | None, bias: Tensor | None = None) -> None:
    """Glorot weights, scaled for ReLU, in each tensor and linear layer; zeros in their biases."""
    for part in parts:
        if isinstance(part, nn.Linear):
            glorot(part.weight, bias=part.bias)
        elif isinstance(part, Tensor):
            nn.init.xavier_normal_(part, RELU_GAIN)
    if bias is not None:
        nn.init.zeros_(bias)


def add_scalar(layer: nn.Module, name: str, value: float, learn: bool) -> None:
    """Put one number in `layer`'s `state_dict`, as a parameter or as a constant."""
    number = torch.tensor([float(value)])
    setattr(layer, name, nn.Parameter(number) if learn else nn.Buffer(number))
    vars(layer).update({f"_init_{name}": value, f"_learn_{name}": learn})
