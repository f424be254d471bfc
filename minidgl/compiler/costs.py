"""Every threshold, and what the passes may know of the graph's size and the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch

from minidgl import config, kernels
from minidgl.compiler.ir import Op
from minidgl.core.topology import Topology

NARROW = 4  # numbers on an edge that are cheaper to store than to compute again in each pass
SCRAP = 16  # features on an edge that are too few for a product of their own
HEADS = 16  # the most weights on an edge that count as attention heads
MANY_KINDS = 32  # rows of a table from which a tile has too few edges for each
LONGEST = 60  # operators in a formula; its derivatives are several times as long
CHAIN = 3  # calls on stored tensors from which one kernel is quicker than torch's
PADDING = 4  # slots that a padded selection may have for each edge
FEW_DEGREES = 24  # a reducer can be traced for each of so many in a few milliseconds
TRACE = 2**16  # numbers in a bucket that cost as much as tracing it
PROBE = 2**26  # numbers in a tensor of the check on first use; a larger one is not made
PROGRAMS = 2**14  # recorded calls and schedules, after which the cache starts again


class Costs(NamedTuple):
    """The thresholds for tiles, in numbers on a CPU. Tests bring their own."""

    large: int = 2**23  # in a tensor on the edges, from which its memory is fresh from the system
    light: float = 1.5  # tiles pay this many times sooner if they need not repeat any product
    tile: int = 2**19  # in the widest tensor of a tile
    fewest: int = 256  # edges in a tile, below which matrix products are slow
    dense: int = 128  # multiplications for each number saved, from which doing them twice loses
    huge: int = 2**29  # numbers that must not be stored, even if it were quicker
    run: int = 128  # rows that are added to one row in turn; more would lose precision
    skip: tuple[str, ...] = ()  # passes that are turned off


_current = ContextVar("costs", default=Costs())  # noqa: B039


@contextmanager
def using(costs: Costs) -> Iterator[None]:
    """Compile with other costs, on this thread, until the block ends."""
    outer = _current.set(costs)
    try:
        yield
    finally:
        _current.reset(outer)


def may_tile(topology: Topology) -> bool:
    """Whether there are so many edges that even calls on `edges.data` are worth recording."""
    return 128 * topology.num_edges >= _current.get().large * (1 if topology.is_cpu else 16)


def is_narrow(op: Op) -> bool:
    return op.width <= NARROW


class Target(NamedTuple):
    """What a schedule is made for. Sizes are rounded, so that one serves many graphs."""

    edges: int
    per_node: int  # edges for each destination; 0 if the nodes are hardly fewer
    few_sources: bool
    degree: int  # at least the highest in-degree, if the function has a product
    is_cpu: bool
    compiled: bool  # whether formulas run as compiled kernels
    backend: str
    costs: Costs
    tracked: bool = False  # whether any result needs a gradient
    autocast: bool = False
    saved: frozenset = frozenset()  # see `passes.protection`

    @staticmethod
    def of(topology: Topology, has_product: bool) -> "Target":
        edges, nodes = topology.num_edges, topology.num_dst
        degree = topology.cached("v", most_edges) if has_product else 1
        return Target(
            _rounded(edges),
            _rounded(edges // nodes) if 5 * nodes <= 4 * edges else 0,
            5 * topology.num_src <= 4 * edges,
            _rounded(2 * degree - 1),
            topology.is_cpu,
            kernels.fuses(topology, torch.float32),
            config.backend,
            _current.get(),
        )

    def is_large(self, width: int, light: bool = False) -> bool:
        """Whether tiles are quicker than a tensor of this width on the edges."""
        factor = self.costs.light if light or not self.tracked else 1
        least = self.costs.large * (1 if self.is_cpu else 16)  # a GPU needs far more to be busy
        return width > NARROW and factor * self.edges * width >= least

    def tiles_pay(self, widest: int, saved: int, repeated: int) -> bool:
        """Whether to save `saved` numbers on each edge, for `repeated` more multiplications."""
        if not saved or (repeated and not self.is_large(widest)):
            return False
        return repeated <= self.costs.dense * saved or saved * self.edges >= self.costs.huge

    def tile_size(self, widest: int) -> int:
        numbers = self.costs.tile * (1 if self.is_cpu else 64)
        return max(self.costs.fewest, _rounded(max(numbers // widest, 1)))

    def outer_pays(self, inputs: int, outputs: int) -> bool:
        """Whether the nodes' sums of outer products are at most twice the edges' matrices."""
        return inputs <= 2 * self.per_node * outputs

    def rounds_worse(self, width: int) -> bool:
        """Whether a node's sum of rows in float32 loses more than their products would.

        It matters if the product cancels what the rows have in common. Kernels carry on in
        float64 after 64 rows, and from there only the rounding of the total grows.
        """
        return min(self.degree, 64) + self.degree**0.5 / 3 > 2.5 * width**0.5

    def typed_run(self, width: int) -> int:
        """How many rows of one kind are summed before their product, for the same reason."""
        return 8 if width >= 24 and self.degree <= 512 else 4


def most_edges(topology: Topology, end: str) -> int:
    return int(topology.degrees(end).max())


def _rounded(count: int) -> int:
    """Down to a power of two."""
    return 1 << count.bit_length() - 1
