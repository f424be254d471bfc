"""`Part`: one rank's share of a graph."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import ALL, EID, NID, check_option, is_all
from minidgl.core import state, topology
from minidgl.distributed.exchange import agree, routed, start, together
from minidgl.distributed.split import Split, refuse
from minidgl.files.paths import as_path, replacing
from minidgl.graph import Graph
from minidgl.ops.operands import check_operand
from minidgl.structure.typed_state import Members
from minidgl.typing import AnyPath

CHUNK = 2**22  # numbers that `gather` and `save` move at once


class Part(Graph):
    """The nodes that one rank owns, and their in-edges. `partition` and `graph` make one.

    Rows are in order of global id, which `ndata[NID]` and `edata[EID]` hold. All ranks must make
    the same calls in the same order. Methods that would see only this rank's share are refused.
    """

    topology: Split

    def __init__(self, split: Split, like: Any = None, convert: Any = None) -> None:
        """If a state is `like` it, this has its id type, its batch, and `convert(place, field)`."""
        super().__init__(own := state.State.bare(split, like.idtype if like else torch.int64))
        batch = (like and like.batch) or Members({"_N": torch.tensor([split.totals["nodes"]])})
        runs = None if batch.edge_runs is None else batch.edge_runs.to(self.device)
        own.batch = Members({"_N": next(iter(batch.sizes.values())).to(self.device)}, runs)
        for place in "ue" if convert else "":
            rows = like.frame(place).mapped(partial(convert, place), 0)
            own.frame(place).write(rows)
            own.frame(place).initializers = rows.initializers
        self.gdata.update({k: x.to(self.device) for k, x in ((like and like.gdata) or {}).items()})
        self.ndata[NID], self.edata[EID] = split.nodes, split.eids

    def global_edges(self) -> tuple[Tensor, Tensor]:
        """The global ids of each edge's source and destination, `(num_edges,)` each."""
        split = self.topology
        return split.sources[split.local.src], split.sources[split.local.dst]

    def to(self, device: Any, **kwargs: Any) -> "Part":
        """This part with its edges and fields on `device`. Keywords go to `Tensor.to`."""
        old = self.topology.local
        local = topology.Topology(old.src.to(device), old.dst.to(device), old.num_src, old.num_dst)
        return Part(
            self.topology.with_edges(local), self.state, lambda _, x: x.to(device, **kwargs)
        )

    @together()
    def gather(self, x: Tensor, to: int = 0, of: str = "nodes") -> Tensor | None:
        """All ranks' rows `x`, `of` nodes or edges, in global order on the rank `to`, detached.

        The other ranks get None.
        """
        check_option("to", to, range(start()[1]))
        rows = torch.cat(list(self._in_order(x, to, of)))
        return rows if start()[0] == to else None

    @together()
    def save(self, x: Tensor, path: AnyPath, of: str = "nodes") -> None:
        """Write what `gather` gives to the `.npy` file `path`, on rank 0's machine.

        No rank holds it all. The file appears whole or not at all; bfloat16 becomes float32.
        """
        target: Any = nullcontext(os.devnull) if start()[0] else replacing(as_path(path, "path"))
        with target as name, open(name, "wb") as file:
            for i, piece in enumerate(self._in_order(x, 0, of)):
                rows = piece.to("cpu", torch.float32 if x.dtype is torch.bfloat16 else None).numpy()
                if i == 0:
                    shape = self.topology.totals[of], *rows.shape[1:]
                    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.tobytes())
        agree("the end of save")

    def _in_order(self, x: Tensor, to: int, of: str) -> Iterator[Tensor]:
        check_option("of", of, ("nodes", "edges"))
        ids, place = (self.topology.nodes, "v") if of == "nodes" else (self.topology.eids, "e")
        check_operand(self.topology, x, place, "x")
        step, what = CHUNK // max(x.shape[1:].numel(), 1) + 1, f"gathering {of} on rank {to}"
        for first in range(0, max(self.topology.totals[of], 1), step):
            rows = slice(*torch.searchsorted(ids, ids.new_tensor([first, first + step])).tolist())
            move = routed(torch.full_like(ids[rows], to), what)
            yield move(x.detach()[rows], what)[move(ids[rows], what).argsort()]

    def _on_nodes(self, func: Any, v: Any = ALL, ntype: Any = None) -> Any:
        return super()._on_nodes(func, v, ntype) if is_all(v) else self._ids()

    _require_ordinary: Any = staticmethod(refuse)  # algorithms ask that, and need the whole graph
    _require_whole: Any = staticmethod(refuse)

    def _ids(self, *_: Any) -> Any:
        refuse("a choice by id")

    def __repr__(self) -> str:
        (rank, ranks), halo, totals = start(), self.topology.halo, self.topology.totals
        return (
            f"Part(rank {rank} of {ranks}, in a graph of {totals['nodes']} nodes and "
            f"{totals['edges']} edges, with a halo of {sum(halo.receives)} nodes:\n"
            f"{super().__repr__()})"
        )


# How the names start that a part inherits. Any other method, even a later one, is refused.
_LOCAL = """
    state topology ndata edata srcdata dstdata gdata local_scope local_var clone cpu device idtype
    update_all apply_edges apply_nodes in_degrees out_degrees has_zero_in_degree is_ set_n_ set_e_
    num_ number_of_ batch_ node_attr_ edge_attr_ ntypes etypes srctypes dsttypes canonical_
    to_canonical_
"""
for _name in set(dir(Graph)) - set(vars(Part)):
    if not _name.startswith(("_", *_LOCAL.split())):
        setattr(Part, _name, property(lambda _, name=_name: refuse(name)))  # type: ignore[misc]
