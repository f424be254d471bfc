"""From a typed graph to an ordinary one that keeps the types in fields, and back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minidgl.base import ETYPE, NID, NTYPE, DGLError
from minidgl.core.frame import Frame
from minidgl.graph import Graph, checked_graph, typed_state
from minidgl.hetero.flat import end_to_end, on_joined_nodes
from minidgl.hetero.graph import graph_of
from minidgl.structure import Array, numpy_view
from minidgl.structure.extract import rows_of
from minidgl.structure.members import sizes_among
from minidgl.structure.typed_state import assemble, typed

if TYPE_CHECKING:
    from networkx import MultiDiGraph


def to_homogeneous(
    G: Graph,
    ndata: Sequence[str] | None = None,
    edata: Sequence[str] | None = None,
    store_type: bool = True,
    return_count: bool = False,
) -> Any:
    """`G` as one set of nodes and one of edges, type after type, with fields `ndata` and `edata`.

    `NID` and `EID` hold each row's id within its type and, with `store_type`, `NTYPE` and `ETYPE`
    that type's position in `ntypes` or `canonical_etypes`. With `return_count`, returns the graph
    and two lists: the number of nodes of each type, and of edges.

    >>> import minidgl
    >>> g = to_homogeneous(minidgl.heterograph({("a", "r", "b"): ([0, 1], [0, 0])}))
    >>> g.edges(), g.ndata[minidgl.NTYPE]
    ((tensor([0, 1]), tensor([2, 2])), tensor([0, 0, 1]))
    """
    whole = typed_state(G)
    keys, etypes = list(whole.nodes), list(whole.relations)
    edges = whole.merged(etypes, keys)[0], end_to_end(whole, etypes, edata, store_type)
    g = Graph(on_joined_nodes(whole, {"_N": keys}, {("_N", "_E", "_N"): edges}, ndata, store_type))
    counts = ([whole.frame(place).rows for place in places] for places in (keys, etypes))
    return (g, *counts) if return_count else g


def to_heterogeneous(
    G: Graph,
    ntypes: Sequence[str],
    etypes: Sequence[str],
    ntype_field: str = NTYPE,
    etype_field: str = ETYPE,
    metagraph: "MultiDiGraph | None" = None,
) -> Graph:
    """The typed graph whose types stand in two fields, as positions in `ntypes` and `etypes`.

    Rows keep their order within a type, and `NID` and `EID` hold their ids in `G`. The relations
    are those that have an edge, or else those of `metagraph`, as `Graph.metagraph` gives it.
    """
    checked_graph(G)._require_ordinary("to_heterogeneous")
    state = G.state
    if len(set(ntypes)) < len(ntypes):
        raise DGLError(f"ntypes must name each type once, but is {list(ntypes)}.")
    node_types = _codes(state.src, ntype_field, ntypes, "ntypes")
    names = list(dict.fromkeys(etypes))  # relations may share one
    positions = np.array([names.index(name) for name in etypes], np.int64)
    edge_types = positions.take(_codes(state.edges, etype_field, etypes, "etypes"))
    local, nodes = np.empty(len(node_types), np.int32), {}
    members, whole, sizes = _groups(node_types), typed(state), {}
    for name, code in sorted(zip(ntypes, range(len(ntypes)))):
        ids = members.get(code, numpy_view.NONE)
        local[ids], nodes[name] = np.arange(len(ids)), _rows(G, state.src, ids, ntype_field)
        if found_sizes := sizes_among(whole, {state.types[0]: ids}):
            [sizes[name]] = found_sizes.values()
    (src, dst), n, found = numpy_view.ends(state.topology), len(ntypes), {}
    codes = (edge_types * n + node_types.take(src)) * n + node_types.take(dst)
    for code, eids in _groups(codes).items():
        found[ntypes[code // n % n], names[code // n**2], ntypes[code % n]] = eids
    wanted = found if metagraph is None else {(u, e, v) for u, v, e in metagraph.edges(keys=True)}
    if not wanted or any(u not in nodes or v not in nodes for u, _, v in wanted):
        raise DGLError(
            f"The relations {sorted(wanted)} must be one or more among the types {list(ntypes)}. "
            "To name relations that have no edges, pass a metagraph."
        )
    edges = {}
    for u, name, v in sorted(wanted):
        eids = found.get((u, name, v), numpy_view.NONE)
        ends = local.take(src.take(eids)), local.take(dst.take(eids))
        topology = numpy_view.topology_of(*ends, nodes[u].rows, nodes[v].rows, state)
        edges[u, name, v] = topology, _rows(G, state.edges, eids, etype_field)
    return graph_of(assemble(nodes, edges, state.idtype, sizes=sizes or None, gdata=state.gdata))


def _codes(frame: Frame, field: str, names: Sequence[str], what: str) -> Array:
    frame.check(field, frame[field], frame.rows)
    name = f"{frame.name}[{field!r}]"
    return numpy_view.checked(frame[field], name, len(names), f"{what}, {list(names)}")


def _groups(codes: Array) -> dict[int, Array]:
    """The positions of each distinct code, in order."""
    small = codes.max(initial=0) < 2**16  # then NumPy sorts by radix
    order = (codes.astype(np.uint16) if small else codes).argsort(kind="stable")
    ranked = codes.take(order)
    starts = np.flatnonzero(np.diff(ranked, prepend=-1))
    return dict(zip(ranked.take(starts).tolist(), np.split(order, starts[1:])))


def _rows(g: Graph, frame: Frame, ids: Array, without: str) -> Frame:
    rows = rows_of(frame, ids, len(ids), g.idtype, store_ids=True)
    if without != NID:
        del rows[without]
    return rows
