"""This process's place among those that `torchrun` started, and the graph that they share."""

import os
import warnings
import zlib

import numpy as np
import torch.distributed as dist

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.distributed.exchange import agree
from minidgl.files import checked
from minidgl.files.paths import scratch
from minidgl.graph import Graph, checked_graph, typed_state


def rank_and_size(use_ddp: bool) -> tuple[int, int]:
    """This process's rank and the number of ranks: 0 and 1, without `use_ddp`."""
    if not use_ddp:
        return 0, 1
    if not (dist.is_available() and dist.is_initialized()):
        raise DGLError(
            "Working with several ranks needs a process group. Start the program with torchrun, "
            "and call torch.distributed.init_process_group() first."
        )
    return dist.get_rank(), dist.get_world_size()


def local_rank() -> int:
    """This process's rank on its machine. Without torchrun, each counts as a machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


def compare_indices(ids: np.ndarray) -> None:
    """Check that the ranks divide one list, as each takes its share of its own copy."""
    found = agree("DataLoader(use_ddp=True)", (len(ids), zlib.crc32(ids.data)))
    advice = "With use_ddp=True, give every rank the same indices: the loader divides them."
    if len(set(counts := [count for count, _ in found])) > 1:
        raise DGLError(f"The ranks have {counts} indices, so some could wait forever. {advice}")
    if len(set(found)) > 1:
        warnings.warn(f"The ranks' indices differ, so an epoch misses some. {advice}", stacklevel=3)


def share_graph(g: Graph) -> Graph:
    """`g`, with its edges and their CSC mapped from one temporary file for each machine.

    All ranks call it on the same graph, and then drop their own: `g = share_graph(g)`. The fields
    stay as they are; `load_graphs(mmap=True)` and `open_features` give ones that are shared too.
    """
    shared, (rank, _) = checked_graph(g).clone(), rank_and_size(True)
    if g.device.type != "cpu":
        raise DGLError(f"g is on {g.device}, but only a graph on the CPU can be shared.")
    states = list(typed_state(shared).relations.values())
    own = [state.topology for state in states]
    sizes = [(t.num_src, t.num_dst, t.num_edges) for t in own]
    sums = [zlib.crc32(ids.numpy().data) for t in own for ids in (t.src, t.dst)]
    with scratch() as path:
        if local_rank() == 0:
            arrays = [ids for t in own for ids in (t.src, t.dst, *t.compressed("v"))]
            checked.write(path, {str(i): ids for i, ids in enumerate(arrays)}, {})
        found = agree("share_graph", (path, sizes, sums))
        if any(other[1:] != (sizes, sums) for other in found):
            raise DGLError(
                "All ranks must pass the same graph, but their edges differ. They have (sources, "
                f"destinations, edges) of {[other[1] for other in found]}. If it is random, call "
                "torch.manual_seed with one seed on all ranks before making it."
            )
        file = checked.File(found[rank - local_rank()][0])
        # After this the file loses its name, and goes when the last rank does.
        agree("the end of share_graph")
    for i, (state, (num_src, num_dst, _)) in enumerate(zip(states, sizes)):
        src, dst, *csc = (file.tensor(str(5 * i + j), lazy=True) for j in range(5))
        state.topology = Topology.shared(src, dst, num_src, num_dst, csc)
    return shared
