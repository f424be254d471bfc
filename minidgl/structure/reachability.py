"""Follow edges from one to the next: line graphs, powers and metapaths."""

from collections.abc import Sequence

import numpy as np

from minidgl.core.topology import Topology
from minidgl.structure import Array, numpy_view
from minidgl.structure.renumber import incident


def line_edges(topology: Topology, backtracking: bool) -> tuple[Array, Array]:
    """The pairs of different edges of which the second starts where the first ends."""
    src, dst = numpy_view.ends(topology)
    counts = numpy_view.array(topology.degrees("u")).take(dst)
    numpy_view.check_size(counts.sum(), "line_graph")
    _, reached, second = incident(topology, "u", dst)
    first = np.arange(len(src), dtype=np.int32).repeat(counts)
    kept = first != second if backtracking else reached != src.repeat(counts)
    return first[kept], second[kept]


def path_edges(topology: Topology, length: int) -> tuple[Array, Array]:
    """The two ends of every path of `length` edges."""
    from scipy.sparse.linalg import matrix_power

    steps, most = numpy_view.matrix(topology, np.float64(1)), 0.0
    counts, reach = np.ones(topology.num_src), np.zeros(topology.num_src, np.int64)
    for _ in range(length):  # how many paths start at each node, and how long the longest is
        before, counts = counts, np.minimum(steps @ counts, 1e100)
        if np.array_equal(before, counts):
            break
        reach, most = reach + (counts > 0), max(most, counts.sum())
    reach[counts > 0] = length
    numpy_view.check_size(total := counts.sum(), "khop_graph", 40)
    if not total:
        return numpy_view.NONE, numpy_view.NONE
    if length < 2 or most <= 4 * max(total, topology.num_edges):
        paths = steps if length == 1 else matrix_power(steps.tocsr(), length)
    else:  # most shorter paths lead nowhere, and might not fit
        paths = steps.multiply(reach >= length - 1).tocsr()
        for left in range(length - 2, -1, -1):
            paths.eliminate_zeros()
            onward = steps.multiply(reach >= left).tocsr()
            onward.eliminate_zeros()
            paths = paths @ onward
    paths = paths.tocoo(copy=False)
    repeats = paths.data.astype(np.int64)
    return paths.row.repeat(repeats), paths.col.repeat(repeats)


def reachable(steps: Sequence[Topology]) -> tuple[Array, Array]:
    """The pairs of nodes that are joined by a path with one edge from each of `steps`."""
    pairs = numpy_view.matrix(steps[0], np.True_).tocsr()
    for step in steps[1:]:
        onward = numpy_view.matrix(step, np.True_).tocsr()
        # Paths are quick to count, but many may join one pair: then go by a sample of the rows.
        if np.diff(onward.indptr).take(pairs.indices).sum(dtype=np.int64) > 2**23:
            count = pairs.shape[0]
            rows = np.random.default_rng(0).integers(count, size=count // 1000 + 9)
            found = sum((pairs[part] @ onward).nnz for part in np.array_split(rows[:256], 8))
            numpy_view.check_size(found / len(rows[:256]) * pairs.shape[0], "The metapath", 16)
        pairs = pairs @ onward
    pairs.sort_indices()
    pairs = pairs.tocoo(copy=False)
    return pairs.row, pairs.col
