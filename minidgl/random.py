"""Where random graphs and samplers get their seeds."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError

_own: tuple[torch.Generator, int] | None = None  # with torch's seed at the time
_thread = threading.local()


def seed(val: int) -> None:
    """Make random graphs and sampling repeatable, and leave torch's generator alone.

    Until this is called, and again once torch gets a new seed, they follow `torch.manual_seed`.
    """
    global _own
    try:
        _own = torch.Generator().manual_seed(int(val)), torch.initial_seed()
    except (TypeError, ValueError, RuntimeError):
        raise DGLError(f"val must be an integer of at most 64 bits, but is {val!r}.") from None


def choice(a: int | Tensor, size: Any, replace: bool = True, prob: Tensor | None = None) -> Tensor:
    """Random rows of the tensor `a`, or numbers below it, in a shape of `size`.

    `prob` has a weight for each, and need not sum to 1.

    >>> choice(3, (1, 2), prob=torch.tensor([0.0, 5.0, 0.0]))
    tensor([[1, 1]])
    """
    rows = isinstance(a, Tensor) and a.dim() > 0
    try:
        weights = None if prob is None else torch.as_tensor(prob).detach().cpu().double().numpy()
        if weights is not None and not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise ValueError("prob must be finite and not negative, with some above 0")
        chances = None if weights is None else weights / weights.sum()
        found = generator().choice(len(a) if rows else int(a), size, replace, chances)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise DGLError(f"Cannot choose {size!r} from {a!r:.60}: {error}.") from None
    ids = torch.as_tensor(found, dtype=torch.int64)
    return a[ids.to(a.device)] if rows else ids  # type: ignore[index, union-attr]


def next_seed() -> int:
    """A seed for one call's own generator."""
    global _own
    if _own and _own[1] != torch.initial_seed():
        _own = None
    return int(torch.randint(2**63 - 1, (), generator=_own[0] if _own else None, device="cpu"))


def generator() -> "np.random.Generator":
    """Random numbers for one call: from the batch's seed in a loader, else from torch's."""
    return getattr(_thread, "generator", None) or np.random.default_rng(next_seed())


@contextmanager
def seeded(seed: Sequence[int] | None = None) -> Iterator[None]:
    """Let this thread's calls share one `generator()`, which depends on `seed` alone if given."""
    outer = getattr(_thread, "generator", None)
    _thread.generator = generator() if seed is None else np.random.default_rng(seed)
    try:
        yield
    finally:
        _thread.generator = outer
