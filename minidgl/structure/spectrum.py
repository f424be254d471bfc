"""The largest eigenvalue of the normalised Laplacian, for each graph of a batch."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.structure import Array, numpy_view

DENSE = 128  # nodes up to which finding every eigenvalue is quicker than iterating for one
STEPS = 3000  # of Lanczos's method, whose error is about 2 / STEPS² however close eigenvalues lie
DIRECTED = 1000  # nodes up to which a directed graph's dense problem takes about a second


def lambda_max(topology: Topology, sizes: Array) -> Array:
    """For `I - √D⁻¹ A √D⁻¹` of each run of `sizes[i]` nodes, with D the in-degrees."""
    src, dst = numpy_view.ends(topology)
    norm = numpy_view.array(topology.degrees("v")).clip(1) ** -0.5
    matrix = numpy_view.matrix(topology, norm.take(src) * norm.take(dst)).T.tocsr()
    runs = pairwise(numpy_view.offsets(sizes).tolist())
    return np.array([_largest(matrix[i:j, i:j]) if i < j else 0.0 for i, j in runs])


def _dense(matrix: Any) -> float:
    laplacian = np.eye(matrix.shape[0]) - matrix.toarray()
    if np.array_equal(laplacian, laplacian.T):
        return np.linalg.eigvalsh(laplacian)[-1]
    return max(np.linalg.eigvals(laplacian), key=abs).real


def _largest(matrix: Any) -> float:
    """The eigenvalue of largest size of `I - matrix`."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import ArpackError, eigs

    if (size := matrix.shape[0]) <= DENSE:
        return _dense(matrix)
    if (matrix != matrix.T).nnz:  # only edges on cycles bear on the eigenvalues
        labels, entries = connected_components(matrix, connection="strong")[1], matrix.tocoo()
        entries.data = entries.data * (labels[entries.row] == labels[entries.col])
        matrix = entries.tocsr()
    laplacian = sparse.eye_array(size, format="csr") - matrix
    start = np.random.default_rng(0).normal(size=size)
    if not (matrix != matrix.T).nnz:
        return _lanczos(laplacian, start)
    options = {"v0": start, "tol": 1e-8, "maxiter": 1000, "return_eigenvectors": False}
    try:
        return eigs(laplacian, 1, **options)[0].real
    except ArpackError:
        if size <= DIRECTED:
            return _dense(matrix)
    # On a long cycle they crowd below their bound of 2, and the inverse tells them apart.
    with suppress(ArpackError):
        [value] = eigs(laplacian.tocsc(), 1, sigma=2 + 1e-6, **options)
        if abs(value) > 2 - 1e-5:
            return value.real
    raise DGLError(
        f"laplacian_lambda_max cannot tell apart the largest eigenvalues of a directed graph of "
        f"{size:,} nodes. Use their bound, 2, or make the graph "
        "undirected with minidgl.to_bidirected(g)."
    )


def _lanczos(matrix: Any, start: Array) -> float:
    """The largest eigenvalue of a symmetric matrix, in at most `STEPS` products.

    ARPACK waits for the eigenvector, which on a chain or a mesh comes far later than the value.
    """
    from scipy.linalg import eigh_tridiagonal

    alphas, betas, before, vector = [], [0.0], start, start / np.linalg.norm(start)
    for step in range(STEPS):
        following = matrix @ vector - betas[-1] * before
        alphas.append(following @ vector)
        following -= alphas[-1] * vector
        betas.append(float(np.linalg.norm(following)))
        if step % (10 if step < 200 else 200) == 9 or betas[-1] < 1e-8 or step == STEPS - 1:
            last = step, step
            [value], ritz = eigh_tridiagonal(alphas, betas[1:-1], select="i", select_range=last)
            if betas[-1] * abs(ritz[-1, 0]) < 1e-8:  # the norm of the residual
                break
        before, vector = vector, following / betas[-1]
    return value
