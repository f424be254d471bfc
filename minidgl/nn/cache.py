"""A cache for a layer's propagated features that cannot go stale."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_128_digest

from minidgl.core.graph import Graph
from minidgl.runtime import private


class LastResult:
    """Keeps one result, for as long as the edges and every number of the inputs stay the same."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._entry: tuple[weakref.ref, list[Any], Tensor] | None = None

    def __call__(
        self, compute: Callable[[Tensor], Tensor], graph: Graph, feat: Tensor, *others: object
    ) -> Tensor:
        """`compute(feat)`, which may also depend on `graph`'s edges and on `others`."""
        inputs = feat, *others
        if not self.enabled or private.tracing() or private.transforming():
            return compute(feat)
        if any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
            return compute(feat)
        # Torch counts no change that goes through `.data`, NumPy or a fused optimiser, so hash.
        key, entry = [_digest(x) if isinstance(x, Tensor) else x for x in inputs], self._entry
        hit = (
            entry and entry[0]() is graph.topology and entry[1] == [key, private.version(entry[2])]
        )
        if getattr(graph.topology, "on_all_ranks", bool)(bool(hit)) and entry:
            return entry[2]
        result = compute(feat)
        with torch.inference_mode(False):  # so that training can follow
            result = result.clone() if result.is_inference() or result is feat else result
        self._entry = weakref.ref(graph.topology), [key, private.version(result)], result
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return LastResult, (self.enabled,)


def _digest(x: Tensor) -> tuple[object, ...]:
    numbers = x.cpu().resolve_neg().contiguous().flatten()
    return x.dtype, x.shape, xxh3_128_digest(numbers.view(torch.uint8).numpy().data)
