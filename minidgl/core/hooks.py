"""Where the rest of minidgl plugs in. These defaults are enough; `plugins.py` replaces them."""

# ruff: noqa: E731
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Hook = Callable[..., Any]
_nothing: Hook = lambda *_: None


class Call:
    """What one call did. `minidgl.record` keeps more, and shows it."""

    def __init__(self) -> None:
        self.kernels, self.buckets = list[str](), 0

    def on_edges(self, x: Tensor) -> Tensor:
        """Note that `x` was made with a row per edge, and return it."""
        return x


def plain_sort(keys: Tensor, values: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    keys, eids = keys.sort(stable=True)
    starts = torch.arange(rows + 1, dtype=torch.int32, device=keys.device)
    return torch.searchsorted(keys, starts, out_int32=True), values[eids], eids.int()


# Speed
kernel: Hook = _nothing  # (plan, topology, operands): one that is quicker than the reference
compiler: Hook = _nothing  # (on, reduce): what fuses custom functions, if it applies
sort_edges: Hook = plain_sort
softmax_derivative: Hook = _nothing  # (plan, topology, y, grad): for kernels that have a softmax
sparse_matmul: Hook = torch.matmul
result_cache: Hook = lambda enabled: lambda compute, graph, feat, *_: compute(feat)  # SGConv's

# Torch's modes: compile, export, torch.func, inference mode and autograd's own threads
tracing: Hook = _nothing  # (): whether sizes may be symbols
transforming: Hook = _nothing  # (): whether this is inside torch.func
runner: Hook = _nothing  # (topology): what such a mode needs in place of `autograd.run`
degrees: Hook = lambda topology, end: topology.degrees(end)
lasting: Hook = lambda make: make()  # for tensors that outlive the mode that they were made in
own_ids: Hook = lambda ids: ids.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
share_scope: Hook = _nothing  # (scope): show this thread's scope to the threads of its backward()
unshare_scope: Hook = _nothing  # (what `share_scope` returned)
shared_scope: Hook = _nothing  # (scope, name): what was shown to this thread

# `record`, `explain`, and errors that explain themselves
supervise: Hook = lambda route, *args: route(*args, Call())
call_function: Hook = lambda kind, function, batch, call=None: function(batch)
describe: Hook = object.__repr__  # a batch's fields and shapes
check_names: Hook = _nothing  # (a built-in's name, *its fields)
check_buckets: Hook = _nothing  # (reduce, degrees, results)
check_operand: Hook = _nothing  # (topology, x, place, name)
check_gather: Hook = _nothing  # (call, topology, x, place): that the result fits in memory
check_layer: Hook = _nothing  # (layer, graph, feat, its weight or edge_weight)
