"""`from_tables`: a graph from a table of edges, with ids of any kind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import heterograph
from minidgl.files.columns import encode, field
from minidgl.files.duck import Dialect, Table, database
from minidgl.graph import Graph

SOURCES = "src", "source", "src_id", "source_id", "from", "from_node_id"
DESTINATIONS = "dst", "target", "destination", "dst_id", "target_id", "to", "to_node_id"
NODE_IDS = "node_id", "id", "node"
Names = Sequence[str] | str | None


def from_tables(
    edges: Any,
    nodes: Any = None,
    *,
    src: str | None = None,
    dst: str | None = None,
    node_id: str | Mapping[str, str] | None = None,
    edge_attrs: Names = None,
    node_attrs: Names | Mapping[str, Names] = None,
    relation: tuple[str, str, str] = ("_N", "_E", "_N"),
    names: Sequence[str] | None = None,
    sep: str | None = None,
    decimal: str = ".",
    comment: str | None = None,
    encoding: str = "utf-8",
    idtype: torch.dtype | None = None,
) -> tuple[Graph, Any]:
    """A graph with an edge for each row of `edges`, and the array `ids`: node `i` was `ids[i]`.

    A table is a CSV, TSV or Parquet file, or a data frame. Nodes come in the order of the table
    `nodes`, or else sorted by id. Every other column becomes a field, named in lower case.

    Args:
        src: The column of sources, unless it has a usual name such as `source`.
        dst: The column of destinations, likewise.
        node_id: The column of ids in `nodes`, likewise.
        edge_attrs: The only edge columns to keep, as fields of these very names.
        node_attrs: The same for nodes.
        relation: With two node types, such as `("user", "buys", "item")`, the graph is bipartite.
            Then `nodes` and `ids` are dicts by type, and `node_id` and `node_attrs` may be.
        names: The columns of an edge file that has no header.
        sep: What divides the columns of text files, if it is none of `,` `;` `|` and tab.
        decimal: `","` for numbers such as 0,5.
        comment: What lines to skip start with, or `""` for none. By default, `#` and a space.
        encoding: Of text files: `"utf-8"`, `"utf-16"` or `"latin-1"`.
    """
    check_option("decimal", decimal, (".", ","))
    check_option("encoding", encoding, ("utf-8", "utf-16", "latin-1"))
    if not isinstance(relation, tuple) or len(relation) != 3:
        raise DGLError(f"relation is {relation!r}, not (source type, edge type, destination type).")
    dialect, ntypes = Dialect(sep, decimal, comment, encoding), list(dict.fromkeys(relation[::2]))
    if len(ntypes) == 1:
        nodes = {relation[0]: nodes}
    elif nodes is not None and not (isinstance(nodes, Mapping) and set(nodes) <= set(ntypes)):
        raise DGLError(f"nodes must be a dict of tables by node type, with keys among {ntypes}.")

    with database() as db:
        keys = [SOURCES if src is None else [str(src)], DESTINATIONS if dst is None else [str(dst)]]
        table = Table(db, edges, "edges", keys, dialect, names)
        ends: dict[int, Tensor] = {}
        ids, ndata = {}, {}
        for ntype in ntypes:
            sides = [side for side in (0, 1) if relation[2 * side] == ntype]
            columns = [(table, table.keys[side]) for side in sides]
            if (source := (nodes or {}).get(ntype)) is None:
                codes, ids[ntype] = encode(columns)
            else:
                key = _of_type(node_id, ntype)
                listed = Table(db, source, "nodes", [[key] if key else NODE_IDS], dialect)
                (own, *codes), found = encode([(listed, listed.keys[0]), *columns])
                codes, ids[ntype] = node_rows(listed, own, columns, codes, len(found)), found[own]
                ndata[ntype] = _fields(listed, _of_type(node_attrs, ntype), "node_attrs")
            ends |= dict(zip(sides, map(torch.from_numpy, codes)))
        edata = _fields(table, edge_attrs, "edge_attrs")

    g = heterograph({relation: (ends[0], ends[1])}, {t: len(ids[t]) for t in ntypes}, idtype)
    g.edata.update(edata)
    for ntype, fields in ndata.items():
        (g.srcdata if ntype == relation[0] else g.dstdata).update(fields)
    return g, ids if len(ntypes) == 2 else ids[relation[0]]


def node_rows(
    nodes: Table,
    own: np.ndarray,
    columns: Sequence[tuple[Table, str]],
    codes: Sequence[np.ndarray],
    count: int,
) -> list[np.ndarray]:
    """For the `codes` of each column of edge ends, the rows of `nodes`, whose codes are `own`."""
    row_of, rows = np.full(count, -1), np.arange(len(own))
    row_of[own[::-1]] = rows[::-1]  # the last write wins, so the first row does
    nodes.refuse_rows(row_of[own] != rows, "repeats the id {}", nodes.keys[0])
    found = [row_of[ends] for ends in codes]
    for (table, column), ends in zip(columns, found):
        table.refuse_rows(ends < 0, f"has the id {{}}, which {nodes.label} does not list", column)
    return found


def _of_type(value: Any, ntype: str) -> Any:
    return value.get(ntype) if isinstance(value, Mapping) else value


def _fields(table: Table, wanted: Names, argument: str) -> dict[str, Tensor]:
    if wanted is None:
        titles = {title.lower(): title for title in table.others()}
        if len(titles) < len(table.others()):
            raise DGLError(
                f"{table.label} has two columns of one name in {table.others()}. "
                f"Rename one, or list those to keep in {argument}."
            )
    else:
        titles = {name: name for name in ([wanted] if isinstance(wanted, str) else wanted)}
    advice = f"List only the columns to keep in {argument}, or pass decimal=',' for 0,5"
    return {name: field(table, title, advice) for name, title in titles.items()}
