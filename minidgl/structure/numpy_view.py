"""Topologies as NumPy arrays, which index work handles several times faster than tensors.

On the CPU the arrays share the tensors' memory, so callers must not keep them: sending a tensor to
another process moves its memory. For another device they are a copy, made once.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, is_all
from minidgl.core.topology import Topology
from minidgl.runtime import memory, private, threads
from minidgl.runtime.compiling import compiled
from minidgl.runtime.memory import lasting
from minidgl.structure import Array
from minidgl.structure.ids import MAX_COUNT, Ids, as_ids, extent
from minidgl.structure.traced_topology import refuse_export

T = TypeVar("T")
NONE = np.empty(0, np.int64)
PIECE = 2**22  # steps of a compiled loop between two chances for Ctrl-C: well under a second
_CPU = torch.device("cpu")


def array(x: Tensor) -> Array:
    """`x` as an array, which may share its memory."""
    if type(x) is not Tensor:
        refuse_export()
    if private.in_func_transform():
        with private.outside_func_transforms():
            return torch.func.debug_unwrap(x).numpy(force=True)
    return x.numpy() if x.is_cpu else x.cpu().numpy()


def long(ids: Array) -> Array:
    """`ids` as contiguous int64."""
    return np.ascontiguousarray(ids, np.int64)


def tensor(ids: Array, device: torch.device, dtype: torch.dtype | None = torch.int64) -> Tensor:
    """`ids` as a tensor of int64, int32 or their own type, which may share its memory."""
    if len(ids) > 2**17:  # torch converts on all its threads
        return torch.from_numpy(ids).to(device, dtype)
    if dtype is not None:
        ids = ids.astype(np.int64 if dtype is torch.int64 else np.int32, copy=False)
    return torch.from_numpy(ids) if device == _CPU else torch.from_numpy(ids).to(device)


def checked(ids: Ids, name: str, count: int, what: str, masks: bool = False) -> Array:
    """`ids` as int64, all below `count`. It is a copy, so nobody can change it after the check."""
    if type(ids) is int and 0 <= ids < count:
        return np.array([ids], np.int64)
    if masks and is_mask(ids):
        if (shape := tuple(ids.shape)) != (count,):
            raise DGLError(f"{name} is a mask of shape {shape}, but needs shape ({count},).")
        return (array(ids) if isinstance(ids, Tensor) else np.asarray(ids)).nonzero()[0]
    if is_all(ids) or isinstance(ids, slice):
        return np.arange(*(slice(None) if is_all(ids) else ids).indices(count), dtype=np.int64)
    found = array(as_ids(ids, name)).astype(np.int64)
    if len(found) and np.maximum.reduce(found.view(np.uint64)) >= count:  # as negative ids are
        largest = extent(torch.from_numpy(found), name) - 1
        raise DGLError(f"{name} holds the id {largest}, but there are only {count} {what}.")
    return found


def is_mask(ids: object) -> bool:
    """Whether `ids` is a tensor or an array of bools."""
    return getattr(ids, "dtype", None) == (torch.bool if isinstance(ids, Tensor) else np.bool_)


def check_size(
    count: float, action: str, each: int = 24, what: str = "edges", most: float = MAX_COUNT
) -> None:
    """Refuse to make over `most` of `what`, or more than fit in memory at `each` bytes."""
    problem, advice = f"{action} would make {count:.3g} {what}", "Take a part at a time."
    if not count <= most:
        raise DGLError(f"{problem}, but a graph holds at most {most:,}. {advice}")
    memory.check_room(count * each, f"{problem}, and so", advice)


def loop(function: Callable[..., T], steps: int) -> Callable[..., T]:
    """`function`, compiled unless its `steps` are done in a moment in the interpreter."""
    return compiled(function, 100 * steps) or function


def in_shares(function: Callable[[int, int], T], rows: int, work: int) -> list[T]:
    """`function(start, stop)` for runs of the `rows`, which take `work` steps in all.

    Enough work is spread over the threads, and no run has much more than a `PIECE` of it.
    """
    if work < 2**13:
        return [function(0, rows)]
    shares = max(1, min(rows, max(min(threads.count(), work >> 12), work // PIECE)))
    bounds = [rows * i // shares for i in range(shares + 1)]
    return threads.parallel(lambda i: function(bounds[i], bounds[i + 1]), shares)


def ends(topology: Topology) -> tuple[Array, Array]:
    """The source and the destination of each edge."""
    if topology.is_cpu:
        return array(topology.src), array(topology.dst)
    return topology.cached("u", _end), topology.cached("v", _end)


def compressed(topology: Topology, end: str) -> tuple[Array, ...]:
    """`topology.compressed(end)`: `indptr`, the other ends, and the edge ids."""
    index, held = topology.compressed(end), topology.cached(end, new_cache)
    addresses = index[0].data_ptr(), index[1].data_ptr(), index[2].data_ptr()
    if (found := held.get(addresses)) is None:
        held.clear()
        found = held[addresses] = tuple(map(array, index))
    return found


def matrix(topology: Topology, values: Array | np.generic, fmt: str = "coo") -> Any:
    """A SciPy array, `coo` or `csr`, with each edge's value in its source's row. Repeats stay.

    `values` may be one number for all edges.
    """
    from scipy import sparse

    shape = topology.num_src, topology.num_dst
    data = values if values.ndim else np.full(topology.num_edges, values)
    if fmt == "coo":
        return sparse.coo_array((data, ends(topology)), shape, copy=True)
    indptr, others, eids = compressed(topology, "u")  # copied, since SciPy sorts in place
    data = data.take(eids) if values.ndim else data
    return sparse.csr_array((data, others.copy(), indptr.copy()), shape)


def topology_of(
    src: Array, dst: Array, num_src: int, num_dst: int, like: Any, indptr: Array | None = None
) -> Topology:
    """These edges, on the device of `like`. It keeps the arrays, so they must never change.

    If they are sorted by destination, `indptr` may say where each one's edges start.
    """
    zero = None
    if num_dst <= len(dst) and (indptr is not None or len(dst) < 2**12):  # torch is slower
        counts = np.bincount(dst, minlength=num_dst) if indptr is None else indptr[1:] - indptr[:-1]
        zero = int(np.count_nonzero(counts)) < num_dst

    def make() -> Topology:
        u, csc = _kept(src, like), None
        if indptr is not None:
            csc = _kept(indptr, like), u, _kept(np.arange(len(src), dtype=np.int32), like)
        return Topology.shared(u, _kept(dst, like), num_src, num_dst, csc, zero)

    return lasting(make)


def _kept(ids: Array, like: Any) -> Tensor:
    x = torch.from_numpy(np.ascontiguousarray(ids, np.int32))
    return x if like.device == _CPU else x.to(like.device)


def offsets(counts: Array) -> Array:
    """Where each run starts, if they stand end to end, and where the last one stops."""
    found = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=found[1:], dtype=np.int64)
    return found


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after another."""
    found = (starts - lengths.cumsum() + lengths).repeat(lengths)
    found += np.arange(len(found))
    return found


def _end(topology: Topology, end: str) -> Array:
    return array(topology.ends(end))


def new_cache(*_: object) -> dict[Any, Any]:
    """For `Topology.cached`: a dict that lives as long as the topology."""
    return {}
