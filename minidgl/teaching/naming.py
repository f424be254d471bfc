"""The arguments that the tools share: which `node` is meant, what `names` things have."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from numbers import Integral
from typing import Any

from torch import Tensor, nn

from minidgl.base import DGLError
from minidgl.graph import Graph

Node = int | tuple[str, int]
"""An id, or a type and an id. A bare id is the node of that id in whichever type is shown."""
Names = Sequence[Any] | Tensor | Mapping[Any, Any]


class Nodes:
    """The nodes of the graphs among a call's `arguments`, blocks in a list included."""

    def __init__(self, arguments: Iterable[object], names: Names | None) -> None:
        flat = (y for x in arguments for y in (x if isinstance(x, list | tuple) else [x]))
        graphs = [x for x in flat if isinstance(x, Graph)]
        self.sizes: dict[str, int] = {}  # the most that any of them has, by type
        for g in graphs:
            for ntypes, count in (g.srctypes, g.num_src_nodes), (g.dsttypes, g.num_dst_nodes):
                self.sizes |= {t: max(self.sizes.get(t, 0), count(t)) for t in ntypes}
        self.names: Any = names
        self.by_key = isinstance(names, Mapping) and all(isinstance(key, str) for key in names)
        self.chosen: tuple[Any, Any] = None, None  # a type and an id
        if names is not None and graphs:
            self._check_names(max(graphs, key=lambda g: g.num_src_nodes()))

    def _check_names(self, largest: Graph) -> None:
        sizes = self.sizes
        if len(sizes) > 1 and not self.by_key:
            example = ", ".join(f"{ntype!r}: [...]" for ntype in sizes)
            raise DGLError(f"Each type of node is numbered apart, so give names={{{example}}}.")
        if self.by_key and len(largest.canonical_etypes) == 1:
            sizes = {"src": largest.num_src_nodes(), "dst": largest.num_dst_nodes()} | sizes
        for key, names in self.names.items() if self.by_key else [(*sizes, self.names)]:
            if key not in sizes:
                raise DGLError(f"names has the key {key!r}; its keys may be {list(sizes)}.")
            if len(names) != sizes[key]:
                found = f"names[{key!r}]" if self.by_key else "names"
                found += f" has {len(names)} entries"
                raise DGLError(f"{found}; give one for each of the {sizes[key]} nodes.")

    def at(self, node: Any) -> "Nodes":
        """These, with `node` chosen."""
        ntype, node = node if isinstance(node, tuple) and len(node) == 2 else (None, node)
        if self.sizes and ntype is not None and ntype not in self.sizes:
            raise DGLError(f"node names the type {ntype!r}, but the types are {list(self.sizes)}.")
        size = self.sizes.get(ntype or "", max(self.sizes.values(), default=None))
        node = node.item() if isinstance(node, Tensor) and node.numel() == 1 else node
        if not isinstance(node, Integral) or node < 0 or (size is not None and int(node) >= size):
            limit = "" if size is None else f" to {size - 1}"
            raise DGLError(f"node={node!r} is not a node's id; give an integer from 0{limit}.")
        other = copy(self)
        other.chosen = ntype, int(node)
        return other

    def among(self, ntype: str, default: int) -> int:
        """The chosen id; or `default`, if none is chosen that could be of `ntype`."""
        wanted, node = self.chosen
        fits = wanted in (None, ntype) and node is not None
        return node if fits and node < self.sizes.get(ntype, node + 1) else default

    def name(self, node: int, ntype: str, side: str, typed: bool = True) -> str:
        """What to call a node. If `typed`, an id comes with its type unless there is only one."""
        names = self.names.get(ntype, self.names.get(side)) if self.by_key else self.names
        if names is None or node >= len(names):
            return f"{ntype} {node}" if typed and len(self.sizes) != 1 else str(node)
        name = names[node]
        return " ".join(str(name.item() if isinstance(name, Tensor) else name).split())


def name_of_module(module: nn.Module, root: object) -> str:
    """Such as "conv1 (GraphConv)": its class, and its path in the model `root` if it has one."""
    named = root.named_modules() if isinstance(root, nn.Module) else ()
    path, kind = next((path for path, x in named if x is module), ""), type(module).__name__
    return f"{path} ({kind})" if path else kind
