"""The check on first use: new code proves itself on a small graph, on the user's own machine.

No test suite lists every program, processor and GPU. Triton's kernels and the compiler's
schedules are both compared here with plain torch before they are trusted.
"""

import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count

import torch
from torch import Tensor

from minidgl import record
from minidgl.core.topology import Topology
from minidgl.kernels.portable import RUN
from minidgl.runtime import private

TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
"""The norm of the error that `agree` allows, over the result's. Other dtypes must be equal."""


class Probe(Topology):
    """A small topology for which kernels are chosen by the sizes of another, `like`."""

    like: Topology

    def select(self, eids: Tensor) -> "Probe":
        part = Probe(self.src[eids], self.dst[eids], self.num_src, self.num_dst)
        part.like = self.like
        return part


def probe_topology(
    like: Topology, avoid: Collection[int], degrees: Collection[int] | None = None
) -> Probe:
    """A seeded topology on `like`'s device, with a hub, isolated nodes and repeated edges.

    Its numbers of sources, destinations and edges differ from each other and from all in `avoid`.
    Its hubs are split into runs if `like`'s are. With `degrees`, in-degrees are 0 or among those.
    """
    has_hub = {end: like.num_edges > RUN and like.degrees(end).max() > RUN for end in "uv"}
    choices = sorted(set(degrees or (1, 2, 3, 5, RUN + 3 if has_hub["v"] else 17)) - {0}) or [1]
    hub = [degree for degree in choices if degree <= 4 * RUN][-1:]
    wanted = [0, *choices[:4], *hub, choices[0]]
    while sum(wanted) in avoid or sum(wanted) < (RUN + 16 if has_hub["u"] else 16):
        wanted.append(choices[:2][-1])  # one message alone would hide a wrong choice among them
    edges, draw = sum(wanted), random.Random(0)
    free = (size for size in count(len(wanted) + 1) if size not in (*avoid, edges))
    num_dst, num_src = next(free), next(free)
    dst = [node for node, degree in enumerate(wanted) for _ in range(degree)]
    src = [draw.randrange(1, num_src) for _ in dst]
    repeats = RUN + 1 if has_hub["u"] else 8  # the edges of one source, several to some nodes
    src[-repeats:] = [1] * repeats
    ends = torch.tensor(draw.sample(list(zip(src, dst)), edges), device=like.device)
    probe = Probe(ends[:, 0], ends[:, 1], num_src, num_dst)
    probe.like = getattr(like, "like", like)
    return probe


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether shapes, dtypes, NaN and infinities are the same, and the rest within `TOLERANCE`."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    if expected.dtype not in TOLERANCE:
        return torch.equal(found, expected)
    a, b = (x.detach().cpu().double() for x in (found, expected))
    finite = b.isfinite()
    if not torch.allclose(a[~finite], b[~finite], equal_nan=True):
        return False
    return bool((a - b)[finite].norm() <= TOLERANCE[expected.dtype] * b[finite].norm())


@contextmanager
def isolated() -> Iterator[None]:
    """A block with gradients, which no mode, hook or `record` sees. Autocast stays as it is."""
    with private.without_modes(), record.paused(), torch.inference_mode(False), torch.enable_grad():
        yield
