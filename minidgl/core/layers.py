"""GCN and SGC, written on the graph's public methods as your own layers would be."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from minidgl.base import check_count, check_option
from minidgl.core import builtins as fn
from minidgl.core import hooks
from minidgl.core.graph import Graph
from minidgl.core.spmm import send


class NeedsInEdges(nn.Module):
    """A layer whose output means nothing for a node that gets no message."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Whether to accept graphs in which some node has no in-edge."""
        self._allow_zero_in_degree = set_value

    def extra_repr(self) -> str:
        return f"allow_zero_in_degree={self._allow_zero_in_degree}"


class GraphConv(NeedsInEdges):
    """The graph convolution of Kipf and Welling: h'ᵢ = σ(b + Σⱼ hⱼ W / cᵢⱼ), over edges j → i.

    W is `(in_feats, out_feats)`; `weight` and `bias` say whether to learn W and b; σ is
    `activation`. `norm` chooses cᵢⱼ: √(out-degree of j) · √(in-degree of i) for `both`, the
    in-degree for `right`, the out-degree for `left`, or 1 for `none`. It adds no self-loops, and
    refuses a node without in-edges unless `allow_zero_in_degree`.

    >>> import minidgl
    >>> GraphConv(8, 2)(minidgl.graph(([0, 1], [1, 0])), torch.ones(2, 8)).shape
    torch.Size([2, 2])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        check_option("norm", norm, ("both", "right", "left", "none"))
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(_sizes(in_feats, out_feats))) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights and a zero bias."""
        _reset(self.weight, self.bias)

    def forward(
        self,
        graph: Graph,
        feat: Tensor | tuple[Tensor, Tensor],
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """`(num_src, ..., in_feats)` to `(num_dst, ..., out_feats)`.

        `feat` may be a sparse matrix, or a (source, destination) pair. `weight` is W, for a layer
        made without one. `edge_weight`, `(num_edges,)`, scales messages but not degrees.
        """
        hooks.check_layer(self, graph, feat, weight)
        h = feat[0] if isinstance(feat, tuple) else feat
        weight = self.weight if weight is None else weight
        h = h if h.is_floating_point() or weight is None else h.to(weight.dtype)

        # 1. H W, now if that narrows the messages, and otherwise in step 5
        if weight is not None and h.layout is not torch.strided:
            h, weight = hooks.sparse_matmul(h, weight), None
        elif weight is not None and self._in_feats > self._out_feats:
            h, weight = torch.matmul(h, weight), None
        dtype, h = h.dtype, h if h.layout is torch.strided else h.to_dense()
        h = h.float() if dtype is torch.float16 else h  # or a hub's sum would overflow
        # 2. Scale each source by its out-degree^-½
        if self._norm in ("both", "left"):
            degs = _column(graph.out_degrees().clamp(min=1), h)
            h = h * (degs.pow(-0.5) if self._norm == "both" else 1 / degs)
        # 3. Each node sums what its in-edges bring
        with graph.local_scope():
            graph.srcdata["h"], message = h, fn.copy_u("h", "m")
            if edge_weight is not None:
                graph.edata["w"], message = edge_weight, fn.u_mul_e("h", "w", "m")
            graph.update_all(message, fn.sum("m", "h"))
            h = graph.dstdata["h"]
        # 4. Scale each destination by its in-degree^-½
        if self._norm in ("both", "right"):
            degs = _column(graph.in_degrees().clamp(min=1), h)
            h = h * (degs.pow(-0.5) if self._norm == "both" else 1 / degs)
        # 5. σ(H W + b)
        h = h.to(dtype) if dtype.is_floating_point else h
        h = h if weight is None else torch.matmul(h, weight)
        h = h if self.bias is None else h + self.bias
        return h if self._activation is None else self._activation(h)

    def extra_repr(self) -> str:
        text = f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
        text += f", activation={getattr(self._activation, '__name__', self._activation)}"
        return f"{text}, bias={self.bias is not None}, {super().extra_repr()}"


class SGConv(NeedsInEdges):
    """The simplified convolution of Wu et al.: Y = Sᴷ X Θ, with S = √D⁻¹ A √D⁻¹ and K = `k`.

    Θ is `Linear(in_feats, out_feats, bias)`, and `norm` is applied before it. With `cached`,
    Sᴷ X is reused while the inputs stay the same and need no gradient. For the paper's S add
    self-loops first: a node without in-edges is refused unless `allow_zero_in_degree`.

    >>> import minidgl
    >>> SGConv(8, 2, k=2)(minidgl.graph(([0, 1], [1, 0])), torch.ones(2, 8)).shape
    torch.Size([2, 2])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.fc = nn.Linear(*_sizes(in_feats, out_feats), bias=bias)
        self._k, self._cache, self.norm = check_count("k", k, 0), hooks.result_cache(cached), norm
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights and a zero bias."""
        _reset(self.fc.weight, self.fc.bias)

    def forward(self, graph: Graph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`; `edge_weight` is `(num_edges,)`."""
        hooks.check_layer(self, graph, feat, edge_weight)
        feat = feat if feat.is_floating_point() else feat.float()

        def propagate(feat: Tensor) -> Tensor:
            with graph.local_scope():
                # 1. D: the in-degrees as floats, at least 1
                degs = _column(graph.in_degrees().clamp(min=1), feat)
                # 2. D^-½
                norm = torch.pow(degs, -0.5)
                # 3. X ← S X = D^-½ A D^-½ X, K times
                for _ in range(self._k):
                    graph.ndata["h"] = feat * norm
                    graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
                    feat = graph.ndata.pop("h") * norm
            return feat

        hops = propagate if edge_weight is None else partial(_weighted, graph, edge_weight, self._k)
        feat = self._cache(hops, graph, feat, edge_weight, self._k).to(feat.dtype)
        # 4. Y = Sᴷ X Θ
        feat = feat if self.norm is None else self.norm(feat)
        return self.fc(feat)

    def extra_repr(self) -> str:
        cached = getattr(self._cache, "enabled", False)
        return f"k={self._k}, cached={cached}, {super().extra_repr()}"


def _sizes(in_feats: int, out_feats: int) -> tuple[int, int]:
    return check_count("in_feats", in_feats, 0), check_count("out_feats", out_feats, 0)


def _reset(weight: Tensor | None, bias: Tensor | None) -> None:
    if weight is not None:
        nn.init.xavier_uniform_(weight)
    if bias is not None:
        nn.init.zeros_(bias)


def _column(degs: Tensor, like: Tensor) -> Tensor:
    """`degs` in a shape to scale the rows of `like`, as floats of at least 32 bits."""
    return degs.to(torch.promote_types(like.dtype, torch.float32)).view(-1, *[1] * (like.dim() - 1))


def _weighted(graph: Graph, weight: Tensor, k: int, feat: Tensor) -> Tensor:
    """Sᴷ X for a weighted A, whose degrees are sums of weights. S's entries go on the edges."""
    weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
    degs = [send(graph.topology, "copy", "e", [weight], "sum", end) for end in "uv"]
    roots = [torch.where(x < torch.finfo(x.dtype).tiny, 1, x).sqrt() for x in degs]
    with graph.local_scope():
        graph.ndata["h"], graph.edata["s"] = feat, weight / send(graph.topology, "mul", "uv", roots)
        for _ in range(k):
            graph.update_all(fn.u_mul_e("h", "s", "m"), fn.sum("m", "h"))
        return graph.ndata["h"]
