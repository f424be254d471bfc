"""Named types for the arguments that many calls take."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    import networkx
    from scipy.sparse import sparray, spmatrix

    from minidgl.graph import Graph

__all__ = ["CanonicalEType", "Device", "EType", "EdgeData", "Ids", "IdsByType", "ManyIds", "NType"]

NType: TypeAlias = str
"""The name of a node type."""

CanonicalEType: TypeAlias = tuple[NType, str, NType]
"""A relation: its source type, its name and its destination type."""

EType: TypeAlias = str | CanonicalEType
"""A relation, by its triple or, if no other has it, by its name."""

ManyIds: TypeAlias = Tensor | np.ndarray | Iterable[int | Tensor] | slice | Literal["__ALL__"]
"""Ids of nodes or edges, as a tensor, array, list or range; or `ALL`."""

Ids: TypeAlias = int | np.integer | ManyIds
"""One id, or many."""

IdsByType: TypeAlias = Ids | Mapping[Any, Ids]
"""Ids; in a graph with several types, a dict of them by node type or by relation."""

NetworkXGraph: TypeAlias = "networkx.Graph"
SciPyMatrix: TypeAlias = Union["sparray", "spmatrix"]

EdgeData: TypeAlias = Union[Sequence[Any], NetworkXGraph, SciPyMatrix]  # noqa: UP007
"""What a graph is made from: `(src, dst)`, a list of pairs, or another library's graph."""

Device: TypeAlias = torch.device | str | int
"""What `Tensor.to` takes as a device."""


AnyPath: TypeAlias = str | os.PathLike[str]
"""The path of a file or a folder."""

Transform: TypeAlias = Callable[["Graph"], "Graph"]
"""A function from a graph to a graph, such as `AddSelfLoop()`."""
