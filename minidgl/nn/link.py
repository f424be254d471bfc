"""Scores for pairs of nodes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.nn.input_checks import check_input, width_of
from minidgl.nn.layer import Layer

__all__ = ["EdgePredictor"]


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
