"""`smoothing`: node features after K rounds of SGC's propagation, with a slider for K."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn import SGConv
from minidgl.nn.cache import LastResult
from minidgl.teaching.layout import around, positions
from minidgl.teaching.operator_steps import Dice
from minidgl.teaching.panels import Panel
from minidgl.teaching.replay import sandbox
from minidgl.teaching.step import typical
from minidgl.teaching.view import View

KS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)
MAX_DRAWN, MAX_POINTS, MAX_PAIRS = 120, 600, 20_000
_FIXED = (
    "A layer with a weight for each hop, such as TAGConv or ChebConv, has only the K that it was "
    "made with. Look at the features alone with smoothing(g, x)."
)


def smoothing(
    what: Graph | nn.Module,
    /,
    *args: Any,
    labels: Tensor | None = None,
    mask: Tensor | None = None,
    ks: Sequence[int] = KS,
) -> "Smoothing":
    """Watch features smooth, and then over-smooth, as the number of hops K takes each of `ks`.

    `smoothing(g, x)` shows SGC's features, on `g` with a self-loop at each node.
    `smoothing(model, g, x)` calls `model(g, x)` with K in place of each attribute `k`, `K` or
    `_k` of its layers, and leaves the model as it was. `labels`, a class for each node, colour
    the points, and give a model's accuracy on the nodes of `mask`.

    >>> import torch, minidgl
    >>> found = smoothing(minidgl.data.KarateClubDataset()[0], torch.eye(34), ks=[0, 2, 128])
    >>> [round(x, 2) for x in found.overall]
    [0.97, 0.64, 0.0]
    """
    g, x = (*(args if isinstance(what, nn.Module) else (what, *args)), None, None)[:2]
    if not isinstance(g, Graph) or not (isinstance(what, nn.Module) or isinstance(x, Tensor)):
        raise DGLError("Use smoothing(g, x), or smoothing(model, g, x) with an nn.Module.")
    if len(g.canonical_etypes) > 1 or g.is_unibipartite or g.num_nodes() < 2:
        raise DGLError(f"g must have one relation on one set of two nodes or more, but is {g!r}.")
    for name, value in ("x", x if what is g else None), ("labels", labels), ("mask", mask):
        if value is not None and getattr(value, "shape", ())[:1] != (g.num_nodes(),):
            raise DGLError(f"{name} must be a tensor with a row for each of {g.num_nodes()} nodes.")
    if labels is not None and (labels.is_floating_point() or labels.numel() != g.num_nodes()):
        raise DGLError("labels must hold one integer for each node: its class.")
    ks = list(ks)
    if not ks or not all(isinstance(k, int) and k >= 0 for k in ks):
        raise DGLError(f"ks is {ks}; give one or more integers of at least 0.")
    ks, labels = sorted(set(ks)), None if labels is None else labels.flatten().long().cpu()
    tested = slice(None) if mask is None else mask.flatten().bool().cpu()

    src, dst = (ids.long().cpu() for ids in g.remove_self_loop().edges())
    dice, n = torch.Generator().manual_seed(0), g.num_nodes()
    pairs = torch.randperm(len(src), generator=dice)[:MAX_PAIRS]
    drawn = torch.arange(n)
    if n > MAX_DRAWN:
        drawn = around(src, dst, typical(drawn, dst.bincount(minlength=n)), MAX_DRAWN)
    others = torch.randperm(n, generator=dice)
    shown = torch.cat([drawn, others[~torch.isin(others, drawn)]])[:MAX_POINTS]
    linked, overall, accuracy, points = [], [], [], list[Tensor]()
    with torch.no_grad():
        for h, output in (
            _of_model(what, args, ks) if isinstance(what, nn.Module) else _of_graph(g, x, ks)
        ):
            if len(h) != n:
                raise DGLError(f"The layer that has a K returns {len(h)} rows, not one per node.")
            # Only directions count: in the end, a row's length is a function of its degree.
            h = h.to_dense().reshape(n, -1).float().cpu()
            if not h.isfinite().all():
                raise DGLError(f"With K = {ks[len(points)]}, the features hold NaN or infinity.")
            h = F.normalize(h)
            centred = h - h.mean(0)
            linked.append(
                float((h[src[pairs]] - h[dst[pairs]]).square().sum()) / max(1, 2 * len(pairs))
            )
            overall.append(float(centred.square().sum()) / n)
            points.append(_projected(centred[shown], points[-1] if points else None))
            if labels is not None and isinstance(output, Tensor) and output.shape[:-1] == (n,):
                accuracy.append(float((output.argmax(1).cpu() == labels)[tested].float().mean()))
    rows = torch.full((n,), -1).index_put((drawn,), torch.arange(len(drawn)))
    edges = {
        (min(e), max(e))
        for e in zip(
            *(rows[ids[(rows[src] >= 0) & (rows[dst] >= 0)]].tolist() for ids in (src, dst))
        )
    }
    picture = _Picture(
        n, len(drawn), sorted(edges), points, None if labels is None else labels[shown]
    )
    return Smoothing(ks, linked, overall, accuracy, picture)


def _of_graph(g: Graph, x: Any, ks: list[int]) -> Iterator[tuple[Tensor, None]]:
    g, done = g.remove_self_loop().add_self_loop(), 0
    h = x.to_dense().reshape(len(x), -1).float()
    norm = g.in_degrees().float().pow(-0.5).unsqueeze(1)
    for k in ks:
        for _ in range(k - done):
            h = norm * ops.copy_u_sum(g, norm * h)
        done = k
        yield h, None


def _of_model(model: nn.Module, args: tuple, ks: list[int]) -> Iterator[tuple[Tensor, Any]]:
    """For each K, the features in the last layer that has one, and the model's output."""
    dials = [
        (m, a) for m in model.modules() for a in ("k", "K", "_k") if type(vars(m).get(a)) is int
    ]
    if not dials:
        raise DGLError(
            f"No layer of this {type(model).__name__} has a number of hops, as SGConv "
            "has. Keep yours in `self.k`, or look at the features alone with smoothing(g, x)."
        )
    layer, seen, first, changes = dials[-1][0], list[Any](), torch.empty(0), False
    for k in ks:
        if isinstance(layer, SGConv):  # before its weights
            hook = layer.fc.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        else:
            hook = layer.register_forward_hook(lambda *call: seen.append(call[-1]))
        with hook, sandbox(Dice(), [*model.modules()]):
            model.eval()
            for module, attribute in dials:
                setattr(module, attribute, k)
                for name, x in vars(module).items():  # what a cache holds is for another K
                    vars(module)[name] = LastResult(False) if isinstance(x, LastResult) else x
            try:
                output = model(*(x.local_var() if isinstance(x, Graph) else x for x in args))
            except (RuntimeError, IndexError) as error:
                raise DGLError(f"The model fails with K = {k}: {error}. {_FIXED}") from error
        if not seen or not isinstance(seen[-1], Tensor):
            raise DGLError(
                f"{type(layer).__name__} has the K, but was not called or gave no tensor."
            )
        h = seen.pop()
        first = h if k == ks[0] else first
        changes = changes or not torch.equal(h, first)
        yield h, output
    if len(ks) > 1 and not changes:
        raise DGLError(f"{type(layer).__name__} gives the same result for every K. {_FIXED}")


def _projected(rows: Tensor, before: Tensor | None) -> Tensor:
    """`rows` on their three main axes, as widely spread as they are, and turned like `before`."""
    gram = (rows @ rows.T).double()
    # One-hot features have no main axes. A little noise picks some that show no false order.
    noise = torch.randn(gram.shape, generator=torch.Generator().manual_seed(0))
    values, vectors = torch.linalg.eigh(gram + 1e-5 * gram.abs().max() * (noise + noise.T))
    points = (vectors * values.clamp(min=0).sqrt()).flip(1)[:, :3].float()
    points = F.pad(points, (0, 3 - points.shape[1]))
    points *= rows.norm() / points[:, :2].norm().clamp(min=1e-12)
    if before is not None:  # so that the cloud does not spin from one K to the next
        for axes in slice(0, 2), slice(2, 3):
            u, _, v = torch.linalg.svd(points[:, axes].T @ before[:, axes])
            points[:, axes] = points[:, axes] @ u @ v
    return points


@dataclass
class _Picture:
    nodes: int
    drawn: int  # the first so many points are the nodes of the drawn graph
    edges: list[tuple[int, int]]
    points: list[Tensor]
    labels: Tensor | None


@dataclass(repr=False, eq=False)
class Smoothing(View):
    """What `smoothing` found. Print it, leave it as a notebook cell's value, or `save` it."""

    _title, _script = "Smoothing, as K grows", "smoothing.js"

    ks: list[int]
    """The values of K."""
    linked: list[float]
    """For each K, how much linked nodes differ on average: 1 − their cosine similarity."""
    overall: list[float]
    """The same for any two nodes. Near 0, the features have over-smoothed."""
    accuracy: list[float]
    """The share of nodes that the model, as it was trained, gets right; empty without `labels`."""
    _picture: _Picture

    def _series(self) -> dict[str, list[float]]:
        found = {"linked nodes differ by": self.linked, "any two differ by": self.overall}
        return found | ({"accuracy, as trained": self.accuracy} if self.accuracy else {})

    def __repr__(self) -> str:
        series = self._series()
        rows = [[str(k), *(f"{x[i]:.3f}" for x in series.values())] for i, k in enumerate(self.ks)]
        caption = "Two nodes differ by 1 − the cosine similarity of their features."
        return str(Panel("Smoothing", caption, ["K", *series], rows))

    def _data(self) -> dict[str, Any]:
        picture = self._picture
        at = positions(range(picture.drawn), picture.edges)
        points = torch.stack(picture.points)
        reach = points[..., :2].abs().flatten().quantile(0.998).clamp(min=1e-6)
        classes = None if picture.labels is None else picture.labels.unique(return_inverse=True)
        return {
            "ks": self.ks,
            "series": [[name, [round(v, 3) for v in x]] for name, x in self._series().items()],
            "nodes": picture.nodes,
            "at": [[round(float(x), 3) for x in at[v]] for v in range(picture.drawn)],
            "edges": picture.edges,
            "points": (100 * points / reach).round().clamp(-100, 100).long().tolist(),
            "classes": classes and classes[0].tolist(),
            "labels": classes and classes[1].tolist(),
        }
