"""What a pickle of a graph holds."""

from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.runtime.memory import has_memory
from minidgl.structure.members import Members
from minidgl.structure.parse import Parsed, topology_from
from minidgl.structure.state import State

PICKLE_VERSION = 1


def to_plain(state: State) -> dict[str, Any]:
    """`state` as tensors and built-in types, so that pickles outlive changes to classes."""
    frames = [state.src, state.dst, state.edges] if state.is_bipartite else [state.src, state.edges]
    return {
        "version": PICKLE_VERSION,
        "edges": (_alone(state.topology.src), _alone(state.topology.dst)),
        "counts": tuple(frame.rows for frame in frames[:-1]),
        "fields": [{name: _alone(x) for name, x in frame.items()} for frame in frames],
        "initializers": [frame.initializers for frame in frames],
        "idtype": state.idtype,
        "types": state.types,
        "is_block": state.is_block,
        "batch": state.batch and (state.batch.src, state.batch.dst, state.batch.edge_runs),
    }


def from_plain(plain: dict[str, Any]) -> State:
    if plain["version"] > PICKLE_VERSION:
        raise DGLError("This graph was pickled by a newer minidgl; upgrade to open it.")
    counts = plain["counts"]
    state = State.bare(
        *topology_from(Parsed(*plain["edges"]), counts, plain["idtype"], None), len(counts) == 2
    )
    for place, fields, initializers in zip(
        "uve" if len(counts) == 2 else "ue", plain["fields"], plain["initializers"]
    ):
        state.frame(place).write(fields)
        state.frame(place).initializers = initializers
    state.types, state.is_block = plain["types"], plain["is_block"]
    state.batch = plain["batch"] and Members(*plain["batch"])
    return state


def _alone(x: Tensor) -> Tensor:
    """`x`, or a copy if it is part of a larger tensor, all of which torch would pickle."""
    trained = x.is_leaf and x.requires_grad  # an optimiser in the same pickle may hold it
    if trained or not has_memory(x) or x.untyped_storage().nbytes() <= x.nbytes:
        return x
    return x.clone()
