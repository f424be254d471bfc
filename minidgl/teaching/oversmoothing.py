"""`smoothing`: node features after K rounds of SGC's propagation, with a slider for K."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError, check_count
from minidgl.graph import Graph
from minidgl.nn import SGConv
from minidgl.teaching.placement import around, positions, typical
from minidgl.teaching.sandbox import sandbox
from minidgl.teaching.showing import View
from minidgl.teaching.text import Panel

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
    if not (ks := sorted({check_count("One of ks", k, 0) for k in ks})):
        raise DGLError("ks is empty; give one or more numbers of hops.")
    labels = None if labels is None else labels.flatten().long().cpu()
    tested = slice(None) if mask is None else mask.flatten().bool().cpu()

    src, dst = (ids.long().cpu() for ids in g.remove_self_loop().edges())
    generator, n = torch.Generator().manual_seed(0), g.num_nodes()
    pairs = torch.randperm(len(src), generator=generator)[:MAX_PAIRS]
    drawn = torch.arange(n)
    if n > MAX_DRAWN:
        drawn = around(src, dst, typical(drawn, dst.bincount(minlength=n)), MAX_DRAWN)
    others = torch.randperm(n, generator=generator)
    shown = torch.cat([drawn, others[~torch.isin(others, drawn)]])[:MAX_POINTS]
    linked, overall, accuracy, points = [], [], [], list[Tensor]()
    runs = _of_model(what, args, ks) if isinstance(what, nn.Module) else _of_graph(g, x, ks)
    with torch.no_grad():
        for h, output in runs:
            # Only directions count: in the end, a row's length is a function of its degree.
            h = h.to_dense().reshape(n, -1).float().cpu()
            if not h.isfinite().all():
                raise DGLError(f"With K = {ks[len(points)]}, the features hold NaN or infinity.")
            h = F.normalize(h)
            centred = h - h.mean(0)
            gaps = h[src[pairs]] - h[dst[pairs]]
            linked.append(float(gaps.square().sum()) / max(1, 2 * len(pairs)))
            overall.append(float(centred.square().sum()) / n)
            points.append(_projected(centred[shown], points[-1] if points else None))
            if labels is not None and isinstance(output, Tensor) and output.shape[:-1] == (n,):
                accuracy.append(float((output.argmax(1).cpu() == labels)[tested].float().mean()))
    picture = _picture(g, drawn, points, None if labels is None else labels[shown])
    return Smoothing(ks, linked, overall, accuracy, picture)


def _picture(g: Graph, drawn: Tensor, points: list[Tensor], labels: Tensor | None) -> dict:
    """For web/smoothing.js. The first of the `points` are those of the nodes `drawn`."""
    ends = g.subgraph(drawn.to(g.device, g.idtype)).edges()
    edges = sorted({(min(e), max(e)) for e in torch.stack(ends, 1).tolist() if e[0] != e[1]})
    at, stacked = positions(range(len(drawn)), edges), torch.stack(points)
    reach = stacked[..., :2].abs().flatten().quantile(0.998).clamp(min=1e-6)
    classes = None if labels is None else labels.unique(return_inverse=True)
    return {
        "nodes": g.num_nodes(),
        "at": [[round(float(x), 3) for x in at[v]] for v in range(len(drawn))],
        "edges": edges,
        "points": (100 * stacked / reach).round().clamp(-100, 100).long().tolist(),
        "classes": classes and classes[0].tolist(),
        "labels": classes and classes[1].tolist(),
    }


def _of_graph(g: Graph, x: Any, ks: list[int]) -> Iterator[tuple[Tensor, None]]:
    """For each K, Sᴷ X."""
    g, h = g.remove_self_loop().add_self_loop(), x.to_dense().reshape(len(x), -1).float()
    norm = g.in_degrees().float().pow(-0.5).unsqueeze(1)
    for done, k in zip([0, *ks], ks):
        for _ in range(k - done):
            h = norm * ops.copy_u_sum(g, norm * h)
        yield h, None


def _of_model(model: nn.Module, args: tuple, ks: list[int]) -> Iterator[tuple[Tensor, Any]]:
    """For each K, the features in the last layer that has one, and the model's output."""
    attributes = product(model.modules(), ("k", "K", "_k"))
    hop_counts = [(m, name) for m, name in attributes if type(vars(m).get(name)) is int]
    if not hop_counts:
        raise DGLError("No layer has a number of hops: keep it in self.k, or use smoothing(g, x).")
    layer, seen, changes = hop_counts[-1][0], list[Any](), False
    kind = type(layer).__name__
    for k in ks:
        if isinstance(layer, SGConv):  # before its weights
            hook = layer.fc.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        else:
            hook = layer.register_forward_hook(lambda *call: seen.append(call[-1]))
        with hook, sandbox(model):
            model.eval()
            for module, attribute in hop_counts:
                setattr(module, attribute, k)
            try:
                output = model(*(x.local_var() if isinstance(x, Graph) else x for x in args))
            except (RuntimeError, IndexError) as error:
                raise DGLError(f"The model fails with K = {k}: {error}. {_FIXED}") from error
        if not seen or getattr(seen[-1], "shape", ())[:1] != (args[0].num_nodes(),):
            raise DGLError(f"{kind} has the K, but was not called or gave no row for each node.")
        changes |= k != ks[0] and not torch.equal(seen[0], seen[-1])  # the last K's, and this one's
        yield seen[-1], output
        del seen[:-1]
    if len(ks) > 1 and not changes:
        raise DGLError(f"{kind} gives the same result for every K. {_FIXED}")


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
    _picture: dict[str, Any]

    def _series(self) -> dict[str, list[float]]:
        found = {"linked nodes differ by": self.linked, "any two differ by": self.overall}
        return found | ({"accuracy, as trained": self.accuracy} if self.accuracy else {})

    def __repr__(self) -> str:
        series = self._series()
        rows = [[str(k), *(f"{x[i]:.3f}" for x in series.values())] for i, k in enumerate(self.ks)]
        caption = "Two nodes differ by 1 − the cosine similarity of their features."
        return str(Panel("Smoothing", caption, ["K", *series], rows))

    def _data(self) -> dict[str, Any]:
        series = [[name, [round(v, 3) for v in x]] for name, x in self._series().items()]
        return {"ks": self.ks, "series": series} | self._picture
