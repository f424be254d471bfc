"""`CSVDataset`: DGL's layout of CSV files, described by a `meta.yaml`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.data.dgl_dataset import DGLDataset
from minidgl.data.fetching import digest
from minidgl.data.utils import Subset
from minidgl.files.paths import as_path
from minidgl.files.saved import Saved, cached
from minidgl.files.tables.cells import field, narrowed, numbers
from minidgl.files.tables.dialect import Dialect
from minidgl.files.tables.node_ids import encode, node_rows
from minidgl.files.tables.table import Table, database
from minidgl.graph import Graph
from minidgl.hetero import graph_of
from minidgl.structure.concat import split
from minidgl.structure.typed_state import Etype
from minidgl.typing import AnyPath, Transform

Parser = Callable[[Any], Mapping[str, Any]]
Tables = dict[Any, Table]  # by node type or by relation
CACHE_VERSION = 2  # raise it when the same files come to give another result
DEFAULTS: dict[str, dict[str, Any]] = {
    "node_data": {"ntype": "_V", "node_id_field": "node_id"},
    "edge_data": {"etype": ["_V", "_E", "_V"], "src_id_field": "src_id", "dst_id_field": "dst_id"},
    "graph_data": {},
}


class CSVDataset(DGLDataset):
    """The graphs in the folder `data_path`, whose `meta.yaml` names a file for each type.

    An item is a graph; or with columns in a file of graphs, `(graph, label)` for one column and
    `(graph, dict)` for more. Nodes are sorted by id. A parser, or a dict of them by type, takes
    a pandas frame of all columns but the ids, and returns a dict of arrays. Without parsers, the
    result is cached in `save_path` for as long as the files' contents stay the same.
    """

    META_YAML_NAME = "meta.yaml"

    def __init__(
        self,
        data_path: AnyPath,
        force_reload: bool = False,
        verbose: bool = True,
        ndata_parser: Parser | Mapping[str, Parser] | None = None,
        edata_parser: Parser | Mapping[Etype, Parser] | None = None,
        gdata_parser: Parser | None = None,
        transform: Transform | None = None,
    ) -> None:
        folder = as_path(data_path, "data_path")
        self.meta = _read_meta(folder / self.META_YAML_NAME)
        self.ndata_parser, self.edata_parser = ndata_parser, edata_parser
        self.gdata_parser = gdata_parser
        name = str(self.meta["dataset_name"])
        super().__init__(name, None, str(folder), None, (), force_reload, verbose, transform)

    def _download(self) -> None:
        """The files are the user's."""

    def process(self) -> None:
        files = [Path(self.raw_dir, m["file_name"]) for key in DEFAULTS for m in self.meta[key]]
        # What a parser will return cannot be told from the files. `_read` explains a missing one.
        parsers = self.ndata_parser or self.edata_parser or self.gdata_parser
        if parsers or not all(map(Path.is_file, files)):
            self.graphs, self.data = self._read()
        else:
            key = CACHE_VERSION, self.meta, torch.get_default_dtype(), *map(digest, files)
            cache = Path(self.save_path, "cache.graphs")
            self.graphs, self.data = cached(cache, str(key), self._read, self._force_reload)
        if len(self.data) == 1:
            [self.labels] = self.data.values()

    def _read(self) -> Saved:
        with database() as db:
            edges = {m["etype"]: self._table(db, m, "src", "dst") for m in self.meta["edge_data"]}
            nodes = {m["ntype"]: self._table(db, m, "node") for m in self.meta["node_data"]}
            listed = [self._table(db, m, "graph") for m in self.meta["graph_data"]]
            # Without a column of graph ids, every row is in graph 0.
            tables = [*edges.values(), *nodes.values(), *listed]
            counts = [2] * len(edges) + [1] * len(nodes) + [0] * len(listed)  # of other keys
            codes, graph_ids = encode([(t, [*t.keys, "0"][n]) for t, n in zip(tables, counts)])
            owners = dict(zip(tables, codes))
            graphs = self._graphs(edges, nodes, owners, max(len(graph_ids), not listed))
            if not listed:
                return graphs, {}
            for other in tables[:-1]:
                unlisted = ~np.isin(owners[other], codes[-1])
                other.refuse_rows(unlisted, f"is in a graph that {listed[0].label} lacks", "0")
            fields = _fields(listed[0], self.gdata_parser)
        labels = {name: x.reshape(len(x), -1) for name, x in fields.items() if len(x)}
        return [graphs[code] for code in codes[-1]], labels

    def _table(self, db: Any, about: dict[str, Any], *ids: str) -> Table:
        """The table's `keys` are the columns `ids`, and then that of graph ids if there is one."""
        path, keys = Path(self.raw_dir, about["file_name"]), [[about[f"{k}_id_field"]] for k in ids]
        table = Table(db, path, "file_name", keys, Dialect(self.meta.get("separator")))
        if "graph" not in ids and (column := table.find(about["graph_id_field"])):
            table.keys.append(column)
        return table

    def _graphs(
        self, edges: Tables, nodes: Tables, owners: dict[Table, np.ndarray], count: int
    ) -> list[Graph]:
        orders = {r: owners[table].argsort(kind="stable") for r, table in edges.items()}
        sets, ends = {}, {}
        for ntype, table in sorted(nodes.items()):
            sides = [(r, side) for r in edges for side in (0, 1) if r[2 * side] == ntype]
            columns = [(table, table.keys[0]), *((edges[r], edges[r].keys[i]) for r, i in sides)]
            codes, ids = encode(columns)
            if count > 1:  # a node is a pair of a graph and an id
                pairs = [owners[t] * len(ids) + c for (t, _), c in zip(columns, codes)]
                ids, joint = np.unique(np.concatenate(pairs), return_inverse=True)
                codes = np.split(joint, np.cumsum([len(c) for c in pairs[:-1]], dtype=int))
            # After this check every code is a node's, so codes number the nodes in order.
            node_rows(table, codes[0], columns[1:], codes[1:], len(ids))
            num_nodes = np.bincount(owners[table], minlength=count)
            for (r, side), c in zip(sides, codes[1:]):
                local = c - (num_nodes.cumsum() - num_nodes)[owners[edges[r]]]
                ends[r, side] = torch.from_numpy(local[orders[r]]).int()
            sets[ntype] = num_nodes, _fields(table, self.ndata_parser, ntype, codes[0].argsort())
        relations = {}
        for r, table in sorted(edges.items()):
            num_edges = np.bincount(owners[table], minlength=count)
            fields = _fields(table, self.edata_parser, r, orders[r])
            relations[r] = num_edges, ends[r, 0], ends[r, 1], fields
        return list(map(graph_of, split(sets, relations, torch.int64, copy=count > 1)))

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, Tensor) and i.dim() == 1:
            return Subset(self, i.cpu())
        g = self.graphs[i] if self._transform is None else self._transform(self.graphs[i])
        if len(self.data) == 1:
            return g, self.labels[i]
        return (g, {name: x[i] for name, x in self.data.items()}) if self.data else g

    def __len__(self) -> int:
        return len(self.graphs)


def _fields(table: Table, parser: Any, kind: Any = None, order: Any = ...) -> dict[str, Tensor]:
    """The table's fields, with their rows in `order`."""
    parser = parser.get(kind) if isinstance(parser, Mapping) else parser
    if parser is None:
        advice = "To read other cells, pass ndata_parser, edata_parser or gdata_parser"
        return {title: field(table, title, advice)[order] for title in table.others()}

    import pandas

    frame = pandas.DataFrame(index=range(table.rows))
    for title in table.others():
        column = table.column(title)
        values = numbers(table, title, table.cells(column), table.types[column])
        frame[title] = table.array(column) if values is None else values
    fields = {}
    for name, values in parser(frame).items():
        x = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
        if x.shape[:1] != (table.rows,):
            raise DGLError(
                f"The parser of {table.label} returned {name!r} with shape {tuple(x.shape)}, "
                f"for {table.rows} rows."
            )
        fields[name] = (narrowed(x) if x.dtype is torch.float64 else x)[order]
    return fields


def _read_meta(path: Path) -> dict[str, Any]:
    """The description, checked, with its defaults filled in and `graph_data` as a list."""
    try:
        import yaml
    except ImportError:
        raise DGLError("CSVDataset needs PyYAML: pip install pyyaml.") from None
    try:
        meta = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None

    def require(condition: object, what: str) -> None:
        if not condition:
            raise DGLError(f"{path} must {what}.")

    def require_known(given: dict, keys: Any) -> None:  # a misspelt key would fall to its default
        require(set(given) <= {*keys}, f"use the keys {[*keys]}, not {[*set(given) - {*keys}]}")

    require(isinstance(meta, dict) and "dataset_name" in meta, "have a dataset_name")
    require_known(meta, ["version", "dataset_name", "separator", *DEFAULTS])
    require(str(meta.get("version", "1.0.0")) == "1.0.0", "have version 1.0.0")
    meta["graph_data"] = [meta["graph_data"]] if meta.get("graph_data") else []
    for key, defaults in DEFAULTS.items():
        require(isinstance(meta.get(key), list), f"have a list {key}")
        defaults = {"file_name": None, "graph_id_field": "graph_id"} | defaults
        for i, given in enumerate(meta[key]):
            require(isinstance(given, dict) and given.get("file_name"), f"give {key} a file_name")
            require_known(given, defaults)
            given = {k: v if k == "etype" else str(v) for k, v in given.items() if v is not None}
            meta[key][i] = defaults | given
    for about in meta["edge_data"]:
        require(isinstance(about["etype"], list) and len(about["etype"]) == 3, "give etype 3 names")
        about["etype"] = tuple(map(str, about["etype"]))
    etypes, found = [m["etype"] for m in meta["edge_data"]], [m["ntype"] for m in meta["node_data"]]
    require(0 < len(etypes) == len(set(etypes)), f"list one edge file for each etype, not {etypes}")
    ntypes = sorted({ntype for etype in etypes for ntype in etype[::2]})
    once = len(found) == len(set(found)) and set(ntypes) <= set(found)
    require(once, f"list one node file for each ntype of {ntypes}, not for {found}")
    return meta
