"""The largest eigenvalue of the normalised Laplacian, for each graph of a batch."""

import numpy as np

from minidgl.core.topology import Topology
from minidgl.structure import numpy_view
from minidgl.structure.numpy_view import Array

DENSE = 128  # nodes up to which finding every eigenvalue is quicker than iterating for one


def lambda_max(topology: Topology, sizes: Array) -> Array:
    """For `I - √D⁻¹ A √D⁻¹` of each run of `sizes[i]` nodes, with D the in-degrees."""
    src, dst = numpy_view.ends(topology)
    norm = numpy_view.array(topology.degrees("v")).clip(1) ** -0.5
    owner = np.arange(len(sizes)).repeat(sizes).take(dst)
    first, weights = (sizes.cumsum() - sizes).take(owner), norm.take(src) * norm.take(dst)
    rows, columns, found = dst - first, src - first, np.zeros(len(sizes))
    order = np.argsort(owner, kind="stable")
    counts = np.bincount(owner, minlength=len(sizes))
    starts = counts.cumsum() - counts
    for size in set(sizes.tolist()) - {0}:
        alike = (sizes == size).nonzero()[0]
        step = 1 if size > DENSE else 2**22 // size**2
        for graphs in (alike[i : i + step] for i in range(0, len(alike), step)):
            at = order.take(numpy_view.ranges(starts[graphs], counts[graphs]))
            if size > DENSE:
                found[graphs] = _sparse(rows[at], columns[at], weights[at], size)
            else:
                layers = np.arange(len(graphs)).repeat(counts[graphs])
                cells = (layers * size + rows[at]) * size + columns[at]
                stack = np.bincount(cells, weights[at], len(graphs) * size**2)
                found[graphs] = _dense(np.eye(size) - stack.reshape(-1, size, size))
    return found


def _dense(laplacians: Array) -> Array:
    if np.array_equal(laplacians, laplacians.swapaxes(1, 2)):
        return np.linalg.eigvalsh(laplacians)[:, -1]
    values = np.linalg.eigvals(laplacians)
    return values[np.arange(len(values)), abs(values).argmax(1)].real


def _sparse(rows: Array, columns: Array, weights: Array, size: int) -> float:
    from scipy import sparse
    from scipy.sparse.linalg import eigs, eigsh

    ends = rows.astype(np.int32), columns.astype(np.int32)
    laplacian = sparse.eye_array(size, format="csr") - sparse.csr_array(
        (weights, ends), (size,) * 2
    )
    if laplacian.nnz == 0:
        return 0.0
    start = np.random.default_rng(0).random(size)
    solve = eigs if (laplacian != laplacian.T).nnz else eigsh
    return solve(laplacian, 1, v0=start, tol=1e-8, return_eigenvectors=False)[0].real
