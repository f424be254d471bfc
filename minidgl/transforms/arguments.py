"""Checks for the functions that take points, or a graph with one set of nodes."""

from typing import Any

from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph


def ordinary(g: Any, action: str) -> Graph:
    """`g`, if it has one set of nodes and one relation."""
    if not isinstance(g, Graph):
        checked_graph(g)
    if g.is_block or not g.is_homogeneous:
        found = "a block" if g.is_block else f"a graph with the relations {g.canonical_etypes}"
        raise DGLError(
            f"{action} needs one set of nodes and one relation, but got {found}. "
            "minidgl.to_homogeneous(g) merges the types."
        )
    return g
