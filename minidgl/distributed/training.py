"""Losses, batch norm and dropout over all ranks' rows, so that a step is one process's step.

A backward pass differentiates the sum over the ranks of what each passes in. A loss that all share
thus counts once for each rank, and DDP's average over the ranks undoes just that.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.distributed.exchange import agree, stacked, start
from minidgl.runtime import private

_in_grad: list[Tensor] = []


def sum(x: Tensor) -> Tensor:
    """The sum of all ranks' numbers `x`, of any shape, in at least 32 bits. All ranks get it."""
    exact = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else None
    return shared(stacked(x.sum(dtype=exact), "distributed.sum").sum())


def mean(x: Tensor) -> Tensor:
    """The mean of all ranks' numbers `x`, of which some may have none: the loss for DDP."""
    return sum(x) / sum(torch.tensor(x.numel()))


def grad(total: Tensor, inputs: Tensor | Sequence[Tensor], **options: Any) -> tuple[Tensor, ...]:
    """`torch.autograd.grad` of a `total` that all ranks share, such as a readout, by their rows.

    It sums a `total` of several numbers. `options`, such as `create_graph`, go to torch.
    """
    _in_grad.append(total)
    try:
        return torch.autograd.grad(total.sum() / start()[1], inputs, **options)
    finally:
        _in_grad.pop()


def shared(x: Tensor) -> Tensor:
    """`x`, which all ranks have alike, guarded against being counted once for each of them."""
    if x.requires_grad and start()[1] > 1:
        x.register_hook(_check_counted_once)
    return x


def _check_counted_once(incoming: Tensor | None) -> None:
    if private.in_autograd_grad() and not _in_grad:
        found = agree("a gradient", incoming is not None and incoming.any() and [incoming.tolist()])
        if all(numbers and numbers == found[0] for numbers in found):
            raise DGLError(
                "torch.autograd.grad would count a readout or a total that all ranks share once "
                "for each rank. Use minidgl.distributed.grad(total, inputs)."
            )


class BatchNorm(nn.BatchNorm1d):
    """`BatchNorm1d` with the statistics of all ranks' rows."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return super().forward(input)
        x = input.to(torch.promote_types(input.dtype, torch.float32)).movedim(1, -1)
        count = sum(torch.tensor(x.shape[:-1].numel()))
        x = x - (centre := stacked(x.flatten(0, -2).sum(0), "BatchNorm").sum(0) / count)
        squares = stacked(x.square().flatten(0, -2).sum(0), "BatchNorm").sum(0)
        if self.training and self.num_batches_tracked is not None:
            steps = int(self.num_batches_tracked.add_(1))
            share = 1 / steps if self.momentum is None else self.momentum
            for old, new in zip(self.buffers(), (centre, squares / (count - 1).clamp(min=1))):
                old.lerp_(new.detach().to(old.dtype), share)
        x = x * (squares / count + self.eps).rsqrt()
        x = x if self.weight is None else x * self.weight
        return (x if self.bias is None else x + self.bias).movedim(-1, 1).to(input.dtype)


def sync_batch_norm(model: nn.Module) -> nn.Module:
    """Make each `BatchNorm1d` in `model` use all ranks' rows, in place. Its state is unchanged."""
    for module in model.modules():
        if type(module) is nn.BatchNorm1d:
            module.__class__ = BatchNorm
    return model


def parallel(model: nn.Module, **options: Any) -> nn.parallel.DistributedDataParallel:
    """`model` under torch's DDP, which gets the `options`, after `sync_batch_norm`.

    It also gives each rank a random stream of its own, drawn from rank 0's, for dropout.
    """
    torch.manual_seed(agree("distributed.parallel", int(torch.randint(2**31, ())))[0] + start()[0])
    return nn.parallel.DistributedDataParallel(sync_batch_norm(model), **options)
