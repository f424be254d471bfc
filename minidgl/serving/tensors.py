"""Wrap a model that takes a graph, and export it for graphs of any size."""

from collections.abc import Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.convert import graph
from minidgl.graph import Graph, checked_graph


class TensorModel(nn.Module):
    """`model(g, *args)` as a module that takes only tensors, and builds `g` from them.

    The inputs are, in this order: `src` and `dst`, `(num_edges,)`; the fields named in `ndata`;
    those in `edata`; the model's own `args`; and if `batched`, the number of nodes in each graph.
    The nodes are counted from the first of `ndata`, or else from the first of `args`.

    >>> import torch, minidgl
    >>> plain = TensorModel(minidgl.nn.SAGEConv(8, 2, "mean"))
    >>> plain(torch.tensor([0, 1]), torch.tensor([1, 2]), torch.ones(3, 8)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        model: nn.Module,
        ndata: Sequence[str] = (),
        edata: Sequence[str] = (),
        batched: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.batched = model, batched
        self.training = getattr(model, "training", False)
        self.ndata, self.edata = ([x] if isinstance(x, str) else list(x) for x in (ndata, edata))

    def inputs(self, g: Graph, *args: Tensor) -> tuple[Tensor, ...]:
        """The tensors that stand for the call `model(g, *args)`."""
        if len(checked_graph(g).canonical_etypes) > 1 or not g.is_homogeneous:
            raise DGLError(
                f"g has the relations {g.canonical_etypes}, but only an ordinary graph is wrapped. "
                "Write a module that calls heterograph or create_block on its tensors instead."
            )
        for i, x in enumerate(args):
            if not isinstance(x, Tensor):
                raise DGLError(f"args[{i}] is a {type(x).__name__}, but inputs must be tensors.")
        if not self.ndata and (not args or args[0].shape[:1] != (g.num_nodes(),)):
            raise DGLError(
                "Nothing tells the number of nodes. Name a field in ndata, or make the first of "
                f"args a tensor with a row for each of the {g.num_nodes()} nodes."
            )
        fields = [g.ndata[name] for name in self.ndata] + [g.edata[name] for name in self.edata]
        return *g.edges(), *fields, *args, *([g.batch_num_nodes()] if self.batched else [])

    def forward(self, src: Tensor, dst: Tensor, *tensors: Tensor) -> Any:
        """What the model returns."""
        nodes, fields = len(self.ndata), len(self.ndata) + len(self.edata)
        args = tensors[fields : len(tensors) - self.batched]
        g = graph((src, dst), num_nodes=(tensors if nodes else args)[0].shape[0])
        g.ndata.update(zip(self.ndata, tensors))
        g.edata.update(zip(self.edata, tensors[nodes:]))
        if self.batched:
            g.set_batch_num_nodes(tensors[-1])
        return self.model(g, *args)


def export(
    model: nn.Module,
    g: Graph,
    *args: Tensor,
    ndata: Sequence[str] = (),
    edata: Sequence[str] = (),
    batched: bool | None = None,
) -> Any:
    """`torch.export.export` of a `TensorModel`, for any number of nodes, edges and graphs.

    `model(g, *args)` is the example. `ndata` and `edata` name the fields that the model reads.
    `batched` is by default whether `g` is a batch. The result holds only torch's own operators.
    """
    if batched is None:
        batched = checked_graph(g).state.batch is not None
    plain = TensorModel(model, ndata, edata, batched)
    inputs = plain.inputs(g, *args)
    if min(g.num_nodes(), g.num_edges(), g.batch_size if batched else 2) < 2:
        raise DGLError(
            "The example g needs at least 2 nodes, 2 edges and, if batched, 2 graphs: torch takes "
            f"sizes of 0 and 1 for constants. It has {g.num_nodes()}, {g.num_edges()} and "
            f"{g.batch_size}."
        )
    # Rows that are tied to the graph must stay free. Torch works out which others can.
    free, auto = ({0: size} for size in (torch.export.Dim.DYNAMIC, torch.export.Dim.AUTO))
    own = [auto if x.dim() else None for x in args]
    own[: not plain.ndata] = [free] * (not plain.ndata)
    rest = *[free] * (len(plain.ndata) + len(plain.edata)), *own, *[free] * batched
    copies = tuple(x.detach().clone() for x in inputs)  # one tensor given twice would be one input
    # In torch 2.9, a program cannot check the sizes of inputs that came as `*tensors`.
    names = ["src", "dst", *(f"tensors_{i}" for i in range(len(rest)))]
    named: Any = partial(TensorModel.forward, plain)
    named.__signature__ = Signature([Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in names])
    plain.forward = named  # type: ignore[method-assign]
    return torch.export.export(plain, copies, dynamic_shapes=(free, free, *rest), strict=False)
