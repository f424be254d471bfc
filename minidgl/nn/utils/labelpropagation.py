"""Label propagation, by Zhu and Ghahramani (2002) and Zhou et al. (2004)."""

import torch
import torch.nn.functional as F
from torch import Tensor

import minidgl.function as fn
from minidgl.base import DGLError, check_option
from minidgl.graph import Graph
from minidgl.nn.input_checks import (
    check_count,
    check_nodes,
)
from minidgl.nn.layer import (
    Layer,
    degree_power,
)


class LabelPropagation(Layer):
    """Y ← α S Y + (1 - α) Y₀, `k` times, where Y₀ holds the known labels. It has no parameters.

    S is √D⁻¹ A √D⁻¹ for `norm_type="sym"` and D⁻¹ A for `"row"`. After each step, `clamp` keeps
    Y within [0, 1], `normalize` makes each row sum to 1, and `reset` restores the known labels.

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
