"""`Pattern`: where the entries of a matrix are. Matrices that differ only in values share one."""

from functools import cached_property
from typing import Any

import torch

from minidgl.core.topology import Topology
from minidgl.runtime.memory import lasting
from minidgl.runtime.private import version
from minidgl.structure import edge_lookup, numpy_view


class Pattern:
    """The entry in row `i` and column `j` is an edge `i` → `j` of `topology`.

    Users get ids of `idtype`. `diagonal` says that entry `i` is at `(i, i)`, for every such place.
    """

    def __init__(self, topology: Topology, idtype: torch.dtype, diagonal: bool = False) -> None:
        self.topology, self.idtype, self.diagonal = topology, idtype, diagonal
        self._indices: dict[str, list[tuple[Any, object]]] = {}

    @cached_property
    def reverse(self) -> Topology:
        """The edges from columns to rows, along which `A @ X` sends its messages."""
        return self.topology.reverse()

    @cached_property
    def is_coalesced(self) -> bool:
        """Whether the entries are distinct, and sorted by row and then by column."""
        row, col = numpy_view.ends(self.topology)
        return bool(((row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & (col[1:] > col[:-1]))).all())

    @cached_property
    def has_duplicate(self) -> bool:
        return not self.is_coalesced and self.topology.cached("u", edge_lookup.has_parallel_edges)

    def index(self, fmt: str) -> tuple[Any, ...]:
        """The tensors of `coo`, `csr` or `csc`: copies, made again if a user has changed them."""
        kept = self._indices.get(fmt)
        if not kept or any(x is not None and version(x) != then for x, then in kept):
            self.keep_index(fmt, *lasting(lambda: self._copy_index(fmt)))
        return tuple(x for x, _ in self._indices[fmt])

    def keep_index(self, fmt: str, *tensors: torch.Tensor | None) -> None:
        """Hand out the tensors that the matrix was made from, as DGL does."""
        self._indices[fmt] = [(x, x is None or version(x)) for x in tensors]

    def _copy_index(self, fmt: str) -> list[torch.Tensor]:
        if fmt == "coo":
            return [torch.stack([self.topology.src, self.topology.dst]).to(self.idtype)]
        index = self.topology.compressed("u" if fmt == "csr" else "v")
        return [x.to(self.idtype, copy=True) for x in index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.topology, self.idtype, self.diagonal)
