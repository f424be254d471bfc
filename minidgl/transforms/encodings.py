"""Positional encodings: features that say where in its graph a node is."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.random import next_seed
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.numpy_view import Array
from minidgl.transforms.arguments import ordinary
from minidgl.transforms.distances import adjacency
from minidgl.transforms.modules import BaseTransform

DENSE = 400  # nodes up to which dense eigensolvers are quicker
DIRECTED = 20_000  # nodes up to which a directed graph's dense problem is taken on
BLOCK = 2**20  # probabilities held at once


def lap_pe(g: Graph, k: int, padding: bool = False, return_eigval: bool = False) -> Any:
    """After the lowest, the next `k` eigenvectors of `I - √D⁻¹ A √D⁻¹`, of random sign: `(N, k)`.

    `return_eigval` also returns their eigenvalues, `(k,)`. A graph of `k` nodes or fewer has too
    few, and the rest are 0, with eigenvalues of nan; as in DGL, whatever `padding` says. Of a
    directed graph's, the real parts are taken.

    >>> lap_pe(Graph(([0, 1], [1, 0])), 1, return_eigval=True)[1]
    tensor([2.])
    """
    n, k = ordinary(g, "lap_pe").num_nodes(), checked_count(k, "k")
    vectors, values = np.zeros((n, k), np.float32), np.full(k, np.nan, np.float32)
    if (count := min(k, n - 1)) > 0:
        low, lowest = _lowest(g, count + 1)
        signs = np.random.default_rng(next_seed()).random(count) < 0.5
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
    if not symmetric and n > DIRECTED:
        raise DGLError(
            f"lap_pe takes directed graphs of up to {DIRECTED:,} nodes, but this one has {n:,}. "
            "Make it undirected with minidgl.to_bidirected(g)."
        )
    laplacian = np.eye(n) - smooth
    if symmetric:
        return linalg.eigh(laplacian, subset_by_index=(0, count - 1), check_finite=False)
    values, vectors = np.linalg.eig(laplacian)
    order = values.argsort()[:count]
    return values[order].real, vectors[:, order].real


def _lowest_sparse(laplacian: Any, count: int) -> tuple[Array, Array]:
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import ArpackError, splu

    # On chains and meshes the eigenvalues crowd near 0, so only the inverse tells them apart. But
    # those are cheap to factor, which shows in an order of the nodes that keeps all edges short.
    n, entries, vectors = laplacian.shape[0], laplacian.tocoo(), None
    places = reverse_cuthill_mckee(laplacian, symmetric_mode=True).argsort()
    if abs(places[entries.row] - places[entries.col]).max(initial=0) > 6 * n**0.5:
        with contextlib.suppress(ArpackError):
            vectors = _leading(lambda x: 3 * x - laplacian @ x, n, count, restarts=100)
    if vectors is None:
        shifted = (laplacian + 1e-9 * sparse.eye_array(n)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        vectors = _leading(factors.solve, n, count, restarts=None)
    return (vectors * (laplacian @ vectors)).sum(0), vectors


def _leading(apply: Any, n: int, count: int, restarts: int | None) -> Array:
    """The eigenvectors of a positive operator's `count` largest eigenvalues, largest first.

    Lanczos's method can miss copies of a repeated eigenvalue, as symmetries and components cause.
    So it runs again on the rest of the space, until that holds nothing larger.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    values, vectors, rng = np.empty(0), np.empty((n, 0)), np.random.default_rng(0)

    def on_the_rest(x: Array) -> Array:
        y = apply(x - vectors @ (x @ vectors))
        return y - vectors @ (y @ vectors)

    while True:
        wanted = 1 if len(values) else count
        options = {"v0": rng.normal(size=n), "ncv": max(2 * wanted + 1, 40), "maxiter": restarts}
        operator = LinearOperator((n, n), on_the_rest, dtype=float)
        more, further = eigsh(operator, wanted, which="LA", tol=1e-9, **options)
        if len(values) and more[0] <= values[-1] * (1 + 1e-8):
            return vectors
        values, vectors = np.append(values, more), np.hstack([vectors, further])
        order = (-values).argsort()[:count]
        values, vectors = values[order], vectors[:, order]


def random_walk_pe(g: Graph, k: int, eweight_name: str | None = None) -> Tensor:
    """The chance that a walk from each node is back there after 1, 2, ... `k` steps: `(N, k)`.

    It follows out-edges, in proportion to the field `eweight_name` if that is given.

    >>> random_walk_pe(Graph(([0, 1], [1, 0])), 3)[0]
    tensor([0., 1., 0.])
    """
    n, k = ordinary(g, "random_walk_pe").num_nodes(), checked_count(k, "k")
    src, weights = numpy_view.ends(g.topology)[0], np.ones(g.num_edges())
    if eweight_name is not None:
        weights = numpy_view.array(g.edata[eweight_name].detach().cpu().double()).ravel()
        if len(weights) != len(src):
            shape = tuple(g.edata[eweight_name].shape)
            raise DGLError(f"{eweight_name!r} must hold a number for each edge, but is {shape}.")
    totals = np.bincount(src, weights, n)
    dense = n <= 128 or len(src) > n * n / 32
    step = adjacency(g, dense, weights / np.where(totals == 0, 1, totals)[src])
    found = np.empty((k, n), np.float32)
    if dense:  # the diagonal of a product needs only half of the powers
        low, high = np.eye(n), step
        for i in range(k):
            found[i] = np.einsum("ij,ji->i", low, high)
            low, high = (high, high) if i % 2 == 0 else (low, high @ step)
    else:
        from scipy import sparse

        start = sparse.eye_array(n, format="csc")
        _returns((step.tocsc(), step.T), start, start, found)
    return torch.from_numpy(found.T.copy()).to(g.device)


def _returns(steps: tuple[Any, Any], ahead: Any, behind: Any, out: Array) -> None:
    """Fill `out`, `(steps, walks)`, by extending each walk from its two ends in turn.

    Column `i` of `ahead` and of `behind` holds the chances for walk `i`. They are sparse while
    the walks have met few nodes, and are split when they grow large.
    """
    n, walks = ahead.shape
    for i in range(len(out)):
        if not isinstance(ahead, np.ndarray):
            stored = ahead.nnz + behind.nnz
            filled = stored > n * walks / 16
            if (n * walks if filled else stored) > BLOCK and walks > 1:
                for half in slice(walks // 2), slice(walks // 2, None):
                    _returns(steps, ahead[:, half], behind[:, half], out[i:, half])
                return
            if filled:
                ahead, behind = ahead.toarray("C"), behind.toarray("C")
        steps, ahead, behind = steps[::-1], behind, steps[0] @ ahead
        out[i] = (ahead * behind).sum(0)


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
