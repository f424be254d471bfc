"""The compiled CPU back end: chooses a loop for a plan, and runs it.

`edge_loops` walks the edges. `register_tiles` cuts a row of features into tiles that fit in
registers, and `loop_writer` and `vector` write the instructions for one tile. `prepare` puts
them together for a plan. A loop's arguments are a list of 64-bit words, laid out in `loop_writer`.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from minidgl.core.formula import Plan
from minidgl.core.topology import Compressed, Topology
from minidgl.kernels import portable
from minidgl.kernels.cpu.loop_writer import ACCUMULATE, INDPTR
from minidgl.kernels.cpu.prepare import Prepared, prepare
from minidgl.runtime.llvm_builder import launch
from minidgl.runtime.memory import empty
from minidgl.structure import sorting

MANY_EDGES = 50_000  # below this, neither bands nor an index without edge ids is worth setting up

L2 = 2**21  # bytes of a core's own cache, if the system does not say
with suppress(AttributeError, ValueError, OSError):
    L2 = max(os.sysconf(191), 0) or L2  # glibc's _SC_LEVEL2_CACHE_SIZE


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`."""
    edges, shape = topology.num_edges, (topology.count(plan.to), *plan.out_shape)
    track = track and plan.reduce in ("max", "min")
    like = getattr(topology, "like", topology)  # see `probe`
    many = like.num_edges >= MANY_EDGES
    prepared, words, alive = prepare(plan, operands, track)
    if prepared.loop is None:  # LLVM could not build it
        return portable.run(plan, topology, operands, track)
    out, end = empty(shape, plan.dtype), prepared.end
    outs = [out, empty(shape, torch.int32)] if track else [out]
    words, alive = [out.data_ptr(), outs[-1].data_ptr(), 0, *words], (topology, alive, outs)
    bands = _bands(prepared, like, end) if many and end else 1
    if end is None:  # the words from ROWS to EIDS
        index = [edges, 0, edges, topology.src.data_ptr(), topology.dst.data_ptr()]
    else:
        sorts = many and not prepared.reads_ids and not topology.has_compressed(end)
        if bands > 1 or sorts:
            indptr, indices, eids = topology.cached(end, _banded, bands, prepared.reads_ids)
        else:
            indptr, indices, eids = topology.compressed(end)
        index = [topology.count(end), indptr.data_ptr(), edges, indices.data_ptr(), eids.data_ptr()]
    words = index + words
    for _ in range(bands):  # cache blocking: each band of far nodes adds to the same result
        launch(prepared.loop, words, (edges // bands + shape[0]) * prepared.cost, alive)
        words[INDPTR], words[ACCUMULATE] = words[INDPTR] + 4 * shape[0], 1
    return outs


def _bands(prepared: Prepared, topology: Topology, end: str) -> int:
    """Into how many bands to cut the far nodes, so that one band's rows stay in a core's cache."""
    size = prepared.far_bytes * topology.count("u" if end == "v" else "v")
    # Each band passes over the whole result, so a node must have several edges in each.
    most = topology.num_edges // (6 * topology.count(end))
    if size < 1.5 * L2 or size > 4 * L2 * most:
        return 1
    return 1 << min((size // L2).bit_length(), most.bit_length() - 1)  # so widths share an index


def _banded(topology: Topology, end: str, bands: int, with_ids: bool) -> Compressed:
    """One CSC or CSR after another: that of the edges from each band of far nodes."""
    far, rows = "u" if end == "v" else "v", topology.count(end)
    keys, band = topology.ends(end), -(-topology.count(far) // bands)
    if bands > 1:
        keys = (topology.ends(far) // band).mul_(rows).add_(keys)
    return Compressed(*sorting.sort_edges(keys, topology.ends(far), bands * rows, with_ids))
