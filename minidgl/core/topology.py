"""`Topology`: the edges of a graph, and the indices that are built from them on first use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from torch import Tensor

from minidgl.core import hooks

T = TypeVar("T")


class Compressed(NamedTuple):
    """The edges grouped by one end: CSR by source, CSC by destination. Node `i` has the edges
    `eids[indptr[i]:indptr[i + 1]]`, by rising id; that slice of `indices` has their other ends."""

    indptr: Tensor
    indices: Tensor
    eids: Tensor


class Topology:
    """An immutable list of edges from `num_src` sources to `num_dst` destinations.

    The ids must be in range; they are copied, as int32. Methods take an `end` of the edges, `"u"`
    for the source or `"v"` for the destination, and return cached tensors: do not change them.
    """

    in_bucket_order = False  # whether the edges are known to be sorted as `buckets` needs

    def __init__(self, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> None:
        self._adopt(hooks.own_ids(src), hooks.own_ids(dst), num_src, num_dst, {}, {})

    @staticmethod
    def shared(
        src: Tensor,
        dst: Tensor,
        num_src: int,
        num_dst: int,
        csc: Sequence[Tensor] | None = None,
        has_zero_in_degree: bool | None = None,
    ) -> "Topology":
        """A topology on contiguous int32 tensors that nobody will change. They are not copied."""
        topology = object.__new__(Topology)
        by_dst = {(_compressed,): Compressed(*csc)} if csc else {}
        topology._adopt(src, dst, num_src, num_dst, {}, by_dst, has_zero_in_degree)
        return topology

    def _adopt(
        self, src: Tensor, dst: Tensor, n: int, m: int, u: dict, v: dict, zero: Any = None
    ) -> None:
        self.src, self.dst, self.device, self.is_cpu = src, dst, src.device, src.is_cpu
        self.num_src, self.num_dst, self.num_edges = n, m, src.shape[0]
        self._cache: dict[str, dict[Any, Any]] = {"u": u, "v": v}
        if zero is None:  # found now: torch.compile can branch on a stored bool, not compute one
            zero = self.num_edges < m or not self.degrees("v").all()
        self.has_zero_in_degree: bool = zero
        key = src.data_ptr(), dst.data_ptr(), self.num_edges, n, m
        alive[key] = ref(self, partial(alive.pop, key))  # a Python callback would swallow Ctrl-C

    def count(self, place: str) -> int:
        """The number of rows of a tensor that lives at `place`."""
        if place == "e":
            return self.num_edges
        return self.num_src if place == "u" else self.num_dst if place == "v" else 1

    def ends(self, end: str) -> Tensor:
        """That end of every edge: the COO index."""
        return self.src if end == "u" else self.dst

    def degrees(self, end: str) -> Tensor:
        """How many edges have each node at that end: in-degrees for `"v"`."""
        return self.cached(end, _degrees)

    def compressed(self, end: str) -> Compressed:
        """The edges grouped by that end: CSR for `"u"`, CSC for `"v"`."""
        return self._cache[end].get((_compressed,)) or self.cached(end, _compressed)

    def cached(self, end: str, make: Callable[..., T], *args: Any) -> T:
        """`make(self, end, *args)`, computed once and shared with the reversed topology."""
        cache, key = self._cache[end], (make, *args)
        if key not in cache:
            # Never replace an entry: another thread's kernel may be reading it.
            cache.setdefault(key, hooks.lasting(lambda: make(self, end, *args)))
        return cache[key]

    def has_compressed(self, end: str) -> bool:
        """Whether `compressed(end)` has been built."""
        return (_compressed,) in self._cache[end]

    def reverse(self) -> "Topology":
        """The same edges pointing the other way. Its CSR is this one's CSC."""
        other, cache = object.__new__(Topology), self._cache
        other._adopt(self.dst, self.src, self.num_dst, self.num_src, cache["v"], cache["u"])
        return other

    def select(self, eids: Tensor) -> "Topology":
        """The edges `eids`, in that order, between the same nodes."""
        return Topology(self.src[eids], self.dst[eids], self.num_src, self.num_dst)

    def __reduce__(self) -> tuple[Any, ...]:
        return Topology, (self.src, self.dst, self.num_src, self.num_dst)


alive: dict[tuple[int, ...], Any] = {}
"""A weak reference to each topology, by its tensors, all that compiled code can pass on."""


def _degrees(topology: Topology, end: str) -> Tensor:
    if topology.has_compressed(end):
        return topology.compressed(end).indptr.diff().long()
    return topology.ends(end).bincount(minlength=topology.count(end))


def _compressed(topology: Topology, end: str) -> Compressed:
    other = topology.ends("u" if end == "v" else "v")
    return Compressed(*hooks.sort_edges(topology.ends(end), other, topology.count(end)))
