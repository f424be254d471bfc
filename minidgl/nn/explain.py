"""GNNExplainer, by Ying et al. (2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import EID, NID, DGLError
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import Layer

__all__ = ["GNNExplainer"]


class GNNExplainer(Layer):
    """Learns which edges and which feature columns a trained classifier's prediction rests on.

    `model(graph=, feat=, eweight=None, **kwargs)` returns logits, and passes `eweight` to its
    layers as their `edge_weight`; `num_hops` is how far they reach. Masks from 0 to 1 are trained
    to keep the prediction, with a penalty on their size (`alpha1` for edges, `beta1` for columns)
    and on their entropy (`alpha2`, `beta2`). `log` shows a progress bar.

    The model is put in evaluation mode. Its parameters and their gradients stay as they are.
    """

    def __init__(
        self,
        model: nn.Module,
        num_hops: int,
        lr: float = 0.01,
        num_epochs: int = 100,
        *,
        alpha1: float = 0.005,
        alpha2: float = 1.0,
        beta1: float = 1.0,
        beta2: float = 0.1,
        log: bool = True,
    ) -> None:
        super().__init__()
        check_count("num_hops", num_hops, 0)
        check_count("num_epochs", num_epochs, 0)
        self.model, self.num_hops, self.lr, self.num_epochs = model, num_hops, lr, num_epochs
        self.alpha1, self.alpha2, self.beta1, self.beta2 = alpha1, alpha2, beta1, beta2
        self.log = log

    def explain_node(
        self, node_id: int | Tensor, graph: Graph, feat: Tensor, **kwargs: Any
    ) -> tuple[Tensor, Graph, Tensor, Tensor]:
        """The node's id in its `num_hops` neighbourhood, that subgraph, and the two masks.

        The feature mask is `(width,)`, and the edge mask is over the edges of the subgraph.
        A tensor in `kwargs` that has a row for each node, or else for each edge, is cut to it too.
        """
        check_nodes(self, graph, feat)
        part, center = graph.khop_in_subgraph(node_id, self.num_hops)
        if len(center) != 1:
            raise DGLError(f"node_id must be one node, but holds {len(center)}.")
        nodes = part.ndata[NID].long()
        kept: dict = {(graph.num_edges(),): part.edata[EID].long(), (graph.num_nodes(),): nodes}
        for name, x in kwargs.items():
            if isinstance(x, Tensor) and x.shape[:1] in kept:
                kwargs[name] = x[kept[x.shape[:1]]]
        masks = self._masks(f"Explain node {node_id}", int(center), part, feat[nodes], kwargs)
        return center, part, *masks

    def explain_graph(self, graph: Graph, feat: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The masks, `(width,)` and `(num_edges,)`, for a model that gives `(1, classes)`."""
        check_nodes(self, graph, feat)
        return self._masks("Explain graph", 0, graph, feat, kwargs)

    def _masks(
        self, title: str, row: int, graph: Graph, feat: Tensor, kwargs: dict[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """The masks that keep the class that the model gives to this row of its output."""
        from tqdm import trange

        if feat.dim() != 2:
            raise DGLError(f"feat must be (num_nodes, width), but has shape {tuple(feat.shape)}.")
        model, feat = self.model.to(graph.device).eval(), feat.detach()
        with torch.no_grad():
            label = model(graph=graph, feat=feat, **kwargs)[row].argmax()
        logits = [
            (spread * torch.randn(count, device=feat.device)).requires_grad_()
            for count, spread in [(feat.shape[1], 0.1), (graph.num_edges(), (2 / len(feat)) ** 0.5)]
        ]
        optimizer = torch.optim.Adam(logits, self.lr)
        with torch.enable_grad():
            for _ in trange(self.num_epochs, desc=title, disable=not self.log):
                columns, edges = (x.sigmoid() for x in logits)
                masked = feat * columns
                if feat.is_floating_point():
                    masked = masked.to(feat.dtype)
                out = model(graph=graph, feat=masked, eweight=edges.to(masked.dtype), **kwargs)
                loss = -out[row].log_softmax(-1)[label]
                loss = loss + self.alpha1 * edges.sum() + self.alpha2 * _entropy(edges)
                loss = loss + self.beta1 * columns.mean() + self.beta2 * _entropy(columns)
                optimizer.zero_grad()
                loss.backward(inputs=logits)
                optimizer.step()
        return logits[0].detach().sigmoid(), logits[1].detach().sigmoid()


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-15).log() + (1 - p) * (1 - p + 1e-15).log()).mean()
