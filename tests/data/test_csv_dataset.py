import sys

import numpy as np
import pytest
import torch

from minidgl import DGLError
from minidgl.data.csv_dataset import CSVDataset

pytest.importorskip("duckdb")
pytest.importorskip("yaml")

META = "dataset_name: toy\nnode_data:\n- file_name: nodes.csv\nedge_data:\n- file_name: edges.csv\n"
ONE = {
    "meta.yaml": META,
    "nodes.csv": 'node_id,label,mask,feat\n10,1,True,"0.5,1"\n2,0,False,"2, 3"\n7,2,True,"4,5"\n',
    "edges.csv": 'src_id,dst_id,W,m\n7,2,0.5,"[[1], [2]]"\n10,10,,"[[3], [4]]"\n',
}
MANY = {
    "meta.yaml": META + "graph_data:\n  file_name: graphs.csv\n",
    "nodes.csv": "graph_id,node_id,x\n5,b,1\n3,b,2\n5,a,3\n3,c,4\n3,a,5\n",
    "edges.csv": "graph_id,src_id,dst_id,w\n5,b,a,1.5\n3,c,a,2.5\n5,a,a,3.5\n",
    "graphs.csv": "graph_id,label\n5,1\n3,0\n",
}
SHOP = {
    "meta.yaml": "version: 1.0.0\ndataset_name: shop\nseparator: '|'\nnode_data:\n"
    "- {file_name: i.csv, ntype: item}\n- {file_name: u.csv, ntype: user, node_id_field: who}\n"
    "edge_data:\n- {file_name: e.csv, etype: [user, buys, item], src_id_field: who}\n",
    "u.csv": "who|age\n1|30\n0|40\n",
    "i.csv": "|node_id|feat\n0|0|1.5, 2\n1|1|3, 4\n2|2|5, 6\n",
    "e.csv": "who|dst_id\n1|2\n0|0\n",
}
TYPES = {
    "meta.yaml": "dataset_name: t\ngraph_data: {file_name: graphs.csv}\nnode_data:\n"
    "- {file_name: nodes.csv, ntype: u}\n- {file_name: i.csv, ntype: i}\nedge_data:\n"
    "- {file_name: edges.csv, etype: [u, knows, u]}\n- {file_name: e.csv, etype: [u, buys, i]}\n",
    "i.csv": "graph_id,node_id,y\n3,9,0.5\n5,4,1.5\n3,4,2.5\n",
    "e.csv": "graph_id,src_id,dst_id\n3,c,9\n5,b,4\n3,a,4\n",
}
TWO_LABELS = MANY | {"graphs.csv": 'graph_id,y,z\n3,0.5,"1,2"\n5,1.5,"3,4"\n'}


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return str(tmp_path)

    return write


def parts(item):
    g, *labels = item if isinstance(item, tuple) else [item]
    nodes = {t: (g.num_nodes(t), dict(g.nodes[t].data)) for t in g.ntypes}
    edges = {r: (g.edges(etype=r), dict(g.edges[r].data)) for r in g.canonical_etypes}
    return nodes, edges, labels


def doubled(frame):
    return {f"{name}2": 2 * frame[name].to_numpy() for name in frame}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "files, parsers",
    [
        (ONE, {}),
        (MANY, {}),
        (SHOP, {}),
        (TWO_LABELS, {}),
        (MANY | TYPES, {}),
        (MANY | TYPES, {"ndata_parser": {"i": doubled}}),
        (MANY, {"ndata_parser": doubled, "gdata_parser": doubled}),
        (MANY, {"edata_parser": {("_V", "_E", "_V"): doubled}, "ndata_parser": {"other": doubled}}),
    ],
)
def test_agrees_with_dgl(dgl, folder, files, parsers):
    pytest.importorskip("pydantic")
    ours = CSVDataset(folder(files), **parsers)
    theirs = dgl.data.CSVDataset(folder(files), verbose=False, **parsers)
    assert (ours.name, len(ours)) == (theirs.name, len(theirs))
    for i in range(len(ours)):
        torch.testing.assert_close(parts(ours[i]), parts(theirs[i]), rtol=0, atol=0, equal_nan=True)
    assert ours.graphs[0].canonical_etypes == theirs.graphs[0].canonical_etypes


def test_changed_files_are_read_again(folder):
    assert CSVDataset(folder(ONE))[0].num_edges() == 2
    g = CSVDataset(folder({"edges.csv": "SRC_ID;Dst_Id\n2;7\n"}))[0]
    assert [ends.tolist() for ends in g.edges()] == [[0], [1]]


def test_unchanged_files_are_not(folder, monkeypatch):
    first = CSVDataset(folder(MANY))
    assert "x2" in CSVDataset(folder(MANY), ndata_parser=doubled).graphs[0].ndata
    monkeypatch.setitem(sys.modules, "duckdb", None)
    second = CSVDataset(folder(MANY))
    torch.testing.assert_close(list(map(parts, second)), list(map(parts, first)))
    with pytest.raises(DGLError, match="needs DuckDB"):
        CSVDataset(folder(MANY), force_reload=True)


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    assert CSVDataset(folder(ONE | {"toy": "a file where the folder would go"}))[0].num_edges() == 2


def test_ids_stay_distinct(folder):
    files = {"nodes.csv": "node_id,x\nNA,1\n7,2\n007,3\n", "edges.csv": "src_id,dst_id\n7,NA\n"}
    g = CSVDataset(folder(ONE | files))[0]
    assert g.ndata["x"][torch.cat(g.edges())].tolist() == [2, 1] and g.num_nodes() == 3


def test_graphs_without_edges_or_nodes(folder):
    files = {"edges.csv": "graph_id,src_id,dst_id\n3,a,b\n", "graphs.csv": "graph_id\n5\n9\n3\n"}
    sizes = [(g.num_nodes(), g.num_edges()) for g in CSVDataset(folder(MANY | files))]
    assert sizes == [(2, 0), (0, 0), (3, 1)]


def test_transform_subset_and_text_for_a_parser(folder):
    def parser(frame):
        return {"cat": np.array([kind == "cat" for kind in frame["kind"]])}

    files = MANY | {"graphs.csv": "graph_id,kind\n5,dog\n3,cat\n"}
    dataset = CSVDataset(folder(files), gdata_parser=parser, transform=lambda g: g.add_self_loop())
    [(g, label)] = dataset[torch.tensor([1])]
    assert (g.num_edges(), label.tolist()) == (4, [True])


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"edges.csv": MANY["edges.csv"].replace("1.5", "1.5,9")}, "Line 2 of .*edges.csv has 5"),
        ({"edges.csv": "graph_id,src_id,dst_id\n3,a,c\n5,a,c\n"}, "Line 3 .* 'c', which .*nodes"),
        ({"nodes.csv": MANY["nodes.csv"] + "3,c,6\n"}, "Line 7 .* repeats the id 'c'"),
        ({"graphs.csv": "graph_id\n5\n"}, "Line 3 .* in a graph that .*graphs.csv lacks"),
        ({"graphs.csv": "graph_id;y\n5;0,5\n3;1,5\n"}, "Line 2 .* '0,5' .* fraction as 0.5"),
        ({"graphs.csv": "graph_id,y\n5,1\n3,cat\n"}, "Line 3 .* 'cat' .* gdata_parser"),
        ({"meta.yaml": META + "- file_name: more.csv\n"}, "one edge file for each etype"),
        ({"meta.yaml": META + "  etype: [a, b, c]\n"}, r"each ntype of \['a', 'c'\]"),
        ({"meta.yaml": META + "seperator: ';'\n"}, r"not \['seperator'\]"),
        ({"meta.yaml": META.replace("nodes.csv", "gone.csv")}, "gone.csv: there is no such file"),
        ({"meta.yaml": "a: [b"}, "Cannot read .*meta.yaml"),
        ({"meta.yaml": ""}, "must have a dataset_name"),
    ],
)
def test_errors(folder, changes, message):
    with pytest.raises(DGLError, match=message):
        CSVDataset(folder(MANY | changes))
