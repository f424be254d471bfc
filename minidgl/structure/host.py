"""Topologies as NumPy arrays, which index work handles several times faster than tensors.

On the CPU the arrays share the tensors' memory. For another device they are a copy, made once.
"""

import numpy as np
import torch
from torch import Tensor

from minidgl.base import is_all
from minidgl.runtime import private
from minidgl.structure.ids import Ids, as_ids, checked_ids
from minidgl.structure.topology import Topology, _build, _degrees

Array = np.ndarray
_CPU = torch.device("cpu")


def array(x: Tensor) -> Array:
    """`x` as an array, which may share its memory."""
    if private.in_func_transform():
        with private.outside_func_transforms():
            return torch.func.debug_unwrap(x).numpy(force=True)
    return x.numpy() if x.is_cpu else x.cpu().numpy()


def long(ids: Array) -> Array:
    """`ids` as contiguous int64."""
    return np.ascontiguousarray(ids, np.int64)


def tensor(ids: Array, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """`ids` as an int64 or int32 tensor, which may share its memory."""
    if len(ids) > 2**18:  # torch converts on all its threads
        return torch.from_numpy(ids).to(device, dtype)
    x = torch.from_numpy(ids.astype(np.int64 if dtype is torch.int64 else np.int32, copy=False))
    return x if device == _CPU else x.to(device)


def checked(ids: Ids, name: str, count: int, what: str) -> Array:
    """`ids.checked_ids`, as an array."""
    if type(ids) is int and 0 <= ids < count:
        return np.array([ids], np.int64)
    if is_all(ids) or isinstance(ids, slice):
        return np.arange(*(slice(None) if is_all(ids) else ids).indices(count), dtype=np.int64)
    found = long(array(as_ids(ids, name)))
    if len(found) and np.maximum.reduce(found.view(np.uint64)) >= count:  # as negative ids are
        checked_ids(found, name, count, what, _CPU)  # raises
    return found


def ends(topology: Topology) -> tuple[Array, Array]:
    """The source and the destination of each edge."""
    if topology.src.is_cpu:  # not kept, since sending a tensor to another process moves its memory
        return array(topology.src), array(topology.dst)
    return topology.cached("u", _end), topology.cached("v", _end)


def compressed(topology: Topology, end: str) -> tuple[Array, ...]:
    """`topology.compressed(end)`: `indptr`, the other ends, and the edge ids."""
    return topology.cached(end, _compressed)


def topology_of(src: Array, dst: Array, num_src: int, num_dst: int, like: Topology) -> Topology:
    """These edges, on the device of `like`. It keeps the arrays, so they must never change."""
    return _build(lambda: Topology.shared(_kept(src, like), _kept(dst, like), num_src, num_dst))


def groups(sizes: Array, rows: Array | None, like: Topology) -> Topology:
    """An edge from each row into its group, `i` for the next `sizes[i]` of `rows` or of all."""
    count, indptr = len(sizes), np.zeros(len(sizes) + 1, np.int32)
    sizes.cumsum(out=indptr[1:])
    owners = ends = np.arange(count, dtype=np.int32).repeat(sizes)
    if rows is not None:
        ends = np.empty_like(owners)
        ends[rows] = owners
    csc = indptr, owners, np.arange(len(owners), dtype=np.int32) if rows is None else rows

    def make() -> Topology:
        index = _kept(ends, like)
        return Topology.shared(index, index, count, count, [_kept(x, like) for x in csc])

    return _build(make)


def extended(old: Topology, src: Array, dst: Array, num_src: int, num_dst: int) -> Topology:
    """`old` with these edges after its own, and these many nodes, without a recount."""

    def make() -> Topology:
        both = [old.src, old.dst]
        if len(src):
            both = [torch.cat([x, _kept(ids, old)]) for x, ids in zip(both, (src, dst))]
        degrees = torch.bincount(both[1][old.num_edges :], minlength=num_dst)
        degrees[: old.num_dst] += old.degrees("v")
        new = object.__new__(Topology)
        new._adopt(both[0], both[1], num_src, num_dst, {}, {(_degrees,): degrees})
        return new

    return _build(make)


def _kept(ids: Array, like: Topology) -> Tensor:
    x = torch.from_numpy(np.ascontiguousarray(ids, np.int32))
    return x if like.device == _CPU else x.to(like.device)


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after another."""
    found = (starts - lengths.cumsum() + lengths).repeat(lengths)
    found += np.arange(len(found))
    return found


def _end(topology: Topology, end: str) -> Array:
    return array(topology.ends(end))


def _compressed(topology: Topology, end: str) -> tuple[Array, ...]:
    return tuple(array(x) for x in topology.compressed(end))
