"""A block's destinations are its first sources. Slicing them out has a costly backward pass."""

from typing import Any

import torch
from torch import Tensor

from minidgl.graph import Graph
from minidgl.runtime import private
from minidgl.utils import expand_as_pair


def source_and_destination(feat: Any, graph: Graph) -> tuple[Tensor, Tensor]:
    """`expand_as_pair`, for a layer that sends the sources through a kernel or a product.

    Their gradient is then new, so the destinations' can be added to it in place, where a slice
    would fill a second one with zeros.
    """
    traced = private.tracing() or private.transforming()
    if traced or isinstance(feat, tuple):
        return expand_as_pair(feat, graph)
    if not (graph.is_block and feat.requires_grad):
        return expand_as_pair(feat, graph)
    return _Split.apply(feat, graph.num_dst_nodes())


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x[:count]

    @staticmethod
    def backward(ctx: Any, of_all: Tensor, of_first: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():  # a second derivative may need it as it is
            of_all = of_all.clone()
        of_all[: len(of_first)] += of_first
        return of_all, None
