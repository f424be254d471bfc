"""`Pattern`: where the entries of a matrix are. Matrices that differ only in values share one."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.runtime.memory import lasting
from minidgl.structure import edge_lookup, numpy_view


class Pattern:
    """The entry in row `i` and column `j` is an edge `i` → `j` of `topology`.

    Users get ids of `idtype`. `diagonal` says that entry `i` is at `(i, i)`, for every such place.
    """

    def __init__(self, topology: Topology, idtype: torch.dtype, diagonal: bool = False) -> None:
        self.topology, self.idtype, self.diagonal = topology, idtype, diagonal
        self.shape = topology.num_src, topology.num_dst
        self._indices: dict[str, tuple[list[object], tuple[Any, ...]]] = {}

    @cached_property
    def reverse(self) -> Topology:
        """The edges from columns to rows, along which `A @ X` sends its messages."""
        return self.topology.reverse()

    def transpose(self) -> "Pattern":
        other = Pattern(self.reverse, self.idtype, self.diagonal)
        other.reverse = self.topology
        return other

    @cached_property
    def is_coalesced(self) -> bool:
        """Whether the entries are distinct, and sorted by row and then by column."""
        row, col = numpy_view.ends(self.topology)
        if (row[1:] < row[:-1]).any():
            return False
        return not ((row[1:] == row[:-1]) & (col[1:] <= col[:-1])).any()

    @cached_property
    def has_duplicate(self) -> bool:
        return not self.is_coalesced and self.topology.cached("u", edge_lookup.has_parallel_edges)

    def index(self, fmt: str) -> tuple[Any, ...]:
        """The tensors of `coo`, `csr` or `csc`: copies, made again if a user has changed them."""
        if fmt not in self._indices or self._indices[fmt][0] != _versions(self._indices[fmt][1]):
            self.keep_index(fmt, lasting(lambda: self._copy_index(fmt)))
        return self._indices[fmt][1]

    def keep_index(self, fmt: str, tensors: tuple[Tensor | None, ...]) -> None:
        self._indices[fmt] = _versions(tensors), tensors

    def _copy_index(self, fmt: str) -> tuple[Tensor, ...]:
        if fmt == "coo":
            return (torch.stack([self.topology.src, self.topology.dst]).to(self.idtype),)
        index = self.topology.compressed("u" if fmt == "csr" else "v")
        return tuple(x.to(self.idtype, copy=True) for x in index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.topology, self.idtype, self.diagonal)


def _versions(tensors: tuple[Tensor | None, ...]) -> list[object]:
    return [private.version(x) for x in tensors if x is not None]
