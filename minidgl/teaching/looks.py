"""One look for each type of node and each relation, shared by `draw` and `explain`."""

from minidgl.graph import Graph
from minidgl.hetero.graph import Relation

FILLS = ("#ffd98a", "#a8e0dc", "#f6c1dc", "#d3e6a0", "#cfc8f5", "#e0d2c0", "#b9d9f7")
# The hues of .tint0 to .tint7 in web/page.css, in tones that show on white and on black.
TINTS = ("#3b74e8", "#e0483a", "#1a9858", "#a855e0", "#0e9aa7", "#b8801a", "#e0559c", "#7d8a2a")


def whole_graph(g: Graph) -> Graph:
    """The graph of which `g` is one relation, or else `g`."""
    return g._parent if isinstance(g, Relation) else g


class Looks:
    """Looks go by a type's place in the whole graph, so `g[etype]` and blocks keep them."""

    def __init__(self, g: Graph) -> None:
        g = whole_graph(g)
        self.ntypes, self.etypes = sorted({*g.srctypes, *g.dsttypes}), sorted(g.canonical_etypes)
        self.typed = len(self.ntypes) > 1 or len(self.etypes) > 1

    def fill(self, ntype: str) -> str | None:
        return FILLS[self.ntypes.index(ntype) % len(FILLS)] if self.ntypes[1:] else None

    def marker(self, ntype: str) -> str:
        """Round ("o") or square ("s"), so that two types differ by more than colour."""
        return "os"[(len(self.ntypes) - 1 - self.ntypes.index(ntype)) % 2]

    def tint(self, etype: tuple[str, str, str]) -> int:
        return self.etypes.index(etype) % len(TINTS)

    def color(self, etype: tuple[str, str, str]) -> str | None:
        return TINTS[self.tint(etype)] if self.typed else None
