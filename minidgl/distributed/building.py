"""Make each rank's part: from a whole graph, or from edges that the ranks bring."""

from collections.abc import Mapping
from importlib.util import find_spec

import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from minidgl import transforms, typing
from minidgl.base import DGLError, check_option
from minidgl.distributed.exchange import agree, collective, routed, stacked, start, together
from minidgl.distributed.part import Part, Split
from minidgl.graph import Graph, checked_graph
from minidgl.structure.ids import as_ids, extent, paired

BINS = 2**14  # ranges end at the edges of this many bins, so no rank counts every node


@together()
def graph(
    edges: tuple[typing.ManyIds, typing.ManyIds],
    num_nodes: int | None = None,
    edata: Mapping[str, Tensor] | None = None,
) -> Part:
    """This rank's part of the graph of all ranks' `edges`, `(src, dst)` by global id.

    The ranks may divide the edges in any way; edge ids count through rank 0's, then rank 1's, and
    so on. `edata` has a row for each edge given here, which moves with it. Each rank gets a range
    of nodes, with about the same share of the nodes and the edges together.
    """
    rank, what, fields = start()[0], "distributed.graph", sorted((edata or {}).items())
    if not isinstance(edges, tuple) or len(edges) != 2:
        raise DGLError(f"edges must be a tuple (src, dst), but is a {type(edges).__name__}.")
    src, dst = paired(as_ids(edges[0], "src", "cpu").long(), as_ids(edges[1], "dst", "cpu").long())
    if bad := [name for name, x in fields if not torch.is_tensor(x) or x.shape[:1] != src.shape]:
        raise DGLError(f"edata[{bad[0]!r}] must be a tensor of {len(src)} rows, one per edge.")
    mine = len(src), max(extent(src, "src"), extent(dst, "dst"))
    counts, needed = zip(*agree(f"{what}(num_nodes={num_nodes}, edata={[*dict(fields)]})", mine))
    if (count := max(needed) if num_nodes is None else int(num_nodes)) < max(needed):
        raise DGLError(f"num_nodes is {count}, but the edges' ids need at least {max(needed)}.")
    bounds, first = _ranges(dst, count), sum(counts[:rank])
    move = routed(torch.bucketize(dst, bounds[1:], out_int32=True, right=True), what)
    src, dst, eids = (move(x, what) for x in (src, dst, torch.arange(first, first + len(src))))
    owners = torch.bucketize(src, bounds[1:], out_int32=True, right=True)
    part = Part(Split.of(torch.arange(*bounds[rank : rank + 2].tolist()), src, dst, eids, owners))
    part.edata.update({name: move(x.cpu(), what) for name, x in fields})
    return part


def _ranges(dst: Tensor, count: int) -> Tensor:
    """Where each rank's nodes start, and the end, from the destinations of all ranks' edges."""
    step, ranks = count // BINS + 1, start()[1]
    starts = torch.arange(0, count + step, step).clamp(max=count)
    edges = stacked((dst // step).bincount(minlength=len(starts) - 1), "in-degrees").sum(0)
    load = edges.double() / edges.sum().clamp(min=1) + starts.diff().double() / max(count, 1)
    shares = torch.arange(ranks + 1).double() / ranks * load.sum()
    return starts[torch.searchsorted(load.cumsum(0) - load / 2, shares)]


@together()
def partition(g: Graph, owner: typing.ManyIds | str | None = None) -> Part:
    """This rank's part of `g`, with its rows of the fields. Every rank passes the same graph.

    `owner` has the rank of each node, `(num_nodes,)`. Or it is `"metis"`, for small halos, which
    rank 0 computes; or `"ranges"` of ids, as in `graph`. The default is METIS, if it is installed.
    """
    (rank, ranks), count = start(), checked_graph(g).num_nodes()
    g._require_ordinary("partition")
    src, dst = g.topology.src, g.topology.dst
    what = f"partition of {count} nodes and {len(src)} edges, checksum {_checksum(src, dst)}"
    has_metis = agree(what, find_spec("pymetis") is not None)[0]
    if owner is None or isinstance(owner, str):
        owner = _cut(g, owner or ("metis" if has_metis and 1 < ranks <= count else "ranges"))
    owners = as_ids(owner, "owner", g.device)
    if (found := (len(owners), extent(owners, "owner") - 1))[0] != count or found[1] >= ranks:
        raise DGLError(f"owner needs {count} ranks below {ranks}; its (length, max) is {found}.")
    agree(f"partition by owners with checksum {_checksum(owners := owners.int())}")
    own = owners == rank
    rows = {"u": own.nonzero().flatten(), "e": own.index_select(0, dst).nonzero().flatten()}
    src, dst = src[rows["e"]], dst[rows["e"]]
    split = Split.of(rows["u"], src, dst, rows["e"], owners.index_select(0, src))
    return Part(split, g.state, lambda place, x: x.index_select(0, rows[place]))


def _cut(g: Graph, method: str) -> Tensor:
    check_option("owner", method, ("metis", "ranges"))
    (rank, ranks), owners = start(), torch.zeros(g.num_nodes(), dtype=torch.int32)
    if method == "ranges":
        bounds = _ranges(g.topology.dst.tensor_split(ranks)[rank].cpu(), len(owners))
        return torch.repeat_interleave(bounds.diff().int())
    if rank == 0:  # with all nodes in one class, it balances the nodes and the edges together
        owners = transforms.metis_partition_assignment(g.cpu(), ranks, owners, True).int()
    agree("the end of METIS")
    collective(torch.distributed.broadcast, "the end of METIS", owners, 0)
    return owners


def _checksum(*ids: Tensor) -> str:
    return "".join(xxh3_64_hexdigest(x.cpu().contiguous().numpy().data)[:8] for x in ids)
