"""`from_tables`: a graph from tables of edges and nodes, with ids of any kind."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import heterograph
from minidgl.files.tables.cells import Rules, field
from minidgl.files.tables.dialect import Dialect, Keys, NoHeader, arguments, positions
from minidgl.files.tables.node_ids import Columns, encode, node_rows
from minidgl.files.tables.table import MISSING, Table, database, literal
from minidgl.files.tables.times import UNITS
from minidgl.graph import Graph
from minidgl.structure.categories import with_words, words_of
from minidgl.structure.concat import Names, listed

# The names at one place go together.
SOURCES = "src", "source", "src_id", "source_id", "from", "from_node_id", "source"
DESTINATIONS = "dst", "target", "dst_id", "target_id", "to", "to_node_id", "destination"
NODE_IDS = "node_id", "id", "node"
# Titles that are common in files, but do not say which way the edges point.
TITLES = "user", "item", "head", "tail", "subject", "object", "parent", "child", "name"
Relation = tuple[str, str, str]


class DataFrame(Protocol):
    """One of pandas or Polars, or a table of Arrow."""

    @property
    def columns(self) -> object: ...


Source = str | os.PathLike[str] | DataFrame


def from_tables(
    edges: Source | Mapping[Relation, Source],
    nodes: Source | Mapping[str, Source] | None = None,
    *,
    src: str | Mapping[Any, str] | None = None,
    dst: str | Mapping[Any, str] | None = None,
    node_id: str | Mapping[str, str] | None = None,
    edge_attrs: Names | Mapping[Any, Names] = None,
    node_attrs: Names | Mapping[str, Names] = None,
    relation: Relation = ("_N", "_E", "_N"),
    undirected: bool | Mapping[Any, bool] | None = None,
    names: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    node_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    categories: Names | Mapping[str, Sequence[str] | None] = None,
    date_format: str | None = None,
    time_unit: str = "us",
    sep: str | None = None,
    decimal: str = ".",
    comment: str | None = None,
    encoding: str = "utf-8",
    idtype: torch.dtype | None = None,
) -> tuple[Graph, Any]:
    """A graph with an edge for each row of `edges`, and the array `ids`: node `i` was `ids[i]`.

    A table is a CSV, TSV or Parquet file, or a data frame. Nodes come in the order of the table
    `nodes`, or else sorted by id. Every other column becomes a field, named in lower case.

    For several relations, `edges` is a dict such as `{("user", "buys", "item"): table}`. Then
    `nodes` and `ids` are dicts by node type, and each argument from `src` to `node_names` may be
    a dict by node type, by relation or by a relation's name.

    Args:
        edges: The table of edges, or a dict of them by relation.
        nodes: The table of nodes, or a dict of them by type. Without it, the edges name the nodes.
        src: The column of sources, unless it has a usual name such as `source`, or its type's.
        dst: The column of destinations, likewise.
        node_id: The column of ids in `nodes`, likewise.
        edge_attrs: The only edge columns to keep, as fields of these very names.
        node_attrs: The same for nodes.
        relation: The relation of a single table. With two node types, `nodes` and `ids` are dicts.
        undirected: Add each edge's reverse; between two node types, as the relation `rev_NAME`.
            By default, only for rows that say `Undirected` in a column `Type`, as Gephi's do.
        names: The columns of an edge file that has no header. One name such as `"*feat"` takes
            all the columns that are left over, as a vector.
        node_names: The same for a node file.
        categories: Columns to read as words, though they look like numbers. As a dict, it also
            gives each column's words in the order of their codes, or None for sorted.
        date_format: Such as `"%d/%m/%Y"`, where a column leaves that in doubt.
        time_unit: What dates and times count: `"s"`, `"ms"`, `"us"` or `"ns"`.
        sep: What divides the columns of text files, if it is none of `,` `;` `|` and tab.
        decimal: `","` for numbers such as 0,5.
        comment: What lines to skip start with, or `""` for none. By default, `#` and a space.
        encoding: Of text files, such as `"cp1252"` or `"utf-16"`.
        idtype: `torch.int32`, or by default `torch.int64`.

    >>> import pandas as pd
    >>> g, ids = from_tables(pd.DataFrame({"who": ["bo"], "whom": ["al"]}), src="who", dst="whom")
    >>> ids.tolist(), g.edges()
    (['al', 'bo'], (tensor([1]), tensor([0])))
    """
    check_option("decimal", decimal, (".", ","))
    check_option("time_unit", time_unit, UNITS)
    sources = dict(edges) if isinstance(edges, Mapping) else {relation: edges}
    for r in sources or [None]:
        if not isinstance(r, tuple) or [*map(type, r)] != [str] * 3:
            raise DGLError(f"A relation is {r!r}, not (source type, edge type, destination type).")
    ntypes = list(dict.fromkeys(ntype for r in sources for ntype in r[::2]))
    typed = isinstance(edges, Mapping) or len(ntypes) > 1
    if not isinstance(nodes, Mapping):
        if nodes is not None and len(ntypes) > 1:
            raise DGLError(f"nodes must be a dict of tables by node type, of {ntypes}.")
        nodes = {} if nodes is None else {ntypes[0]: nodes}
    _check_keys(ntypes, nodes=nodes, node_id=node_id, node_attrs=node_attrs, node_names=node_names)
    etypes = [*sources, *(r[1] for r in sources)]
    _check_keys(etypes, src=src, dst=dst, edge_attrs=edge_attrs, undirected=undirected, names=names)
    words = categories if isinstance(categories, Mapping) else dict.fromkeys(_listed(categories))
    dialect, rules = Dialect(sep, decimal, comment, encoding), Rules(words, date_format, time_unit)

    with database() as db:
        tables = {}
        for r, source in sources.items():
            own = [[], []] if r[0] == r[2] else [[f"{t}_id", t] for t in r[::2]]
            keys = _key(_of(src, r), *SOURCES, *own[0]), _key(_of(dst, r), *DESTINATIONS, *own[1])
            tables[r] = Table(db, source, "edges", keys, dialect, _listed(_of(names, r)))
            if _of(names, r) is not None:
                _refuse_header(tables[r], "names", keys)
        ids, ndata, titles = {}, {}, [title for table in tables.values() for title in table.header]
        ends: dict[tuple[Relation, int], Tensor] = {}
        for t in ntypes:
            sides = [(r, side) for r in tables for side in (0, 1) if r[2 * side] == t]
            columns = [(tables[r], tables[r].keys[side]) for r, side in sides]
            if nodes.get(t) is None:
                codes, ids[t] = encode(columns)
            else:
                key = _key(_of(node_id, t), *NODE_IDS, *([f"{t}_id", t] if typed else []))
                read = partial(Table, db, nodes[t], "nodes")
                known = _node_table(read, key, dialect, _of(node_names, t), columns)
                (mine, *codes), found = encode([(known, known.keys[0]), *columns])
                codes, ids[t] = node_rows(known, mine, columns, codes, len(found)), found[mine]
                ndata[t] = _fields(known, _of(node_attrs, t), "node_attrs", rules)
                titles += known.header
            ends |= dict(zip(sides, map(torch.from_numpy, codes)))
        if absent := [name for name in words if not positions(titles, [name])]:
            raise DGLError(f"categories names {absent}, but the columns are {titles}.")
        pairs, edata = {}, {}
        for r, table in tables.items():
            both = _undirected(table, _of(undirected, r))
            pairs[r] = ends[r, 0], ends[r, 1]
            edata[r] = _fields(table, _of(edge_attrs, r), "edge_attrs", rules)
            if both is not None:
                _add_reverses(r, both, pairs, edata, sources)

    g = heterograph(pairs, {t: len(ids[t]) for t in ntypes}, idtype)
    for t, fields in ndata.items():
        g.nodes[t].data.update(fields)
    for r, fields in edata.items():
        g.edges[r].data.update(fields)
    return g, ids if typed else ids[ntypes[0]]


def _check_keys(known: list[Any], **arguments: Any) -> None:
    for name, value in arguments.items():
        if isinstance(value, Mapping) and (unknown := [key for key in value if key not in known]):
            raise DGLError(f"{name} has the key {unknown[0]!r}, but the types are {known}.")


def _of(value: Any, key: str | Relation) -> Any:
    """An argument's value for one node type or relation."""
    if not isinstance(value, Mapping):
        return value
    return value.get(key, value.get(key[1]) if isinstance(key, tuple) else None)


def _key(given: Any, *usual: str) -> Sequence[str]:
    return usual if given is None else [str(given)]


def _listed(names: Names) -> list[str]:
    return list(map(str, listed(names)))


def _node_table(
    read: Any, key: Sequence[str], dialect: Dialect, names: Names, ends: Columns
) -> Table:
    """A file that starts with an id which the edges use has no header, and its ids come first."""
    if (names := _listed(names)) and len(key) > 1 and not positions(names, key):
        key = names[:1]
    try:
        table = read([key], dialect, names)
    except NoHeader as error:
        for sep, start in error.starts.items():
            if _used(start, ends):
                return read([key], dialect._replace(sep=sep), [key[0], "*"])
        raise DGLError(f"{error} The argument for names is node_names.") from None
    if names and table.text and table.rows and not _used(table.first(table.keys[0])[0], ends):
        _refuse_header(table, "node_names", [key])
    return table


def _used(node: str, ends: Columns) -> bool:
    """Whether an edge has this id."""
    return any(t.first("1", f"{c}::VARCHAR = {literal(node)}") for t, c in ends)


def _refuse_header(table: Table, argument: str, keys: Keys) -> None:
    """Names stand in for a header that is not there. Refuse a first row that looks like one.

    Its ids are then usual titles; or like `node1,node2` where no others are; or have no digit where
    all those below have one; or are words above a column of numbers. No other row has them.
    """
    if not table.text or not (top := table.first(f"nth, {', '.join(table.keys)}")):
        return
    nth, *cells = top

    def below(test: str) -> list[Any]:
        """For each column `x` of ids, a later row that passes, if there is one."""
        return [table.first("1", f"nth > {nth} AND {test}", table.cells(c)) for c in table.keys]

    def only_below(pattern: str) -> bool:
        unlike = f"NOT regexp_matches(x, '{pattern}') AND x NOT IN {MISSING}"
        return not any(re.search(pattern, cell) for cell in cells) and not all(below(unlike))

    usual = all(positions([cell], [*SOURCES, *DESTINATIONS, *NODE_IDS, *TITLES]) for cell in cells)
    pair = re.fullmatch(r"(\D{2,})1,\1[2]", ",".join(cells))
    numbered = pair and not any(below(f"x ^@ {literal(pair[1])}"))
    differs = table.rows > 1 and (numbered or only_below(r"^-?[\d.]+$") or only_below(r"\d"))
    if (usual or differs) and not any(below(f"x IN ({', '.join(map(literal, cells))})")):
        problem = (
            f"looks like a header, {cells}, but with {argument} it would be read as data. Leave "
            f"{argument} out and pass {arguments(keys)}; or if it is data, put a header above it"
        )
        table.refuse(f"nth = {nth}", problem)


def _fields(table: Table, wanted: Names, argument: str, rules: Rules) -> dict[str, Tensor]:
    if wanted is None:
        titles = {title.lower(): title for title in table.others()}
        if len(titles) < len(table.others()):
            raise DGLError(
                f"{table.label} has two columns of one name in {table.others()}. "
                f"Rename one, or list those to keep in {argument}."
            )
    else:
        titles = {name: name for name in _listed(wanted)}
    advice = f"List only the columns to keep in {argument}, or pass decimal=',' for 0,5"
    return {name: field(table, title, advice, rules) for name, title in titles.items()}


def _undirected(table: Table, stated: bool | None) -> np.ndarray | None:
    """Which rows stand for two edges, if any may. Gephi's column is then no field."""
    found = positions(table.header, ["type"])
    if len(found) == 1 and (c := table.columns[found[0]]) not in table.keys:
        word = f"lower(coalesce({c}::VARCHAR, ''))"
        odd = f"{word} NOT IN ('directed', 'undirected', 'mutual')"
        gephi = not table.first("1", odd)
        table.keys += [c] * gephi  # one with other words too stays a field
        if stated is None and (gephi or table.first("1", f"{word} IN ('directed', 'undirected')")):
            problem = "has the Type {}, not Directed or Undirected. Correct it or pass undirected"
            table.refuse(odd, problem, c)
            both = table.array(f"{word} <> 'directed'")
            return both if both.any() else None
    return np.ones(table.rows, bool) if stated else None


def _add_reverses(r: Relation, both: np.ndarray, pairs: dict, edata: dict, taken: Any) -> None:
    """Reverse the edges `both` of `r`: after its own, or between two types as a new relation."""
    (u, v), one_type = pairs[r], r[0] == r[2]
    [rows] = (torch.from_numpy(both) & ((u != v) | (not one_type))).nonzero(as_tuple=True)
    if one_type:
        reverse, pairs[r] = r, (torch.cat([u, v[rows]]), torch.cat([v, u[rows]]))
        rows = torch.cat([torch.arange(len(u), device="cpu"), rows])
    elif (reverse := (r[2], f"rev_{r[1]}", r[0])) in taken:
        raise DGLError(f"undirected would add the relation {reverse}, which edges has already.")
    else:
        pairs[reverse] = v[rows], u[rows]
    edata[reverse] = {name: with_words(x[rows], words_of(x)) for name, x in edata[r].items()}
