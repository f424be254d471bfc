"""Read a dict of relations, for `heterograph` and `create_block`."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import torch

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.hetero.graph import graph_of
from minidgl.runtime import private
from minidgl.structure.ids import checked_idtype, node_count
from minidgl.structure.parse import parsed
from minidgl.structure.traced_topology import Traced
from minidgl.structure.typed_state import DST, assemble


def from_relations(
    data_dict: Any, counts: Mapping[str, Any], idtype: Any, device: Any, is_block: bool = False
) -> Graph:
    """The graph of `data_dict`, with its types sorted. `counts` holds numbers of nodes."""
    if not isinstance(data_dict, Mapping) or not data_dict:
        raise DGLError(f"data_dict must be a dict of one or more relations, not {data_dict!r:.80}.")
    for etype in data_dict:
        names = etype if isinstance(etype, tuple) and len(etype) == 3 else [None]
        if not all(isinstance(name, str) and not name.startswith(DST) for name in names):
            raise DGLError(
                f"A relation is named (source type, edge type, destination type), not {etype!r}."
            )
    found, needed, stated = {}, dict.fromkeys(counts, 0), set()
    for etype in sorted(data_dict):
        keys = etype[0], DST * is_block + etype[2]
        try:
            edges, sizes = parsed(data_dict[etype])
        except DGLError as error:
            raise DGLError(f"In the relation {etype}: {error}") from None
        found[etype] = edges, keys
        for key, size, known in zip(keys, sizes, (edges.num_src, edges.num_dst)):
            needed[key] = max(needed.get(key, 0), size)
            stated |= {key} if known else set()
    used = {key for _, keys in found.values() for key in keys}
    for spare, key in product(counts.keys() - used, used - counts.keys()):
        if str(spare).lower().rstrip("s") == key.lower().rstrip("s"):
            raise DGLError(
                f"The numbers of nodes name {spare!r}, but the relations have {key!r}. Correct the "
                "spelling or, if these are two types, give a number for each."
            )
    every = [edges for edges, _ in found.values()]
    if not private.exporting():  # empty lists say nothing of the device or the idtype
        every = [edges for edges in every if len(edges.src)] or every
    devices = {edges.src.device for edges in every}
    if device is None and len(devices) > 1:
        raise DGLError(f"The relations are on {devices}. Move them to one, or pass device.")
    device = devices.pop() if device is None else torch.empty(0, device=device).device
    kinds = {edges.idtype for edges in every}
    idtype = checked_idtype(idtype or (torch.int64 if len(kinds) > 1 else kinds.pop()))
    nodes, total = {}, sum(edges.src.shape[0] for edges in every)
    for key in sorted(needed, key=lambda key: (key.startswith(DST), key)):
        given = needed[key] if counts.get(key) is None and key in stated else counts.get(key)
        try:
            nodes[key] = Frame("", node_count(given, needed[key], total), device)
        except DGLError as error:
            raise DGLError(f"For the node type {key!r}: {error}") from None
    wiring, make = {}, Traced if private.exporting() else Topology
    for etype, ((src, dst, *_), (u, v)) in found.items():
        topology = make(src.to(device), dst.to(device), nodes[u].rows, nodes[v].rows)
        wiring[etype] = topology, Frame("", src.shape[0], device)
    return graph_of(assemble(nodes, wiring, idtype, is_block))
