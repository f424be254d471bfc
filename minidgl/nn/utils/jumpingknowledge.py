"""Jumping knowledge, by Xu et al. (2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.nn.input_checks import (
    check_count,
    check_input,
)
from minidgl.nn.layer import (
    Layer,
)


class JumpingKnowledge(Layer):
    """Combine the outputs of several layers: side by side (`cat`), by `max`, or by `lstm`.

    `lstm` is a weighted mean, scored by a bidirectional LSTM. It needs the other two arguments.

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
