"""The compiled CPU back end: chooses a loop for a plan, and runs it.

`edge_loops` walks the edges. `register_tiles` cuts a row of features into tiles that fit in
registers, and `loop_writer` and `vector` write the instructions for one tile. `prepare` puts
them together for a plan. A loop's arguments are a list of 64-bit words, laid out in `loop_writer`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from minidgl.core.formula import Plan
from minidgl.core.topology import Topology
from minidgl.kernels import portable
from minidgl.kernels.cpu.prepare import prepare
from minidgl.runtime.llvm_builder import launch
from minidgl.runtime.memory import empty


def run(plan: Plan, topology: Topology, operands: Sequence[Tensor], track: bool) -> list[Tensor]:
    """See `kernels`."""
    edges, shape = topology.num_edges, (topology.count(plan.to), *plan.out_shape)
    track = track and plan.reduce in ("max", "min")
    prepared, words, alive = prepare(plan, operands, track)
    if prepared.loop is None:  # LLVM could not build it
        return portable.run(plan, topology, operands, track)
    out, end = empty(shape, plan.dtype), prepared.end
    outs = [out, empty(shape, torch.int32)] if track else [out]
    if end is None:  # the words from ROWS to EIDS
        index = [edges, 0, edges, topology.src.data_ptr(), topology.dst.data_ptr()]
    else:
        indptr, far, eids = topology.compressed(end)
        index = [topology.count(end), indptr.data_ptr(), edges, far.data_ptr(), eids.data_ptr()]
    words = [*index, out.data_ptr(), outs[-1].data_ptr(), *words]
    launch(prepared.loop, words, (edges + shape[0]) * prepared.cost, (topology, alive, outs))
    return outs
