"""What a pickle of a graph holds."""

from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.frame import Frame
from minidgl.runtime.memory import has_memory
from minidgl.structure import numpy_view
from minidgl.structure.parse import Parsed, topology_from
from minidgl.structure.typed_state import DST, assemble, ends_of, typed

PICKLE_VERSION = 3  # version 2 had no gdata


def to_plain(state: Any) -> dict[str, Any]:
    """`state` as tensors and built-in types, so that pickles outlive changes to classes."""

    def plain(frame: Frame) -> tuple[Any, ...]:
        fields = {name: _alone(x) for name, x in frame.items()}
        words = {name: words for name, words in frame.categories.items() if name in frame}
        return frame.rows, fields, frame.initializers, *[words] * bool(words)

    whole = typed(state)
    found = {
        "version": PICKLE_VERSION,
        "nodes": {key: plain(frame) for key, frame in whole.nodes.items()},
        "relations": {
            etype: (lent(_alone(s.topology.src)), lent(_alone(s.topology.dst)), plain(s.edges))
            for etype, s in whole.relations.items()
        },
        "idtype": whole.idtype,
        "is_block": whole.is_block,
        "sizes": whole.sizes,
        "runs": whole.runs(),
        "gdata": None if whole.gdata is None else plain(whole.gdata),
    }
    # A new process gets tensors as open files, and those made here would close before it starts.
    if (child := get_spawning_popen()) is not None:
        vars(child).setdefault("minidgl_graphs", []).append(found)
    return found


def from_plain(plain: dict[str, Any]) -> Any:
    """The state that `to_plain` was given. Ids and numbers of rows are checked."""
    if plain["version"] > PICKLE_VERSION:
        raise DGLError("This graph was pickled by a newer minidgl; upgrade to open it.")
    if plain["version"] == 1:
        plain = _from_version_1(plain)

    def frame(rows: int, fields: dict[str, Tensor], initializers: dict, words: Any = ()) -> Frame:
        found = Frame("the pickle", rows, next(iter(plain["relations"].values()))[0].device)
        found.write(fields)
        found.initializers = initializers
        found.categories.update(words)
        return found

    nodes, edges = {key: frame(*saved) for key, saved in plain["nodes"].items()}, {}
    for etype, (src, dst, (_, *saved)) in plain["relations"].items():
        counts = tuple(nodes[key].rows for key in ends_of(nodes, etype))
        topology, _ = topology_from(Parsed(src, dst), counts, plain["idtype"], None)
        edges[etype] = topology, frame(topology.num_edges, *saved)
    gdata = plain.get("gdata") and frame(*plain["gdata"]).named("gdata")
    rest = {key: plain[key] for key in ("idtype", "is_block", "sizes", "runs")}
    return assemble(nodes, edges, **rest, gdata=gdata)


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It had one relation, and lists with the nodes' frames first and then the edges'."""
    types, (*frames, edges) = old["types"], zip(old["fields"], old["initializers"])
    sided = len(frames) == 2 and (old["is_block"] or types[0] == types[2])
    keys, batch = (types[0], DST * sided + types[2]), old["batch"]
    nodes = {key: (rows, *frame) for key, rows, frame in zip(keys, old["counts"], frames)}
    return old | {
        "nodes": nodes if sided else dict(sorted(nodes.items())),
        "relations": {types: (*old["edges"], (None, *edges))},
        "sizes": batch and dict(zip(keys, batch)),
        "runs": batch and {types: batch[2]},
    }


def lent(ids: Tensor) -> Tensor:
    """`ids` in a storage of their own that borrows their memory.

    Sending a tensor to another process frees its memory, which a compiled loop may be reading.
    """
    return torch.from_numpy(numpy_view.array(ids)) if ids.is_cpu and not ids.is_shared() else ids


def _alone(x: Tensor) -> Tensor:
    """`x`, or a copy if it is part of a larger tensor, all of which torch would pickle."""
    trained = x.is_leaf and x.requires_grad  # an optimiser in the same pickle may hold it
    if trained or not has_memory(x) or x.untyped_storage().nbytes() <= x.nbytes:
        return x
    return x.clone()
