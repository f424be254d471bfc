"""The second-order walks of Grover and Leskovec (2016), and walks without their padding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.graph import Graph, ordinary
from minidgl.random import generator
from minidgl.runtime import threads
from minidgl.structure import Array, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.neighbor_sampling import bad_weight, edge_numbers
from minidgl.structure.numpy_view import PIECE
from minidgl.structure.sampling_loops import HEAVIEST
from minidgl.typing import Ids

SHARE = 1024  # walks that draw from one generator, whichever thread runs them
TRIES = 24  # rejected proposals, after which a step weighs all of its edges


def node2vec_random_walk(
    g: Graph,
    nodes: Ids,
    p: float,
    q: float,
    walk_length: int,
    prob: str | None = None,
    return_eids: bool = False,
) -> Tensor | Any:  # a pair, with `return_eids`
    """From each of `nodes`, a walk of `walk_length` out-edges: `(walks, walk_length + 1)`.

    An edge's weight, the field `prob` or else 1, is divided by `p` if it leads back to the previous
    node, and by `q` if it leads to a node without an edge to that one. A walk that ends early is
    padded with -1. `return_eids` also returns the edges, `(walks, walk_length)`.

    >>> import minidgl
    >>> node2vec_random_walk(minidgl.graph(([0, 1], [1, 2])), [0], 1, 1, 3)
    tensor([[ 0,  1,  2, -1]])
    """
    topology = ordinary(g, "node2vec_random_walk").topology
    if not (p > 0 and q > 0):
        raise DGLError(f"p and q must be positive, but are {p!r} and {q!r}.")
    starts = numpy_view.checked(nodes, "nodes", topology.num_src, "nodes")
    length = checked_count(walk_length, "walk_length")
    numpy_view.check_size(len(starts) * length, "node2vec_random_walk", 32)
    traces = np.full((len(starts), length + 1), -1, np.int64)
    traces[:, 0], eids = starts, np.full((len(starts), length * bool(return_eids)), -1, np.int64)
    top = max(1 / p, 1.0, 1 / q)
    # By the distance, 0, 1 or 2, from the previous node.
    bias = float(1 / p / top), float(1 / top), float(1 / q / top)
    index = numpy_view.compressed(topology, "u")
    edges = *index, *(index[:2] if q == 1 else topology.cached("v", _sorted_sources))
    given = np.empty(0, np.float32) if prob is None else edge_numbers(g.state.edges, prob)
    loop, first = numpy_view.loop(_walk, 5 * traces.size), generator()
    seeds = first.integers(2**63, size=(len(starts) - 1) // SHARE) if len(starts) > SHARE else ()
    rngs = [first, *map(np.random.default_rng, seeds)]
    progress = np.zeros((len(rngs), 1), np.int64)

    def run(i: int) -> int:
        rows = slice(i * SHARE, (i + 1) * SHARE)
        return loop(edges, given, bias, rngs[i], traces[rows], eids[rows], progress[i])

    while progress.sum() < len(starts) * length:
        if (bad := max(threads.parallel(run, len(rngs)))) >= 0:
            raise bad_weight(bad, given)
    walks, edges_taken = (numpy_view.tensor(x, g.device, g.idtype) for x in (traces, eids))
    return (walks, edges_taken) if return_eids else walks


def _sorted_sources(topology: Topology, end: str) -> tuple[Array, Array]:
    """Where each node's in-neighbours start, and all of them, each node's in rising order."""
    src, dst = numpy_view.ends(topology)
    starts = numpy_view.offsets(numpy_view.array(topology.degrees(end))).astype(np.int32)
    return starts, np.sort(numpy_view.long(dst) << 32 | src).astype(np.int32)


def _walk(
    edges: Any, weights: Array, bias: Any, rng: Any, traces: Array, taken: Array, done: Array
) -> int:
    """Fill a `PIECE` more of `traces`, and of `taken` if it has columns. `done[0]` counts steps.

    Returns an edge with a bad weight, or -1.
    """
    indptr, others, eids, starts, sources = edges

    def factor(node: int, previous: int, draw: float) -> float:
        """The bias; or if `draw` is on one side of both that it could be, either of those."""
        if previous < 0 or node == previous:
            return 1.0 if previous < 0 else bias[0]
        if bias[1] == bias[2] or (draw >= 0 and (draw < bias[1]) == (draw < bias[2])):
            return bias[2]
        near = sources[starts[previous] : starts[previous + 1]]
        at = np.searchsorted(near, node)
        return bias[1] if at < len(near) and near[at] == node else bias[2]

    sums = np.empty(0)  # the running sums of a node's weights, which are kept for its next visit
    known = dict([(np.int64(-1), sums)])
    work = 0
    # All walks take each step together, so that their waits for memory overlap.
    for step in range(done[0] // len(traces) + 1, traces.shape[1]):
        for walk in range(done[0] % len(traces), len(traces)):
            if work > 8 * PIECE:
                return -1
            done[0], work = done[0] + 1, work + 32
            node, previous = traces[walk, step - 1], traces[walk, step - 2] if step > 1 else -1
            if node < 0:
                continue
            first, stop, chosen = int(indptr[node]), int(indptr[node + 1]), -1
            degree = stop - first
            if len(weights) and node not in known:
                sums, total, work = np.empty(degree), 0.0, work + min(degree, PIECE)
                for i in range(degree):
                    weight = np.float64(weights[eids[first + i]])
                    if not 0 <= weight <= HEAVIEST:
                        return int(eids[first + i])
                    sums[i] = total = total + weight
                known[np.int64(node)] = sums
            sums = known[node] if len(weights) else sums
            if degree == 0 or (len(weights) and sums[degree - 1] == 0):
                continue
            for _ in range(TRIES):
                if len(weights):
                    spot, draw = rng.random() * sums[degree - 1], rng.random()
                    at = first + int(np.searchsorted(sums, spot, "right"))
                else:
                    spot = rng.random() * degree  # its fraction is a second random number
                    at, draw = first + int(spot), spot - int(spot)
                if at < stop and draw < factor(others[at], previous, draw):
                    chosen = at
                    break
            total, work = 0.0, work + 4 * degree * (chosen < 0)
            for at in range(first, stop if chosen < 0 else first):
                chance = np.float64(weights[eids[at]]) / sums[degree - 1] if len(weights) else 1.0
                chance *= factor(others[at], previous, -1.0)
                total += chance
                if rng.random() * total < chance:
                    chosen = at
            if chosen >= 0:
                traces[walk, step] = others[chosen]
                if taken.shape[1]:
                    taken[walk, step - 1] = eids[chosen]
    return -1


def pack_traces(traces: Tensor, types: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`random_walk`'s result unpadded: the nodes, their types, each walk's length and start.

    >>> pack_traces(torch.tensor([[4, 5, -1], [6, 7, 8]]), torch.zeros(3, dtype=torch.int64))[::2]
    (tensor([4, 5, 6, 7, 8]), tensor([2, 3]))
    """
    if not all(isinstance(x, Tensor) for x in (traces, types)) or (
        traces.dim() != 2 or types.shape != traces.shape[1:]
    ):
        shapes = [tuple(x.shape) if isinstance(x, Tensor) else type(x) for x in (traces, types)]
        raise DGLError(f"traces and types must be (walks, length) and (length,), not {shapes}.")
    nodes, kinds = numpy_view.array(traces), numpy_view.array(types)
    found = numpy_view.loop(_packed, nodes.size)(nodes, kinds)
    return tuple(torch.from_numpy(x).to(traces.device) for x in found)  # type: ignore[return-value]


def _packed(nodes: Array, kinds: Array) -> tuple[Array, ...]:
    ids, types, filled = np.empty(nodes.size, nodes.dtype), np.empty(nodes.size, kinds.dtype), 0
    lengths, starts = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for walk in range(len(nodes)):
        starts[walk] = filled
        for step in range(len(kinds)):
            if nodes[walk, step] == -1:
                break
            ids[filled], types[filled] = nodes[walk, step], kinds[step]
            filled += 1
        lengths[walk] = filled - starts[walk]
    return ids[:filled], types[:filled], lengths, starts
