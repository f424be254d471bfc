"""Turn what users call ids into checked tensors. Kernels trust what passes through here."""

from collections.abc import Iterator, Set, ValuesView
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.runtime import private

MAX_COUNT = 2**31 - 1  # of nodes, and of edges: indices are stored as int32
Ids = Any  # an int, or a sequence, range, array or tensor of them

_RELABEL = "Number the nodes from 0, for instance with torch.unique(ids, return_inverse=True)"


def as_ids(ids: Ids, name: str, device: torch.device | str | None = None) -> Tensor:
    """`ids` as a 1-D integer tensor, which may share memory with it. The range is not checked."""
    if not isinstance(ids, Tensor):
        ids = _from_python(ids, name)
    if ids.dim() > 1:
        raise DGLError(f"{name} must be a flat list of ids, but has shape {tuple(ids.shape)}.")
    if ids.dtype is not torch.int64 and ids.dtype is not torch.int32:
        if ids.dtype is torch.bool or ids.is_complex():
            raise DGLError(
                f"{name} must hold integer ids, but has dtype {ids.dtype}. "
                "To turn a mask into ids, use mask.nonzero().flatten()."
            )
        if ids.is_floating_point():
            bad = ids[(ids != ids.round()) | (ids.abs() >= 2.0**63)]
            if len(bad):
                raise DGLError(f"{name} holds {bad[0].item()}, but ids are integers.")
        ids = ids.detach().long()
    if ids.dim() == 0:
        ids = ids.reshape(1)
    return ids if device is None else ids.to(device)


def _from_python(ids: Ids, name: str) -> Tensor:
    try:
        if isinstance(ids, list | tuple) and ids and isinstance(ids[0], Tensor):
            ids = [x.tolist() if isinstance(x, Tensor) else x for x in ids]  # NumPy reads no GPU
        array = np.asarray(list(ids) if isinstance(ids, Set | ValuesView | Iterator) else ids)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise DGLError(f"{name} must be a flat list of integer ids: {error}") from None
    if array.dtype.kind not in "iufb" or array.dtype == np.uint64:
        for found in array.ravel().tolist():
            if not isinstance(found, int) or abs(found) >= 2**63:
                raise DGLError(f"{name} holds {found!r}, which is not an id. {_RELABEL}.")
    kind = {"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64)
    return torch.from_numpy(array.astype(kind))


def extent(ids: Tensor, name: str) -> int:
    """One more than the largest id, after checking that none is negative."""
    if ids.shape[0] == 0:
        return 0
    low, high = torch.aminmax(ids)
    if int(low) < 0:
        raise DGLError(f"{name} holds the id {int(low)}, but ids start at 0.")
    return int(high) + 1


def checked_count(count: Any, name: str, least: int = 0) -> int:
    """`count` as an int, from `least` up to what a graph can hold."""
    if type(count) is int and least <= count <= MAX_COUNT:
        return count
    if private.exporting() and isinstance(count, Tensor | torch.SymInt):
        return count  # type: ignore[return-value]
    if isinstance(count, Tensor | np.ndarray) and count.reshape(-1).shape == (1,):
        count = count.item()
    if isinstance(count, float) and count.is_integer():
        count = int(count)
    if not isinstance(count, Integral) or not least <= int(count) <= MAX_COUNT:
        raise DGLError(
            f"{name} must be an integer from {least} to {MAX_COUNT:,}, but is {count!r}."
        )
    return int(count)


def node_count(given: Any, needed: int, num_edges: int) -> int:
    """The number of nodes: `given` if there is one, else as many as the ids need."""
    if private.exporting():
        if given is None:
            raise DGLError(
                "An exported model cannot count the nodes by their ids. Give num_nodes, as in "
                "graph((src, dst), num_nodes=x.shape[0])."
            )
        return checked_count(given, "num_nodes")
    if given is None:
        # Raw user or product ids would make millions of empty nodes, and fail much later.
        if needed > min(MAX_COUNT, max(10**8, 100 * num_edges)):
            raise DGLError(
                f"The node id {needed - 1} would make a graph of {needed:,} nodes for "
                f"{num_edges:,} edges; relabel them. {_RELABEL}, or pass num_nodes if you mean it."
            )
        return needed
    count = checked_count(given, "num_nodes")
    if needed > count:
        raise DGLError(
            f"The edges use the node id {needed - 1}, but num_nodes is {count}. "
            f"Ids start at 0, so num_nodes must be at least {needed}."
        )
    return count


def paired(u: Tensor, v: Tensor, repeat: bool = True) -> tuple[Tensor, Tensor]:
    """Sources and destinations of equal length; with `repeat`, a single id is repeated."""
    if len(u) != len(v):
        if not repeat or 1 not in (len(u), len(v)):
            raise DGLError(
                f"Got {len(u)} sources but {len(v)} destinations; give one of each per edge."
            )
        u, v = torch.broadcast_tensors(u, v)
    return u, v


def checked_idtype(idtype: Any) -> torch.dtype:
    """`idtype`, if ids can have it."""
    if idtype is not torch.int64 and idtype is not torch.int32:
        raise DGLError(f"idtype must be torch.int32 or torch.int64, but is {idtype!r}.")
    return idtype


def as_kinds(kinds: Any, name: str, rows: int, device: torch.device) -> Tensor:
    """`kinds` as `(rows,)` integers on the `device`. Their range is not checked."""
    if isinstance(kinds, Tensor) and kinds.shape == (rows, 1):
        kinds = kinds.flatten()
    found = as_ids(kinds, name, device)
    given = kinds.dtype if isinstance(kinds, Tensor) else found.dtype
    if found.shape[0] != rows or given.is_floating_point:  # weights, perhaps
        raise DGLError(f"{name} must hold {rows} types, as integers, not {len(found)} of {given}.")
    return found
