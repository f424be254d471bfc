"""Which graph of a batch each node and edge belongs to.

A graph's nodes are consecutive. Its edges need not be, since edits add theirs last, so an edge
belongs where its destination does. Only `edge_runs`, the lengths of consecutive runs that a user
has set and the edges' ends contradict, overrule that.
"""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.core.topology import Topology
from minidgl.runtime import private
from minidgl.structure import Array, numpy_view
from minidgl.structure.traced_topology import Traced, run_of_each
from minidgl.structure.typed_state import Etype, Place, Typed, batch_size


def segments(whole: Typed, place: Place) -> Topology:
    """An edge from each row at `place` into its graph: a readout is message passing on it."""
    state = whole.relations[next(iter(whole.relations)) if isinstance(place, str) else place]
    rows, batch = whole.frame(place).rows, state.batch
    if pooled := getattr(state.topology, "pooled", None):  # a part's rows meet other ranks' rows
        return pooled(batch, not isinstance(place, str))

    def make() -> Topology:
        runs = batch and (batch.sizes[place] if isinstance(place, str) else batch.edge_runs)
        if batch is None:
            graphs = torch.zeros(rows, dtype=torch.int32, device=whole.device)
        elif runs is None:
            graphs = segments(whole, whole.ends(state.types)[1]).dst[state.topology.dst]
        elif private.tracing():
            graphs = run_of_each(runs, rows)
        else:
            graphs = torch.repeat_interleave(runs.int(), output_size=rows)
        count = batch_size(whole) if runs is None else runs.shape[0]
        if private.tracing():
            return Traced(graphs, graphs, count, count)
        csc = None
        if runs is not None:  # the rows are in order, and need no sort
            starts = F.pad(runs.cumsum(0, dtype=torch.int32), (1, 0))
            csc = starts, graphs, torch.arange(rows, dtype=torch.int32, device=whole.device)
        # To find out whether a graph is empty, the host would have to wait for the device.
        return Topology.shared(graphs, graphs, count, count, csc, has_zero_in_degree=True)

    if private.tracing():
        return make()
    cache = batch.segments if batch else state.topology.cached("u", numpy_view.new_cache, rows)
    if place not in cache:
        cache[place] = numpy_view.lasting(make)
    return cache[place]


def owners(whole: Typed, place: Place) -> Array:
    """The graph of each row at `place`."""
    return numpy_view.ends(segments(whole, place))[1]


def edge_counts(whole: Typed, etype: Etype) -> Tensor:
    """How many edges of a relation each graph has."""
    return segments(whole, etype).degrees("v")


def crossing(whole: Typed, etype: Etype, src: Array, dst: Array) -> bool:
    """Whether an edge `src[i]` → `dst[i]` would have its ends in two graphs."""
    u, v = whole.ends(etype)
    return bool(whole.sizes and (owners(whole, u)[src] != owners(whole, v)[dst]).any())


def sizes_among(whole: Typed, nodes: Mapping[str, Array]) -> dict[str, Tensor] | None:
    """`sizes` for these nodes alone; None unless this is a batch and they keep its order."""
    found = {}
    for key, ids in nodes.items() if whole.sizes else ():
        if (np.diff(graphs := owners(whole, key).take(ids)) < 0).any():
            return None
        counts = np.bincount(graphs, minlength=batch_size(whole))
        found[key] = numpy_view.tensor(counts, whole.device)
    return found or None
