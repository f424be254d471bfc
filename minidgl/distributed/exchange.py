"""All that ranks say to each other: a header to check that they agree, and then rows."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from minidgl.base import DGLError
from minidgl.runtime import memory, private


class RankError(DGLError):
    """Another rank failed, or made another call. Every rank that is left raises it."""


def start() -> tuple[int, int]:
    """This rank and the number of ranks. Unless the user has, it starts the process group."""
    if not dist.is_initialized():
        alone: Any = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
        options = {} if "WORLD_SIZE" in os.environ else alone
        dist.init_process_group("gloo", timeout=timedelta(minutes=5), **options)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist.get_rank(), dist.get_world_size()


@lru_cache(2)
def _group(world: Any, nccl: bool) -> Any:
    """A group of our own, or DDP's calls in the backward pass could pair with ours."""
    return dist.new_group(backend="nccl" if nccl else "gloo", timeout=private.timeout_of(world))


def collective(call: Callable[..., Any], what: str, *args: Any, nccl: bool = False) -> None:
    """`call(*args)` of `torch.distributed`, as a step of `what`."""
    if private.transforming():
        raise DGLError("torch.func is not available on a part; use minidgl.distributed.grad.")
    try:
        call(*args, group=_group(dist.group.WORLD, nccl))
    except RuntimeError as error:
        raise RankError(f"At {what}, another rank has ended or did not come: {error}") from None


@private.uncompiled
def agree(what: str, value: object = None) -> list[Any]:
    """Every rank's small `value`. It raises on all of them unless all are at the call `what`."""
    collective(dist.all_gather_object, what, found := [("", value)] * start()[1], (what, value))
    calls, values = zip(*found)
    if len(set(calls)) > 1:
        lines = "".join(f"\n  rank {calls.index(call)}: {call}" for call in dict.fromkeys(calls))
        raise RankError(f"All ranks must make the same calls in the same order, but:{lines}")
    return list(values)


@contextmanager
def together() -> Iterator[None]:
    """If the block raises on this rank, have the others raise too, at their next header."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, RankError):
            with suppress(RankError):
                agree(f"raised {type(error).__name__}: {error}")
        raise


class Exchange(NamedTuple):
    """A linear map: of a rank's `rows`, keep the first `kept`, and append what the others send.

    Rank `r` is sent the next `sends[r]` of the rows `sent`, and sends `receives[r]`.
    """

    rows: int
    kept: int
    sent: Tensor
    sends: list[int]
    receives: list[int]

    @private.uncompiled
    def __call__(self, x: Tensor, what: str, back: bool = False) -> Tensor:
        """Apply the map or, with `back`, its transpose, which adds each row to where it was."""
        tracked, header = x.requires_grad, f"{what} ({x.shape[1:].numel()} a row, {x.dtype})"
        # Rank 0's stamp tells two exchanges of one field apart, in the backward pass.
        needed, stamps = zip(*agree(header, (tracked, os.urandom(3).hex())))
        if any(needed) and not tracked:  # the others will need this rank in their backward pass
            x = x.detach().requires_grad_()
        return _Exchanged.apply(x.to_dense(), self, f"{what} #{stamps[0]}", back)


class _Exchanged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, exchange: Exchange, what: str, back: bool) -> Tensor:
        ctx.exchange, ctx.what, ctx.back = exchange, what, back
        rows, kept, sent, sends, receives = exchange
        sent, rows = sent.to(x.device), rows if back else kept + sum(receives)
        out = memory.empty((rows, *x.shape[1:]), x.dtype, x.device)
        out[:kept] = x[:kept]
        if back:
            out[kept:] = 0
            return out.index_add_(0, sent, _all_to_all(x[kept:], receives, sends, what))
        out[kept:] = _all_to_all(x.index_select(0, sent), sends, receives, what)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.exchange(grad, f"the gradient of {ctx.what}", not ctx.back), None, None, None


def _all_to_all(x: Tensor, sends: list[int], receives: list[int], what: str) -> Tensor:
    nccl = x.is_cuda and "nccl" in dist.get_backend_config()
    rows = x.to(x.device if nccl else "cpu", copy=True, memory_format=torch.contiguous_format)
    out = rows.new_empty(sum(receives), *x.shape[1:])
    as_bytes = (y.unsqueeze(-1).view(torch.uint8) for y in (out, rows))  # gloo lacks some dtypes
    collective(dist.all_to_all_single, what, *as_bytes, receives, sends, nccl=nccl)
    return out.to(x.device)


def routed(ranks: Tensor, what: str) -> Exchange:
    """The exchange that moves each row `i` to the rank `ranks[i]`."""
    sends = ranks.bincount(minlength=start()[1]).tolist()
    receives = [counts[dist.get_rank()] for counts in agree(what, sends)]
    return Exchange(len(ranks), 0, ranks.argsort(stable=True), sends, receives)


def stacked(x: Tensor, what: str) -> Tensor:
    """Every rank's `x`, `(ranks, ...)`."""
    ones = [1] * start()[1]
    return Exchange(1, 0, torch.zeros(len(ones), dtype=torch.int64), ones, ones)(x[None], what)
