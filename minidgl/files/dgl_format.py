"""Read the `.bin` files that DGL's `save_graphs` and `save_tensors` write.

DGL's pickles hold some of the same records, and compat/pickles.py reads them with these parts.

Numbers are little-endian. A list is a count and its items, a string a length and its bytes,
and each record starts with a magic number. No count is trusted beyond the bytes that are left.
"""

import math
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.files.paths import mapped
from minidgl.structure import Array
from minidgl.structure.ids import MAX_COUNT
from minidgl.structure.typed_state import DST, assemble, ends_of

T = TypeVar("T")

MASK = re.compile(r"mask(s?$|s?_|\d)")  # train_mask, val_masks, mask_0; not masked_ids
GRAPH_FILE, TENSOR_FILE = 0xDD2E4FF046B4A13F, 0xDD5A9FBE3FA2443F
GRAPH, METAGRAPH, RELATION = 0xDD589FBE35224ABF, 0xDD3C5FFE20046ABF, 0xDD2E60F0F6B4A127
COO, CSR, ARRAY = 0xDD61FFD305DFF127, 0xDD6CD31205DFF127, 0xDD5E40F096B4A13F
HEADER_BYTES, CPU = 4096, torch.device("cpu")
MISFIT = "the parts of a graph do not fit together"
BFLOAT16 = np.dtype("<u2")  # a stand-in, since NumPy lacks it and DGL has no uint16
DTYPES = {  # by kind and bits
    **{(0, bits): np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    (1, 8): np.dtype("u1"),
    (4, 16): BFLOAT16,
}


class Edges(NamedTuple):
    """One relation's checked ids, in order of edge id."""

    src: Array
    dst: Array
    num_src: int
    num_dst: int
    idtype: torch.dtype


class Records:
    """A cursor in DGL's bytes. It raises `ValueError` or `struct.error` where they are damaged."""

    def __init__(self, data: Any) -> None:
        self.data, self.at = data, 0
        self.metagraphs: dict[bytes, Edges] = {}

    def metagraph(self) -> Edges:
        """The graph of node types. Files repeat it twice per graph, so it is parsed once."""
        start = self.at
        for known, edges in self.metagraphs.items():
            if self.data[start : start + len(known)] == known:
                self.at += len(known)
                return edges
        self.magic(METAGRAPH)
        edges = self.matrix(CSR)
        _expect(edges.num_src == edges.num_dst, "the graph of node types is not square")
        if len(self.metagraphs) < 8:
            self.metagraphs[self.data[start : self.at]] = edges
        return edges

    def matrix(self, magic: int) -> Edges:
        self.magic(magic)
        width, height = self.numbers("<2q")
        rows, columns, eids = self.array(), self.array(), self.array()
        self.at += 2 if magic == COO else 1  # hints on how it is sorted
        return checked_edges(rows, columns, eids, height, width, compressed=magic == CSR)

    def tensors(self) -> dict[str, Tensor]:
        found = {}
        for _ in range(self.count()):
            name, array = self.string(), self.array()
            x = torch.from_numpy(array.copy())
            if array.dtype == BFLOAT16:
                x = x.view(torch.bfloat16)
            elif x.dtype is torch.uint8 and MASK.search(name) and array.max(initial=0) <= 1:
                x = x.view(torch.bool)  # DGL writes bool as uint8, on which ~mask is all true
            found[name] = x
        return found

    def array(self) -> Array:
        """A view into the file."""
        magic, ndim, kind, bits, lanes = self.numbers("<Q16xIBBH")
        dtype = DTYPES.get((kind, bits))
        if magic != ARRAY or dtype is None or lanes != 1 or ndim > 32:
            raise ValueError(f"there is no tensor of a known dtype at byte {self.at - 32}")
        *shape, size = self.numbers(f"<{ndim + 1}Q")
        start, self.at = self.at, self.at + size
        if size != math.prod(shape) * dtype.itemsize or self.at > len(self.data):
            raise ValueError(f"the tensor at byte {start} has the wrong length")
        return np.ndarray(shape, dtype, self.data, start)

    def string(self) -> str:
        length = self.count()
        self.at += length
        return self.data[self.at - length : self.at].decode()

    def items(self, read: Callable[[], T]) -> list[T]:
        return [read() for _ in range(self.count())]

    def count(self) -> int:
        (count,) = self.numbers("<Q")
        if count > len(self.data) - self.at:
            raise ValueError(f"the list at byte {self.at - 8} runs past the end of the file")
        return count

    def magic(self, expected: int) -> None:
        if self.numbers("<Q")[0] != expected:
            raise ValueError(f"there is an unknown record at byte {self.at - 8}")

    def numbers(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values


class Reader(Records):
    """An open file."""

    def __init__(self, path: Path) -> None:
        super().__init__(mapped(path))  # it closes with the last array that looks into it
        if self.numbers("<Q") == (TENSOR_FILE,):  # labels alone
            self.num_graphs, self.labels_at, self.offsets = 0, 16, [len(self.data)]
            return
        version, kind, self.num_graphs = self.numbers("<3Q")
        self.labels_at = HEADER_BYTES + 8
        if (version, kind) != (2, 2):
            raise ValueError(
                f"it has version {version} of DGL's format; only 2 (DGL 0.5 on) is read"
            )
        trailer = len(self.data) - 8 * self.num_graphs - 24
        self.at = max(trailer + 8, 0)
        if trailer < HEADER_BYTES or self.count() != self.num_graphs:
            raise ValueError("the index at its end is missing, so it was probably cut short")
        self.offsets = [*self.numbers(f"<{self.num_graphs}Q"), trailer]

    def labels(self) -> dict[str, Tensor]:
        self.at = self.labels_at
        labels = self.tensors()
        _expect(self.at == self.offsets[0], "the labels do not end where the graphs start")
        return labels

    def graphs(self, indices: list[int] | None) -> list[Any]:
        return [self.graph(i) for i in (range(self.num_graphs) if indices is None else indices)]

    def graph(self, index: int) -> Any:
        self.at = min(self.offsets[index], len(self.data))
        self.magic(GRAPH)
        meta, relations = self.metagraph(), self.items(self.relation)
        counts = self.numbers(f"<{self.count()}q")
        ndata, edata = self.items(self.tensors), self.items(self.tensors)
        ntypes, etypes = self.items(self.string), self.items(self.string)
        _expect(self.at == self.offsets[index + 1], MISFIT)
        return checked_state(meta, relations, counts, ntypes, etypes, ndata, edata)

    def relation(self) -> Edges:
        """The edges, from the first of the sparse formats that were saved."""
        self.magic(RELATION)
        code, _ = self.numbers("<2q")
        # Bit 32 marks a set of formats. Before DGL 1.0 there was one, numbered from 1.
        formats = code - 2**32 if code >= 2**32 else {1: 1, 2: 2, 3: 4}.get(code, 0)
        _expect(1 <= formats <= 7, "the edges are in an unknown format")
        found = []
        for bit in 1, 2, 4:
            if formats & bit:
                self.metagraph()
                e = self.matrix(COO if bit == 1 else CSR)
                found.append(Edges(e.dst, e.src, e.num_dst, e.num_src, e.idtype) if bit == 4 else e)
        return found[0]


def checked_edges(
    rows: Array, columns: Array, eids: Array | None, height: int, width: int, compressed: bool
) -> Edges:
    """The entries of a COO matrix, or of a CSR matrix whose `rows` are offsets."""
    _expect(0 <= width <= MAX_COUNT and 0 <= height <= MAX_COUNT, "a node count is invalid")
    idtype = torch.int32 if columns.itemsize == 4 else torch.int64
    columns = _ids(columns, width)
    if compressed:
        starts = _ids(rows, len(columns) + 1)
        fits = len(starts) == height + 1 and (starts[0], starts[-1]) == (0, len(columns))
        rises = (starts[1:] >= starts[:-1]).all()
        _expect(fits and rises, "the rows of a sparse matrix are out of order")
        rows = np.repeat(np.arange(height, dtype=np.int32), np.diff(starts))
    else:
        rows = _ids(rows, height)
    _expect(len(rows) == len(columns), "the edges have more of one end than of the other")
    if eids is not None and eids.size:
        eids, order = _ids(eids, len(rows)), np.full(len(rows), -1)
        order[eids] = np.arange(len(eids))
        _expect(len(eids) == len(rows) and order.min() >= 0, "two edges have the same id")
        rows, columns = rows[order], columns[order]
    return Edges(rows, columns, height, width, idtype)


def checked_state(
    meta: Edges,
    relations: list[Edges],
    counts: Sequence[int],
    ntypes: list[str],
    etypes: list[str],
    ndata: list[dict[str, Tensor]],
    edata: list[dict[str, Tensor]],
    block_dst: Sequence[int] = (),
    device: torch.device = CPU,
) -> Any:
    """A graph's state from DGL's lists by type id. `block_dst` has a block's destination types."""
    _expect(len(counts) == len(ndata) == len(ntypes) == meta.num_src, MISFIT)
    _expect(len(edata) == len(etypes) == len(relations) == len(meta.src) > 0, MISFIT)
    _expect(0 <= min(counts) <= max(counts) <= MAX_COUNT, MISFIT)

    def frame(rows: int, fields: dict[str, Tensor]) -> Frame:
        found = Frame("a graph", rows, device)
        found.write(fields)
        return found

    # A file does not mark what was a block, but it has each node type twice.
    keys = [DST * (i in block_dst or name in ntypes[:i]) + name for i, name in enumerate(ntypes)]
    nodes, wiring = dict(zip(keys, map(frame, counts, ndata))), {}
    for e, u, v, name, fields in zip(relations, meta.src, meta.dst, etypes, edata):
        etype, sides = (ntypes[u], name, ntypes[v]), (e.num_src, e.num_dst)
        fits = ends_of(nodes, etype) == (keys[u], keys[v]) and (counts[u], counts[v]) == sides
        _expect(fits and len(nodes) == len(keys) and etype not in wiring, MISFIT)
        src, dst = torch.from_numpy(e.src).to(device), torch.from_numpy(e.dst).to(device)
        wiring[etype] = Topology.shared(src, dst, *sides), frame(len(e.src), fields)
    return assemble(nodes, wiring, relations[0].idtype, bool(block_dst))


def _ids(ids: Array, count: int) -> Array:
    """A copy in int32, after checking that all are from 0 to `count - 1`."""
    _expect(ids.ndim == 1 and ids.dtype.kind == "i", "ids are not a list of integers")
    # Read as unsigned, a negative id is too large.
    _expect(not len(ids) or int(ids.view(f"<u{ids.itemsize}").max()) < count, "an id is too large")
    return ids.astype(np.int32)


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
