"""Positional encodings: features that say where in its graph a node is."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph, ordinary
from minidgl.random import generator
from minidgl.structure import Array, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.neighbor_sampling import edge_numbers
from minidgl.structure.sampling_loops import HEAVIEST
from minidgl.transforms.distances import adjacency
from minidgl.transforms.modules import BaseTransform

__all__ = ["LapPE", "LaplacianPE", "RandomWalkPE", "lap_pe", "laplacian_pe", "random_walk_pe"]

DENSE = 400  # nodes up to which dense eigensolvers are quicker
# The most nodes of a directed graph for which LAPACK takes a second; for which it takes half a
# minute; and for which Arnoldi's method is tried.
QUICK, SLOW, DIRECTED = 1000, 3000, 10_000
CORE = 20_000  # the side of a dense square that takes about ten minutes to factor
BLOCK = 2**20  # probabilities held at once
WORK = 1e12  # products that random_walk_pe takes on, which is about ten minutes of them


def lap_pe(g: Graph, k: int, padding: bool = False, return_eigval: bool = False) -> Tensor | Any:
    """After the lowest, the next `k` eigenvectors of `I - √D⁻¹ A √D⁻¹`, of random sign: `(N, k)`.

    `return_eigval` also returns their eigenvalues, `(k,)`. A graph of `k` nodes or fewer has too
    few, and the rest are 0, with eigenvalues of nan; as in DGL, whatever `padding` says. Of a
    directed graph's, the real parts are taken; one of over 3,000 nodes may be refused.

    >>> lap_pe(Graph(([0, 1], [1, 0])), 1, return_eigval=True)[1]
    tensor([2.])
    """
    n, k = ordinary(g, "lap_pe").num_nodes(), checked_count(k, "k")
    vectors, values = np.zeros((n, k), np.float32), np.full(k, np.nan, np.float32)
    if (count := min(k, n - 1)) > 0:
        low, lowest = _lowest(g, count + 1)
        signs = generator().random(count) < 0.5
        values[:count], vectors[:, :count] = low[1:], lowest[:, 1:] * (2 * signs - 1)
    found = torch.from_numpy(vectors).to(g.device)
    return (found, torch.from_numpy(values).to(g.device)) if return_eigval else found


def _lowest(g: Graph, count: int) -> tuple[Array, Array]:
    """That many of the normalised Laplacian's eigenvalues, rising, and their eigenvectors."""
    from scipy import linalg, sparse

    n, norm = g.num_nodes(), numpy_view.array(g.in_degrees()).clip(1) ** -0.5
    src, dst = numpy_view.ends(g.topology)
    dense = n <= max(DENSE, 10 * count)
    smooth = adjacency(g, dense, norm[src] * norm[dst])
    symmetric = abs(smooth - smooth.T).max() < 1e-12
    if symmetric and not dense:
        return _lowest_sparse(sparse.eye_array(n, format="csr") - smooth, count)
    if symmetric:
        return linalg.eigh(np.eye(n) - smooth, subset_by_index=(0, count - 1), check_finite=False)
    basis = _dominant_subspace(smooth, count) if QUICK < n <= DIRECTED and not dense else None
    if basis is not None:
        values, vectors = np.linalg.eig(basis.T @ (basis - smooth @ basis))
        vectors = basis @ vectors
        largest = vectors[abs(vectors).argmax(0), np.arange(len(values))]
        vectors *= abs(largest) / largest  # the phase that LAPACK gives, on which real parts depend
    elif n <= SLOW:
        values, vectors = _interruptibly(np.linalg.eig, n > QUICK, np.eye(n) - smooth)
    else:
        raise DGLError(
            f"lap_pe takes any directed graph of up to {SLOW:,} nodes, and a well-connected one of "
            f"up to {DIRECTED:,}, but this one has {n:,}. Make it undirected with "
            "minidgl.to_bidirected(g)."
        )
    order = values.argsort()[:count]
    return values[order].real, vectors[:, order].real


def _interruptibly(function: Callable[..., Any], slow: bool, *args: Any, **kwargs: Any) -> Any:
    """The call's result. If it is `slow` it runs on another thread, so this one hears Ctrl-C."""
    from multiprocessing.pool import ThreadPool

    if not slow:
        return function(*args, **kwargs)
    with ThreadPool(1) as pool:
        return pool.apply(function, args, kwargs)


def _dominant_subspace(matrix: Any, count: int) -> Array | None:
    """An orthonormal basis that holds the eigenvectors of the `count` largest real parts.

    None if Arnoldi's method fails, or is not to be trusted, as where few nodes are on a cycle.
    Like `_leading`, it runs again on the rest of the space until that holds nothing larger.
    """
    from scipy.linalg import orth
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import ArpackError, eigs

    n, rng = matrix.shape[0], np.random.default_rng(0)
    if np.bincount(connected_components(matrix, connection="strong")[1]).max() < 0.9 * n:
        return None
    basis, found, wanted = np.empty((n, 0)), np.empty(0), count + 8  # spare ones help it converge
    options = {"ncv": 2 * wanted + 40, "tol": 1e-9, "maxiter": 200}
    while True:
        # The shift keeps all eigenvalues above the 0 that deflation gives to those found.
        operator = _deflated(lambda x: x + matrix @ x, basis)
        try:
            values, vectors = eigs(operator, wanted, which="LR", v0=rng.normal(size=n), **options)
        except ArpackError:
            return None
        if len(found) and values.real.max() <= np.sort(found)[-count] + 1e-8:
            return basis
        found = np.append(found, values.real)
        basis = orth(np.hstack([basis, vectors.real, vectors.imag]), 1e-7)


def _deflated(apply: Callable[[Array], Array], basis: Array) -> Any:
    """`apply` as an operator on the complement of an orthonormal `basis`."""
    from scipy.sparse.linalg import LinearOperator

    def on_the_rest(x: Array) -> Array:
        y = apply(x - basis @ (x @ basis))
        return y - basis @ (y @ basis)

    return LinearOperator((len(basis),) * 2, on_the_rest, dtype=float)


def _lowest_sparse(laplacian: Any, count: int) -> tuple[Array, Array]:
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import ArpackError, splu

    # On chains and meshes the eigenvalues crowd near 0, so only the inverse tells them apart. But
    # those are cheap to factor, which shows in an order of the nodes that keeps all edges short.
    n, entries, vectors = laplacian.shape[0], laplacian.tocoo(), None
    places = reverse_cuthill_mckee(laplacian, symmetric_mode=True).argsort()
    band = abs(places[entries.row] - places[entries.col]).max(initial=0)
    core = min(band, laplacian.nnz // 2 - n)  # factors fill in a square of about this side
    if band > 6 * n**0.5:
        with contextlib.suppress(ArpackError):
            vectors = _leading(lambda x: 3 * x - laplacian @ x, n, count, restarts=100)
    if vectors is None and core > CORE:
        raise DGLError(
            "lap_pe cannot tell apart this graph's lowest eigenvalues, as when long chains hang "
            "from a large, well-connected part. Apply it to subgraphs, or use random_walk_pe."
        )
    if vectors is None:
        shifted, options = (laplacian + 1e-9 * sparse.eye_array(n)).tocsc(), {"SymmetricMode": True}
        factors = _interruptibly(splu, n > QUICK, shifted, "MMD_AT_PLUS_A", 0, options=options)
        vectors = _leading(factors.solve, n, count, restarts=None)
    return (vectors * (laplacian @ vectors)).sum(0), vectors


def _leading(apply: Any, n: int, count: int, restarts: int | None) -> Array:
    """The eigenvectors of a positive operator's `count` largest eigenvalues, largest first.

    Lanczos's method can miss copies of a repeated eigenvalue, as symmetries and components cause.
    So it runs again on the rest of the space, until that holds nothing larger.
    """
    from scipy.sparse.linalg import eigsh

    values, vectors, rng = np.empty(0), np.empty((n, 0)), np.random.default_rng(0)
    while True:
        wanted = 1 if len(values) else count
        options = {"v0": rng.normal(size=n), "ncv": max(2 * wanted + 1, 40), "maxiter": restarts}
        more, further = eigsh(_deflated(apply, vectors), wanted, which="LA", tol=1e-9, **options)
        if len(values) and more[0] <= values[-1] * (1 + 1e-8):
            return vectors
        values, vectors = np.append(values, more), np.hstack([vectors, further])
        order = (-values).argsort()[:count]
        values, vectors = values[order], vectors[:, order]


def random_walk_pe(g: Graph, k: int, eweight_name: str | None = None) -> Tensor:
    """The chance that a walk from each node is back there after 1, 2, ... `k` steps: `(N, k)`.

    It follows out-edges, in proportion to the field `eweight_name` if that is given. The
    time grows with the nodes times the number that each reaches in `k / 2` steps.

    >>> random_walk_pe(Graph(([0, 1], [1, 0])), 3)[0]
    tensor([0., 1., 0.])
    """
    n, k = ordinary(g, "random_walk_pe").num_nodes(), checked_count(k, "k")
    src, weights = numpy_view.ends(g.topology)[0], np.ones(g.num_edges())
    if eweight_name is not None:
        weights = edge_numbers(g.state.edges, eweight_name, "eweight_name").astype(float)
        if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= HEAVIEST)))):
            raise DGLError(
                f"{eweight_name!r} is {weights[bad[0]]} on edge {bad[0]}, but a walk's weights "
                "must be finite and not negative. Take their abs() or clamp(min=0) first."
            )
    totals = np.bincount(src, weights, n)
    dense = n <= 128 or (n <= SLOW and len(src) > n * n / 32)
    step = adjacency(g, dense, weights / np.where(totals == 0, 1, totals)[src])
    found = np.empty((k, n), np.float32)
    if dense:  # the diagonal of a product needs only half of the powers
        low, high = np.eye(n), step
        for i in range(k):
            found[i] = np.einsum("ij,ji->i", low, high)
            low, high = (high, high) if i % 2 == 0 else (low, high @ step)
    else:
        _sparse_returns(step, found)
    return torch.from_numpy(found.T.copy()).to(g.device)


def _sparse_returns(step: Any, out: Array) -> None:
    """Fill `out`, `(k, N)`, with the diagonals of the powers of the CSR matrix `step`.

    Through a hub all walks would meet all nodes, so the walks that enter one are summed apart.
    """
    from scipy import sparse

    k, n = out.shape
    is_hub = np.diff(step.indptr) * np.bincount(step.indices, minlength=n) > step.nnz + n
    around = step.copy()  # the steps that enter no hub
    around.data[is_hub[around.indices]] = 0
    around.eliminate_zeros()
    steps, start = (around.tocsc(), around.T), sparse.eye_array(n, format="csc")
    if n * step.nnz * k > WORK:  # a bound: a few walks show what it will really take
        some = start[:, np.random.default_rng(0).integers(n, size=16)]
        if (work := _returns(steps, some, some, np.empty((k, 16))) * n / 16) > WORK:
            raise DGLError(
                f"random_walk_pe would need {work:.0e} products, since walks of k={k} steps reach "
                f"much of these {n:,} nodes. Lower k, or apply it to subgraphs."
            )
    _returns(steps, start, start, out)
    for hub in np.flatnonzero(is_hub):
        # The chances of entering it first at step i + 1, and of being at a node i steps after it.
        into, onward, at_hub = np.empty((k, n)), np.empty((k, n)), np.arange(n) == hub
        for i in range(k):
            into[i] = around @ into[i - 1] if i else step @ at_hub
            onward[i] = onward[i - 1] @ step if i else at_hub
            out[i] += np.einsum("tn,tn->n", into[: i + 1], onward[i::-1])


def _returns(steps: tuple[Any, Any], ahead: Any, behind: Any, out: Array) -> int:
    """Fill `out`, `(steps, walks)`, by extending each walk from its two ends in turn.

    Column `i` of `ahead` and of `behind` holds the chances for walk `i`. They are sparse while
    the walks have met few nodes, and are split when they grow large. Returns the work done.
    """
    (n, walks), work = ahead.shape, 0
    for i in range(len(out)):
        if not isinstance(ahead, np.ndarray):
            stored = ahead.nnz + behind.nnz
            filled = stored > n * walks / 16
            if (n * walks if filled else stored) > BLOCK and walks > 1:
                for half in slice(walks // 2), slice(walks // 2, None):
                    work += _returns(steps, ahead[:, half], behind[:, half], out[i:, half])
                return work
            if filled:
                ahead, behind = ahead.toarray("C"), behind.toarray("C")
        steps, ahead, behind = steps[::-1], behind, steps[0] @ ahead
        out[i] = (ahead * behind).sum(0)
        work += steps[0].nnz * walks if isinstance(behind, np.ndarray) else 32 * behind.nnz
    return work


class LapPE(BaseTransform):
    """Store `lap_pe` in `ndata[feat_name]`, and its eigenvalues on each node as `eigval_name`."""

    def __init__(
        self, k: int, feat_name: str = "PE", eigval_name: str | None = None, padding: bool = False
    ) -> None:
        self.k, self.feat_name, self.eigval_name, self.padding = k, feat_name, eigval_name, padding

    def __call__(self, g: Graph) -> Graph:
        vectors, values = lap_pe(g, self.k, self.padding, return_eigval=True)
        if self.eigval_name:
            g.ndata[self.eigval_name] = values.repeat(len(vectors), 1)
        g.ndata[self.feat_name] = vectors
        return g


class RandomWalkPE(BaseTransform):
    """Store `random_walk_pe` in `ndata[feat_name]`."""

    def __init__(self, k: int, feat_name: str = "PE", eweight_name: str | None = None) -> None:
        self.k, self.feat_name, self.eweight_name = k, feat_name, eweight_name

    def __call__(self, g: Graph) -> Graph:
        g.ndata[self.feat_name] = random_walk_pe(g, self.k, self.eweight_name)
        return g


laplacian_pe, LaplacianPE = lap_pe, LapPE  # their names before DGL 1.1
