"""Layers that are neither convolutions nor pooling, under the name that DGL gives them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn import Identity

import minidgl.function as fn
from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_input, check_nodes, width_of
from minidgl.nn.layer import Layer, degree_power

__all__ = ["EdgePredictor", "Identity", "JumpingKnowledge", "LabelPropagation", "Sequential"]


class Sequential(nn.Sequential):
    """Calls each layer with a graph and with what the layer before it returned.

    >>> import minidgl, torch
    >>> from minidgl.nn import GINConv
    >>> Sequential(GINConv(), GINConv())(minidgl.graph(([0], [1])), torch.ones(2))
    tensor([1., 3.])
    """

    def forward(
        self, graph: Graph | Sequence[Graph], *feats: Tensor
    ) -> Tensor | tuple[Tensor, ...]:
        """`graph` is one for all layers, or a list with one for each, such as blocks."""
        graphs = graph if isinstance(graph, Sequence) else [graph] * len(self)
        if len(graphs) != len(self):
            raise DGLError(
                f"graph is a list of {len(graphs)}, but there are {len(self)} layers. Give one "
                "graph for each layer, or one for all."
            )
        out: Tensor | tuple[Tensor, ...] = feats
        for layer, g in zip(self, graphs):
            out = layer(g, *out) if isinstance(out, tuple) else layer(g, out)
        return out


class JumpingKnowledge(Layer):
    """Combine the outputs of several layers: side by side (`cat`), by `max`, or by `lstm`.

    `lstm` is a weighted mean, scored by a bidirectional LSTM. It needs the other two arguments.
    The layer is from Xu et al. (2018).

    >>> JumpingKnowledge("max")([torch.tensor([[1.0, 5.0]]), torch.tensor([[3.0, 2.0]])])
    tensor([[3., 5.]])
    """

    def __init__(
        self, mode: str = "cat", in_feats: int | None = None, num_layers: int | None = None
    ) -> None:
        super().__init__()
        check_option("mode", mode, ("cat", "max", "lstm"))
        self.mode = mode
        if mode == "lstm":
            in_feats = check_count("in_feats", in_feats, 1)
            hidden = in_feats * check_count("num_layers", num_layers, 1) // 2
            self.lstm = nn.LSTM(in_feats, hidden, batch_first=True, bidirectional=True)
            self.att = nn.Linear(2 * hidden, 1)

    def reset_parameters(self) -> None:
        """A fresh LSTM and scoring layer, if there are any."""
        if self.mode == "lstm":
            self.lstm.reset_parameters()
            self.att.reset_parameters()

    def forward(self, feat_list: Sequence[Tensor]) -> Tensor:
        """A list of `(num_nodes, width)` to one such tensor; for `cat`, the widths add up."""
        shapes = [tuple(x.shape) for x in feat_list]
        compared = [shape[:-1] for shape in shapes] if self.mode == "cat" else shapes
        if not shapes or any(shape != compared[0] for shape in compared):
            raise DGLError(
                f"feat_list holds the shapes {shapes}, which mode={self.mode!r} cannot combine. "
                "Give one or more tensors with the same rows, and but for 'cat' the same width."
            )
        if self.mode == "cat":
            return torch.cat(list(feat_list), dim=-1)
        if self.mode == "max":
            return torch.stack(list(feat_list)).max(0).values
        layers = torch.stack(list(feat_list), dim=1)
        check_input(self, feat_list[0], "feat_list[0]", self.lstm.input_size)
        weight = self.att(self.lstm(layers)[0]).softmax(1)
        return (weight * layers).sum(1)


class LabelPropagation(Layer):
    """Y ← α S Y + (1 - α) Y₀, `k` times, where Y₀ holds the known labels. It has no parameters.

    S is √D⁻¹ A √D⁻¹ for `norm_type="sym"` and D⁻¹ A for `"row"`. After each step, `clamp` keeps
    Y within [0, 1], `normalize` makes each row sum to 1, and `reset` restores the known labels.
    The method is from Zhu and Ghahramani (2002) and Zhou et al. (2004).

    >>> import minidgl
    >>> path = minidgl.to_bidirected(minidgl.graph(([0, 1, 2], [1, 2, 3])))
    >>> LabelPropagation(2, 0.5)(path, torch.tensor([0, 0, 0, 1]), mask=[0, 3]).argmax(1)
    tensor([0, 0, 1, 1])
    """

    def __init__(
        self,
        k: int,
        alpha: float,
        norm_type: str = "sym",
        clamp: bool = True,
        normalize: bool = False,
        reset: bool = False,
    ) -> None:
        super().__init__()
        check_count("k", k, 0)
        check_option("norm_type", norm_type, ("sym", "row"))
        self.k, self.alpha, self.norm_type = k, alpha, norm_type
        self.clamp, self.normalize, self.reset = clamp, normalize, reset

    def forward(self, g: Graph, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Class numbers, `(num_nodes,)`, or scores to float32 scores, `(num_nodes, classes)`.

        `mask`, of bools or node ids, says whose labels are known; by default, everyone's.
        """
        check_nodes(self, g, labels)
        known = _known(labels, mask)
        y = start = torch.where(known, _scores(labels), 0)
        symmetric = self.norm_type == "sym"
        before = degree_power(g.out_degrees(), -0.5, y)
        after = self.alpha * degree_power(g.in_degrees(), -0.5 if symmetric else -1, y)
        restart = (1 - self.alpha) * start
        for _ in range(self.k):
            with g.local_scope():
                g.ndata["y"] = y * before if symmetric else y
                g.update_all(fn.copy_u("y", "m"), fn.sum("m", "y"))
                y = torch.addcmul(restart, g.ndata["y"], after)
            if self.clamp:
                y = y.clamp_(0, 1)
            if self.normalize:
                y = F.normalize(y, p=1)
            if self.reset:
                y = torch.where(known, start, y)
        return y


def _scores(labels: Tensor) -> Tensor:
    if labels.dim() == 2 and labels.shape[1] > 1:
        return labels.float()
    if labels.dim() > 2 or labels.is_floating_point() or labels.min() < 0:
        raise DGLError(
            "labels must hold a class number, from 0 up, or a row of scores for each node, but is "
            f"{labels.dtype} of shape {tuple(labels.shape)}, with a least value of {labels.min()}."
        )
    return F.one_hot(labels.reshape(-1).long()).float()


def _known(labels: Tensor, mask: Tensor | None) -> Tensor:
    known = torch.zeros(len(labels), 1, dtype=torch.bool, device=labels.device)
    try:
        known[... if mask is None else mask] = True
    except IndexError as error:
        raise DGLError(f"mask must hold node ids, or a bool for each node: {error}.") from None
    return known


class EdgePredictor(Layer):
    """Join two nodes' rows by `dot`, `cos`, `ele` (their product) or `cat`.

    With `in_feats`, the width of a row, and `out_feats`, a linear layer follows.

    >>> EdgePredictor("dot")(torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0]]))
    tensor([[11.]])
    """

    def __init__(
        self, op: str, in_feats: int | None = None, out_feats: int | None = None, bias: bool = False
    ) -> None:
        super().__init__()
        check_option("op", op, ("dot", "cos", "ele", "cat"))
        self.op = op
        self.linear: nn.Linear | None = None
        if in_feats is not None and out_feats is not None:
            width = {"ele": in_feats, "cat": 2 * in_feats}.get(op, 1)
            self.linear = nn.Linear(width, out_feats, bias)

    def reset_parameters(self) -> None:
        """A fresh linear layer, if there is one."""
        if self.linear is not None:
            self.linear.reset_parameters()

    def forward(self, h_src: Tensor, h_dst: Tensor) -> Tensor:
        """Two `(pairs, in_feats)` tensors to a row for each pair."""
        if h_src.shape[0] != h_dst.shape[0] and 1 not in (h_src.shape[0], h_dst.shape[0]):
            raise DGLError(
                f"h_src and h_dst need a row for each pair, but have the shapes "
                f"{tuple(h_src.shape)} and {tuple(h_dst.shape)}. Index them with the edges' ends."
            )
        if self.op == "cat":
            out = torch.cat([h_src, h_dst], -1)
        elif self.op == "cos":
            out = F.cosine_similarity(h_src, h_dst).unsqueeze(-1)
        else:
            out = h_src * h_dst if self.op == "ele" else (h_src * h_dst).sum(-1, keepdim=True)
        check_input(self, out, f"{self.op}(h_src, h_dst)", width_of(self.linear))
        return out if self.linear is None else self.linear(out)
