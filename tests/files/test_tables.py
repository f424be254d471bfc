import gzip
import subprocess
import sys

import pytest
import torch

from minidgl import DGLError
from minidgl.files.tables import from_tables

duckdb = pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")

BIG, BIGGER = "1234567890123456788", "1234567890123456789"
CLEAN = f"src,dst,w\n007,7,0.5\nNA,{BIGGER},1.5\n{BIG},C#,2\n"
EDGES = [("007", "7"), ("NA", BIGGER), (BIG, "C#")]


@pytest.fixture
def file(tmp_path):
    def write(text, name="edges.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def named_edges(g, ids):
    return [(ids[u], ids[v]) for u, v in zip(*(ends.tolist() for ends in g.edges()))]


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "comments": "# made by, us\n" + CLEAN.replace("0.5\n", "0.5\n#later\n# a, b, c\n"),
    "commented header": "# Nodes: 6\n# FromNodeId\tToNodeId\tw" + CLEAN[9:].replace(",", "\t"),
    "title": "Our edges\n" + CLEAN,
    "padded title": "Our edges;;\n;;\n" + CLEAN.replace(",", ";"),
    "letter case": CLEAN.replace("src,dst,w", "Source,TARGET,W"),
    "quotes": CLEAN.replace("007", '"007"').replace("0.5", '"0.5"'),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.split())),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file(file, form):
    g, ids = from_tables(file(FORMS[form]))
    assert named_edges(g, ids) == EDGES and g.num_nodes() == 6
    assert list(g.edata) == ["w"] and g.edata["w"].tolist() == [0.5, 1.5, 2]


@pytest.mark.parametrize(
    "text, options",
    [
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN[10:].replace(",", " "), {"sep": " ", "names": ["src", "dst", "w"]}),
        (CLEAN.replace("src,dst", "a,b"), {"src": "A", "dst": "b"}),
        (CLEAN + "#1,2,3\n", {"comment": "#"}),
        (CLEAN + "% 1,2,3\n", {"comment": "%"}),
        (CLEAN, {"encoding": "utf-16"}),
        ("Café\n" + CLEAN, {"encoding": "latin-1"}),
    ],
)
def test_options(file, text, options):
    g, ids = from_tables(file(text, encoding=options.get("encoding", "utf-8")), **options)
    assert named_edges(g, ids) == EDGES and g.edata["w"].tolist() == [0.5, 1.5, 2]


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("0.5", "0.5,9"), "Line 2 of .*edges.csv has 4 fields, but there are 3"),
        ("Title\n\n" + CLEAN.replace(",2\n", ",2,9\n"), "Line 6 .* has 4 fields"),
        (CLEAN.replace(",1.5", ""), "Line 3 .* has 2 fields"),
        ('src,dst\n"a\nb",c\n\nd,\n', "Line 5 .* has no 'dst'"),
        (CLEAN.replace("1.5", "heavy"), "Line 3 .* 'heavy' as 'w', which is not a number"),
        (CLEAN.replace(",", ";").replace(".", ","), "Line 2 .* '0,5' .* decimal=','"),
        (CLEAN + "#a,b,1\n", "Line 5 .* '#a', which may be a comment or an id"),
        (CLEAN + CLEAN, "Line 5 .* repeats the header"),
        (CLEAN[10:], r"no header with the columns src/.* starts with \[\['007'"),
        ("", "no header"),
        ("src;dst;n\na;b;3\nb;c;1.200\n", "Line 3 .* '1.200', where the point may mark thousands"),
        ("src,dst\n1,1.23457E+18\n", "Line 2 .* a spreadsheet has probably rounded"),
        ("src,dst,ok\na,b,true\nb,c,\n", "Line 3 .* not true or false"),
        ("src,dst,w,W\na,b,1,2\n", "two columns of one name"),
        ("src,dst,src\na,b,c\n", "2 columns named 'src'"),
        ('src,dst\n"a,b\nc,d\n', "quotes are closed"),
        ('src,dst,x\na,b,"[1, 2]"\nb,c,[3]\n', r"Line 3 .* '\[3\]' .* shape \(2,\)"),
    ],
)
def test_errors_name_the_line(file, text, message):
    with pytest.raises(DGLError, match=message):
        from_tables(file(text))


def test_a_late_extra_field_is_found(file):
    with pytest.raises(DGLError, match=r"Line:? 30002"):
        from_tables(file("src,dst\n" + "1,2\n" * 30_000 + "1,2,3\n"))


def test_a_point_is_not_misread_where_the_comma_is_decimal(file):
    with pytest.raises(DGLError, match=r"Line 3 .* '1\.234'"):
        from_tables(file("src;dst;w\na;b;0,5\nb;c;1.234\n"), decimal=",")


def test_cells_with_more_commas_than_the_line_has_separators(file):
    text = "src;dst;x\na;b;[1,2,3,4,5]\n"
    for g, _ in (
        from_tables(file(text.replace(";", "\t"), "e.tsv")),
        from_tables(file(text), sep=";"),
    ):
        assert g.edata["x"].tolist() == [[1, 2, 3, 4, 5]]
    with pytest.raises(DGLError, match=r"starts with \[\['src;dst;x'\].* its separator"):
        from_tables(file(text))


def test_hashtags(file):
    assert named_edges(*from_tables(file("src,dst\n#a,#b\n"), comment="")) == [("#a", "#b")]


def test_integer_ids_are_sorted_by_value_and_exact(file):
    g, ids = from_tables(file(f"src,dst\n10,{BIGGER}\n-3,2\n{BIG},10\n"), idtype=torch.int32)
    assert ids.dtype == "int64" and ids.tolist() == [-3, 2, 10, int(BIG), int(BIGGER)]
    assert [ends.tolist() for ends in g.edges()] == [[2, 0, 3], [4, 1, 2]]
    assert g.idtype == torch.int32
    _, ids = from_tables(file("src,dst\n10,9\n9999999999999999999,9999999999999999998\n"))
    assert ids.tolist() == ["9", "10", "9999999999999999998", "9999999999999999999"]


def test_ids_written_from_floats(file):
    assert from_tables(file("src,dst\n1.0,2\n2.0,1\n"))[1].tolist() == [1, 2]
    assert from_tables(file("src,dst\n1.0,1.10\n1.0,1.1\n"))[1].tolist() == ["1.0", "1.1", "1.10"]


def test_node_table_gives_order_fields_and_lone_nodes(file):
    nodes = 'id,Age,ok,x,gap,name\nz,3,true,"[1, 2.5]",,Zoe\nb,4,False,"[3, 4]",NA,Bo\n'
    nodes = file(nodes + 'a,-5,TRUE,"[5, 6]",1,Al\n', "nodes.csv")
    edges = file("src,dst\na,b\nb,b\n")
    g, ids = from_tables(edges, nodes, node_attrs=["age", "ok", "x", "gap"])
    assert ids.tolist() == ["z", "b", "a"] and named_edges(g, ids) == [("a", "b"), ("b", "b")]
    expected = {"age": [3, 4, -5], "ok": [True, False, True], "x": [[1, 2.5], [3, 4], [5, 6]]}
    expected["gap"] = [torch.nan, torch.nan, 1]
    expected = {name: torch.tensor(values) for name, values in expected.items()}
    torch.testing.assert_close(dict(g.ndata), expected, equal_nan=True)
    with pytest.raises(DGLError, match=r"'Zoe' as 'name'.*node_attrs"):
        from_tables(edges, nodes)
    with pytest.raises(DGLError, match=r"Line 2 of .*edges.csv has the id 'a', which .*n.csv does"):
        from_tables(edges, file("id\nb\n", "n.csv"))
    with pytest.raises(DGLError, match=r"Line 5 of .*n.csv repeats the id 'b'"):
        from_tables(edges, file("id\n\nb\na\nb\n", "n.csv"))


def test_frames_parquet_and_text_agree(tmp_path, file):
    frame = pd.DataFrame({"src": [5, 2**62 + 1], "dst": [7.0, 5.0], "w": [0.5, None]})
    frame["x"], frame["m"] = [[1, 2], [3, 4]], [[[1.5], [2]], [[3], [4]]]
    duckdb.from_df(frame).write_parquet(str(tmp_path / "e.parquet"))
    text = frame.astype({"dst": int}).to_csv(index=False)
    (tmp_path / "e.csv.gz").write_bytes(gzip.compress(text.encode()))
    expected = {"w": [0.5, torch.nan], "x": [[1, 2], [3, 4]], "m": [[[1.5], [2]], [[3], [4]]]}
    expected = {name: torch.tensor(values) for name, values in expected.items()}
    file("src,dst\n0,0\n", "a1.csv")  # which the name below would match as a pattern
    for edges in frame, tmp_path / "e.parquet", tmp_path / "e.csv.gz", str(file(text, "a[1].csv")):
        g, ids = from_tables(edges, file(f"id\n7\n5\n{2**62 + 1}\n", "nodes.csv"))
        assert named_edges(g, ids) == [(5, 7), (2**62 + 1, 5)]
        torch.testing.assert_close(dict(g.edata), expected, equal_nan=True)


def test_a_frame_of_nodes(file):
    nodes = pd.DataFrame({"id": ["b", "a"], "x": [1, 2]})
    for edges in pd.DataFrame({"src": ["a"], "dst": ["b"]}), file("src,dst\na,b\n"):
        g, ids = from_tables(edges, nodes)
        assert named_edges(g, ids) == [("a", "b")] and g.ndata["x"].tolist() == [1, 2]


def test_numpy_arrays_as_pandas_writes_them(file):
    def load(x):
        frame = pd.DataFrame({"src": [0, 1], "dst": [1, 0], "x": list(x.numpy())})
        return from_tables(file(frame.to_csv(index=False)))[0].edata["x"]

    for x in torch.arange(-40, 40).view(2, 40) / 4, torch.arange(12).view(2, 2, 3):
        torch.testing.assert_close(load(x), x, rtol=0, atol=0)
    with pytest.raises(DGLError, match=r"Line 2 .* has '\.\.\.'"):  # NumPy cuts long ones short
        load(torch.ones(2, 2000))


def test_bad_frames():
    for columns, message in [
        ({"src": ["a", None], "dst": ["b", "c"]}, r"Row 1 \(from 0\) of the table edges has no"),
        ({"src": [1e18], "dst": [1]}, "no exact id"),
        ({"a": [1], "dst": [1]}, r"no column src/.*only \['a', 'dst'\]"),
        ({"src": [1, 1], "dst": [1, 2], "x": [[1], [1, 2]]}, "first row's length"),
        ({"src": [1], "dst": [1], "t": pd.to_datetime(["2020-01-01"])}, "not a number"),
    ]:
        with pytest.raises(DGLError, match=message):
            from_tables(pd.DataFrame(columns))
    with pytest.raises(DGLError, match="must be a path or a data frame"):
        from_tables([(0, 1)])
    with pytest.raises(DGLError, match="no such file"):
        from_tables("absent.csv")


def test_two_node_types_keep_equal_ids_apart():
    edges = pd.DataFrame({"user": [1, 2], "item": [1, 1]})
    nodes = {"item": pd.DataFrame({"item": [9, 1], "price": [2.0, 3.0]})}
    options = {"src": "user", "dst": "item", "node_id": "item"}
    g, ids = from_tables(edges, nodes, relation=("user", "buys", "item"), **options)
    assert {t: x.tolist() for t, x in ids.items()} == {"user": [1, 2], "item": [9, 1]}
    assert [ends.tolist() for ends in g.edges()] == [[0, 1], [1, 1]]
    assert g.dstdata["price"].tolist() == [2, 3] and not g.srcdata


@pytest.mark.slow
def test_a_wide_table(file):
    x = torch.randint(9, (3, 1500))
    nodes = pd.DataFrame(x.numpy()).add_prefix("word").to_csv(index_label="id")
    g, _ = from_tables(file("src,dst\n0,2\n"), file(nodes, "nodes.csv"))
    assert torch.equal(torch.stack(list(g.ndata.values()), 1), x)


def test_no_edges(file):
    g, ids = from_tables(file("src,dst,w\n"))
    assert (g.num_nodes(), len(ids), g.edata["w"].shape) == (0, 0, (0,))


@pytest.mark.slow
def test_order_survives_parallel_queries(tmp_path):
    src, dst = torch.randint(10**5, (2, 400_000)) * 3
    frame = pd.DataFrame({"src": src, "dst": dst, "row": range(len(src))})
    frame["x"] = [[i, -i] for i in range(len(src))]
    frame.to_csv(tmp_path / "e.csv", index=False)
    for edges in frame, tmp_path / "e.csv":
        g, ids = from_tables(edges)
        assert all((ids[ours] == given.numpy()).all() for ours, given in zip(g.edges(), (src, dst)))
        assert g.edata["row"].tolist() == (-g.edata["x"][:, 1]).tolist() == list(range(len(src)))


def test_without_duckdb(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(DGLError, match=r"pip install 'minidgl\[tables\]'"):
        from_tables(file(CLEAN))


@pytest.mark.slow
def test_readers_load_only_when_used():
    heavy = "{'duckdb', 'pandas', 'yaml', 'safetensors', 'scipy', 'pooch', 'torch_geometric'}"
    code = f"import sys, minidgl; sys.exit(' '.join({heavy} & set(sys.modules)) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)
