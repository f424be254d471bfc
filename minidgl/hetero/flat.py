"""Several relations as one, with each row's type and old id in its fields."""

from collections.abc import Mapping, Sequence

import numpy as np

from minidgl.base import ALL, NID, NTYPE
from minidgl.core.frame import Frame
from minidgl.core.state import State
from minidgl.structure import numpy_view
from minidgl.structure.concat import Names, joined
from minidgl.structure.typed_state import DST, Etype, Typed, Wiring, assemble, undivided


def flattened(whole: Typed, etypes: Sequence[Etype]) -> State:
    """The relations `etypes` as one, with the fields that all their types have."""
    topology, *sides = whole.merged(etypes)
    u, v = ("+".join(sorted(key.removeprefix(DST) for key in side)) for side in sides)
    sets = {u: sides[0], DST * (u == v and sides[0] != sides[1]) + v: sides[1]}
    etype = u, "+".join(sorted(etype[1] for etype in etypes)), v
    return on_joined_nodes(whole, sets, {etype: (topology, end_to_end(whole, etypes, ALL))}, ALL)


def on_joined_nodes(
    whole: Typed, sets: Mapping[str, list[str]], edges: Wiring, ndata: Names, types: bool = True
) -> State:
    """A state of `edges`, in which each set of nodes joins the old ones that `sets` lists for it.

    Type stands after type, so a batch stays one only if nothing is joined.
    """
    nodes = {key: end_to_end(whole, old, ndata, types) for key, old in sets.items()}
    if whole.sizes is None or any(len(old) > 1 for old in sets.values()):
        return assemble(nodes, edges, whole.idtype, gdata=undivided(whole))
    sizes = {key: whole.sizes[old] for key, [old] in sets.items()}
    return assemble(nodes, edges, whole.idtype, sizes=sizes, gdata=whole.gdata)


def end_to_end(whole: Typed, places: Sequence, names: Names, store_type: bool = True) -> Frame:
    """The rows of the node types or relations `places`, with the fields `names`, or the shared."""
    frames = [whole.frame(place) for place in places]
    if names is ALL:
        used = [frame for frame in frames if frame.rows] or frames
        names = [name for name in used[0] if all(name in frame for frame in used)]
    found, sizes = joined(frames, names, "type"), np.array([frame.rows for frame in frames])
    found[NID] = numpy_view.tensor(numpy_view.ranges(sizes * 0, sizes), whole.device, whole.idtype)
    if store_type:
        order = {x: i for types in (whole.nodes, whole.relations) for i, x in enumerate(types)}
        codes = np.array([order[place] for place in places]).repeat(sizes)
        found[NTYPE] = numpy_view.tensor(codes, whole.device)
    return found
