"""Several relations as one, with each row's type and old id in its fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from minidgl.base import ALL, NID, NTYPE
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.structure import numpy_view
from minidgl.structure.concat import Names, joined
from minidgl.structure.typed_state import DST, Etype, Typed, assemble, undivided


def flattened(whole: Typed, etypes: Sequence[Etype]) -> State:
    """The relations `etypes` as one, with the fields that all their types have."""
    topology, *sides = whole.merged(etypes)
    names = ["+".join(sorted(key.removeprefix(DST) for key in side)) for side in sides]
    keys = names[0], DST * (names[0] == names[1] and sides[0] != sides[1]) + names[1]
    nodes = {key: end_to_end(whole, side, ALL) for key, side in dict(zip(keys, sides)).items()}
    etype = names[0], "+".join(sorted(etype[1] for etype in etypes)), names[1]
    edges = {etype: (topology, end_to_end(whole, etypes, ALL))}
    return assemble(nodes, edges, whole.idtype, **flat_batch(whole, dict(zip(keys, sides))))


def flat_batch(whole: Typed, sides: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """What `assemble` keeps of a batch, when each new set of nodes joins the old sets `sides`.

    Type stands after type, so the nodes stand graph by graph only if nothing is joined.
    """
    if whole.sizes is None or any(len(side) > 1 for side in sides.values()):
        return {"gdata": undivided(whole)}
    return {"sizes": {key: whole.sizes[old] for key, [old] in sides.items()}, "gdata": whole.gdata}


def end_to_end(whole: Typed, places: Sequence, names: Names, store_type: bool = True) -> Frame:
    """The rows of the node types or relations `places`, with the fields `names`, or the shared."""
    frames = [whole.frame(place) for place in places]
    counts = [frame.rows for frame in frames]
    if names is ALL:
        used = [frame for frame in frames if frame.rows] or frames
        names = [name for name in used[0] if all(name in frame for frame in used)]
    found = joined(frames, counts, names, "type")
    sizes = np.array(counts)
    found[NID] = numpy_view.tensor(numpy_view.ranges(sizes * 0, sizes), whole.device, whole.idtype)
    if store_type:
        order = {
            x: i for i, x in enumerate(whole.nodes if places[0] in whole.nodes else whole.relations)
        }
        types = np.array([order[place] for place in places]).repeat(sizes)
        found[NTYPE] = numpy_view.tensor(types, whole.device, torch.int64)
    return found
