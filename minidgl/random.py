"""Where random graphs and samplers get their seeds."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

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
