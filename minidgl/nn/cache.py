"""A cache for a layer's propagated features that cannot go stale."""

import weakref
from typing import Any

import torch
from torch import Tensor

from minidgl.graph import Graph
from minidgl.runtime import private


class LastResult:
    """Keeps one result, for as long as it comes from the same edges and unchanged tensors."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._entry: tuple[list[weakref.ref], list[Any], Tensor, object] | None = None

    def get(self, graph: Graph, *tensors: Tensor | None) -> Tensor | None:
        """What was `put` for these inputs, or None."""
        if not self.enabled or (key := _key(graph, tensors)) is None or self._entry is None:
            return None
        objects, versions, result, version = self._entry
        same = versions == key[1] and all(old() is new for old, new in zip(objects, key[0]))
        return result if same and private.version(result) == version else None

    def put(self, result: Tensor, graph: Graph, *tensors: Tensor | None) -> Tensor:
        """Keep `result` if it is safe to reuse, and return it."""
        if self.enabled and (key := _key(graph, tensors)) is not None:
            with torch.inference_mode(False):  # so that training can follow
                kept = result.clone() if result.is_inference() else result
            self._entry = [weakref.ref(x) for x in key[0]], key[1], kept, private.version(kept)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return LastResult, (self.enabled,)


def _key(graph: Graph, tensors: tuple[Tensor | None, ...]) -> tuple[list[Any], list[Any]] | None:
    """The inputs and their versions, or None if a change to them could go unnoticed."""
    if private.tracing() or private.transforming():
        return None
    given = [x for x in tensors if x is not None]
    if any(x.requires_grad or x.is_inference() for x in given):
        return None
    return [graph.topology, *given], [(private.version(x), x.data_ptr(), _sample(x)) for x in given]


def _sample(x: Tensor) -> tuple[Any, ...]:
    """A look at the numbers, since torch counts no change that goes through `.data` or NumPy."""
    if not x.is_cpu or x.numel() == 0:  # on a GPU, the look would stall the queue
        return x.dtype, x.shape
    rows = x[:: max(1, min(x.shape[0] // 2, x.numel() // 256))].contiguous()
    return x.dtype, x.shape, rows.view(torch.uint8).numpy().tobytes()
