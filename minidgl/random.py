"""Where random graphs and samplers get their seeds."""

import torch

from minidgl.base import DGLError

_own: tuple[torch.Generator, int] | None = None  # with torch's seed at the time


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
