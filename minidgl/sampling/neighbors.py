"""A random few of each node's edges."""

from typing import Any

import numpy as np
import torch

from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.sampling.blocks import rows_of
from minidgl.sampling.picks import checked_fanout, checked_seeds, edge_weights, pick, to_tensor
from minidgl.structure.ids import Ids
from minidgl.structure.state import State
from minidgl.structure.topology import Topology


def seed_end(edge_dir: str) -> str:
    """The end of an edge at which the seeds are."""
    check_option("edge_dir", edge_dir, ("in", "out"))
    return "v" if edge_dir == "in" else "u"


def sample_neighbors(
    g: Graph,
    nodes: Ids,
    fanout: int,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    *,
    exclude_edges: Ids = None,
    output_device: Any = None,
) -> Graph:
    """All nodes of `g`, with `fanout` edges into (or out of) each of `nodes`; -1 takes all.

    `prob` names an edge field of weights, or a mask. Without `replace`, edges are drawn one by one
    from those that are left, until none is. `exclude_edges` are dropped after the draw, as in DGL.
    `edata[EID]` holds the edges' ids in `g`.

    >>> import minidgl
    >>> g = minidgl.graph(([1, 2, 3, 0], [0, 0, 0, 1]))
    >>> sample_neighbors(g, [0, 1], 2).in_degrees()
    tensor([2, 1, 0, 0])
    """
    end = seed_end(edge_dir)
    seeds, fanout = checked_seeds(g, nodes, "nodes", end), checked_fanout(fanout, "fanout")
    picked = pick(g.topology, end, seeds, fanout, replace, edge_weights(g, prob))
    if exclude_edges is not None:
        picked = picked.without(checked_seeds(g, exclude_edges, "exclude_edges", "e"))
    near, far = (
        to_tensor(ids, g, torch.int32)
        for ids in (seeds.repeat(np.diff(picked.offsets)), picked.ends)
    )
    whole = g.state.copy()
    src, dst = (far, near) if end == "v" else (near, far)
    topology = Topology(src, dst, whole.topology.num_src, whole.topology.num_dst)
    if not copy_ndata:
        whole.src.columns, whole.dst.columns = {}, {}
    if not copy_edata:
        whole.edges.columns = {}
    edges = rows_of(whole.edges, to_tensor(picked.eids(), g))
    return Graph(State(topology, whole.src, whole.dst, edges, g.idtype, whole.types)).to(
        output_device
    )
