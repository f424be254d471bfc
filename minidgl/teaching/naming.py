"""The arguments `node` and `names`: which node is meant, and what nodes are called."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph

Names = Sequence[Any] | Tensor | Mapping[Any, Any]


class Choice(NamedTuple):
    """A node. Without a type, it is the node of that id in whichever type is shown."""

    id: int
    ntype: str | None = None

    def among(self, ntype: str, count: int | None = None) -> int | None:
        """Its id, unless it cannot be one of the `count` nodes of `ntype`."""
        fits = self.ntype in (None, ntype) and (count is None or self.id < count)
        return self.id if fits else None


def graphs_among(values: Iterable[Any]) -> list[Graph]:
    """The graphs among a call's arguments, blocks in a list included."""
    flat = (y for x in values for y in (x if isinstance(x, list | tuple) else [x]))
    return [x for x in flat if isinstance(x, Graph)]


def sizes_of(graphs: Iterable[Graph]) -> dict[str, int]:
    """The most nodes that any of `graphs` has of each type."""
    found: dict[str, int] = {}
    for g in graphs:
        for ntypes, count in (g.srctypes, g.num_src_nodes), (g.dsttypes, g.num_dst_nodes):
            found |= {t: max(found.get(t, 0), count(t)) for t in ntypes}
    return found


def chosen(node: Any, sizes: Mapping[str, int]) -> Choice:
    """`node`, an id or a pair of a type and an id, checked against `sizes` if there are any."""
    ntype, node = node if isinstance(node, tuple) and len(node) == 2 else (None, node)
    if sizes and ntype is not None and ntype not in sizes:
        raise DGLError(f"node names the type {ntype!r}, but the types are {list(sizes)}.")
    size = sizes.get(ntype, max(sizes.values(), default=None))  # type: ignore[arg-type]
    node = node.item() if isinstance(node, Tensor) and node.numel() == 1 else node
    if not isinstance(node, Integral) or node < 0 or (size is not None and int(node) >= size):
        limit = "" if size is None else f" to {size - 1}"
        raise DGLError(f"node={node!r} is not a node's id; give an integer from 0{limit}.")
    return Choice(int(node), ntype)


def _by_kind(names: Any) -> bool:
    return isinstance(names, Mapping) and all(isinstance(key, str) for key in names)


def check_names(names: Names | None, graphs: Sequence[Graph]) -> None:
    """Raise unless `names` fits the largest of `graphs`."""
    if names is None or not graphs:
        return
    sizes = sizes_of(graphs)
    if isinstance(names, Mapping) and _by_kind(names):
        g = max(graphs, key=lambda g: g.num_src_nodes())
        if len(g.canonical_etypes) == 1:
            sizes = {"src": g.num_src_nodes(), "dst": g.num_dst_nodes()} | sizes
        if unknown := [key for key in names if key not in sizes]:
            raise DGLError(f"names has the key {unknown[0]!r}; its keys may be {list(sizes)}.")
        lists = [(f"names[{key!r}]", len(x), sizes[key]) for key, x in names.items()]
    elif len(sizes) > 1:
        example = ", ".join(f"{ntype!r}: [...]" for ntype in sizes)
        raise DGLError(
            "names is one list, but the nodes of each type are numbered apart. "
            f"Give names={{{example}}}."
        )
    else:
        lists = [("names", len(names), max(sizes.values()))]
    for label, count, size in lists:
        if count != size:
            raise DGLError(f"{label} has {count} entries; give one for each of the {size} nodes.")


def name_of_node(names: Any, node: int, ntype: str, side: str, typed: bool) -> str:
    """What to call a node. Where there are several types, a bare id comes with its own."""
    if _by_kind(names):
        names = names.get(ntype, names.get(side))
    if names is None or node >= len(names):
        return f"{ntype} {node}" if typed else str(node)
    name = names[node]
    return " ".join(str(name.item() if isinstance(name, Tensor) else name).split())
