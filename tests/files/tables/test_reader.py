import gzip
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError, categories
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
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("1.5\n", "1.5\r")[:-1],
    "pipes": CLEAN.replace(",", "|"),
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
        ('src,dst\n1,2\n\n3,"4\n5,6\n', "(?s)Line:? 4.*quotes are closed"),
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
        from_tables(file(text)),
    ):
        assert g.edata["x"].tolist() == [[1, 2, 3, 4, 5]]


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
        ({"src": [1], "dst": [1], "t": [b"bytes"]}, "not a number"),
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
    with pytest.raises(DGLError, match=r"pip install duckdb"):
        from_tables(file(CLEAN))


@pytest.mark.slow
def test_readers_load_only_when_used():
    heavy = "{'duckdb', 'pandas', 'yaml', 'safetensors', 'scipy', 'pooch', 'torch_geometric'}"
    code = f"import sys, minidgl; sys.exit(' '.join({heavy} & set(sys.modules)) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def column(file):
    def column(*cells, **options):
        text = "src,dst,x\n" + "".join(f'0,1,"{cell}"\n' for cell in cells)
        return from_tables(file(text), **options)[0].edata["x"]

    return column


@pytest.mark.parametrize(
    "cells, dtype",
    [
        ((1700000001, 2**53 - 1, ""), torch.float64),
        ((1700000001.0, "NA"), torch.float64),
        ((1700000001.5, 1), torch.float64),
        ((2**60, ""), torch.float32),
        ((1e-60, 1), torch.float64),
        ((1e60, 1), torch.float64),
        ((34, ""), torch.float32),
        ((2**63 - 1, -(2**63)), torch.int64),
    ],
)
def test_no_whole_part_is_rounded(column, cells, dtype):
    x = column(*cells)
    assert x.dtype is dtype
    assert [None if v != v else v for v in x.tolist()] == [
        None if isinstance(cell, str) else cell for cell in cells
    ]


def test_nor_in_lists_and_frames(column):
    assert column("[1700000001, NA]")[0, 0].item() == 1700000001
    for dtype in "Int64", "UInt64", "float64":
        frame = pd.DataFrame({"src": 0, "dst": 1, "x": pd.array([1700000001, None], dtype)})
        assert from_tables(frame)[0].edata["x"][0].item() == 1700000001


def test_integers_that_nothing_holds_are_refused(column):
    for cells in (2**53 + 1, ""), (2**53 + 1, 0.5), (2**63 + 1, 1):
        with pytest.raises(DGLError, match=f"Line 2 .*{cells[0]}.* a float would round"):
            column(*cells)
    for x in pd.array([2**53 + 1, None], "Int64"), np.uint64([2**63 + 1, 1]):
        with pytest.raises(DGLError, match="a float would round"):
            from_tables(pd.DataFrame({"src": 0, "dst": 1, "x": x}))


@pytest.mark.parametrize("other", ",;|")
def test_a_separator_inside_names_does_not_split_them(file, other):
    pairs = [(f"Paris{other} FR", "p1"), (f"Oslo{other} NO", "p2")]
    text, names = "".join(f"{u}\t{v}\n" for u, v in pairs), ["src", "dst"]
    for ambiguous in text, text.replace("\n", "\t1\n"):
        with pytest.raises(DGLError, match=r"ambiguous.* sep"):
            from_tables(file(ambiguous, "e.txt"), names=names)
    assert named_edges(*from_tables(file(text, "e.txt"), names=names, sep="\t")) == pairs
    assert named_edges(*from_tables(file(text, "e.tsv"), names=names)) == pairs
    assert named_edges(*from_tables(file("src\tdst\n" + text))) == pairs
    assert named_edges(*from_tables(file(text + "Rome\tp3\n"), names=names))[:2] == pairs
    nodes = file(f"id\np2\np1\n{pairs[0][0]}\n{pairs[1][0]}\n", "n.csv")
    assert named_edges(*from_tables(file("src\tdst\n" + text), nodes)) == pairs


def test_words_become_codes(column):
    x = column("dog", "cat", "", "NA", "dog", "Émile")
    assert x.tolist() == [2, 1, -1, 0, 2, 3] and categories(x) == ["NA", "cat", "dog", "Émile"]
    assert categories(pickle.loads(pickle.dumps(x))) == categories(x)
    for words in ["1st", "2nd"], ["18-24", "65+"], ["false", "half-true"], ["[deleted]", "a 1"]:
        assert categories(column(*words)) == words
    assert categories(column(1984, *"abcdefghijkl"))[0] == "1984"
    assert column("007", 7, categories="X").tolist() == [0, 1]
    assert column("b", "a", categories={"x": ["c", "b", "a"]}).tolist() == [1, 2]
    with pytest.raises(DGLError, match=r"Line 3 .* 'd' as 'x', which categories does not list"):
        column("b", "d", categories={"x": ["b"]})
    with pytest.raises(DGLError, match=r"categories names \['y'\]"):
        column("b", categories="y")
    with pytest.raises(DGLError, match="no categories"):
        categories(x[:2])


def test_pandas_categories_keep_their_order():
    sizes = pd.Categorical(["L", None, "S"], ["S", "M", "L"])
    x = from_tables(pd.DataFrame({"src": 0, "dst": 1, "x": sizes}))[0].edata["x"]
    assert x.tolist() == [2, -1, 0] and categories(x) == ["S", "M", "L"]


@pytest.mark.parametrize(
    "cells",
    [
        ("heavy", 1),
        (*["unknown"] * 50, 1.5),
        ("$5", "$6"),
        ("1,200", "3,400"),
        ("5%", "6%"),
        ("12 kg", "3 kg"),
        ("1.5kg", "2.5kg"),
        ("01/02/24", "13/02/24"),
        ("5-Jan-24", "6-Jan-24"),
        ("", "[1e-5, 2]"),
    ],
)
def test_what_stands_for_a_number_does_not_become_a_code(column, cells):
    with pytest.raises(DGLError, match=r"Line \d .* not a number.* categories=\['x'\]"):
        column(*cells)


NOON = 1709208000  # of 29 February 2024, in UTC


@pytest.mark.parametrize(
    "cell, seconds",
    [
        ("2024-02-29", NOON - 43200),
        ("2024/2/29 12:00", NOON),
        ("2024-02-29T12:00:01Z", NOON + 1),
        ("2024-02-29 13:30:00+01:30", NOON),
        ("2024-02-29T07:00-0500", NOON),
        ("2024-02-29 12:00:00 UTC", NOON),
        ("29/02/2024 12:00", NOON),
        ("2/29/2024 1:00 PM", NOON + 3600),
        ("29.02.2024 12:00:00", NOON),
        ("Feb 29, 2024", NOON - 43200),
        ("29 February 2024", NOON - 43200),
        ("1969-12-31 23:59:59", -1),
        ("9999-12-31", 253402214400),
        ("9:30", 34200),
    ],
)
def test_dates_and_times(column, cell, seconds):
    x = column(cell)
    assert x.dtype is torch.int64 and x.item() == seconds * 10**6


def test_times_are_exact_or_refused(column):
    fine = "2024-02-29 12:00:00.123456789"
    assert column(fine, time_unit="ns").item() == NOON * 10**9 + 123456789
    assert column("1969-12-31 23:59:59.5", time_unit="ms").item() == -500
    assert column("01/02/2024", date_format="%d/%m/%Y", time_unit="s").item() == 1706745600
    assert column("01/02/2024", "13/02/2024", time_unit="s")[0].item() == 1706745600
    gap, known = column("", fine[:-3]).tolist()
    assert gap != gap and known == NOON * 10**6 + 123456
    for cells, options, message in [
        ((fine,), {}, "time_unit='us' would round"),
        ((fine, ""), {"time_unit": "ns"}, "coarser time_unit"),
        (("9999-12-31",), {"time_unit": "ns"}, "coarser time_unit"),
        (("01/02/2024",), {}, "day or the month .* date_format='%d/%m/%Y' or '%m/%d/%Y'"),
        (("2024-01-01", "2023-02-29"), {}, "Line 3 .* not a date"),
        (("2024-01-01", "soon"), {}, "Line 3 .* not a date"),
        (("13/01/2024", "14/01/24"), {}, "Line 3 .* not a date"),
    ]:
        with pytest.raises(DGLError, match=message):
            column(*cells, **options)


def test_times_of_frames_and_parquet(tmp_path):
    t = pd.to_datetime([NOON * 10**9 + 1])
    frame = pd.DataFrame({"src": 0, "dst": 1, "t": t, "day": t.date, "clock": t.time})
    frame["zoned"] = t.floor("s").tz_localize("UTC").tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "e.parquet")
    for edges in frame, tmp_path / "e.parquet":
        found = [x.item() for x in from_tables(edges, time_unit="ns")[0].edata.values()]
        assert found == [NOON * 10**9 + 1, (NOON - 43200) * 10**9, 43200 * 10**9, NOON * 10**9]


@pytest.mark.parametrize("sep", [",", "\t"])
def test_node_tables_without_a_header(file, sep):
    edges = file("35,7\n".replace(",", sep))
    nodes = file("7,0,1,Theory\n9,1,1,Neural\n35,1,0,Theory\n".replace(",", sep), "n.content")
    g, ids = from_tables(edges, nodes, names=["src", "dst"], node_names=["paper", "*x", "y"])
    assert ids.tolist() == [7, 9, 35] and named_edges(g, ids) == [(35, 7)]
    assert g.ndata["x"].tolist() == [[0, 1], [1, 1], [1, 0]] and g.ndata["y"].tolist() == [1, 0, 1]
    g, ids = from_tables(edges, nodes, names=["src", "dst"])
    assert ids.tolist() == [7, 9, 35] and list(g.ndata) == ["column1", "column2", "column3"]
    assert from_tables(edges, file("7\n35\n1\n", "n"), names=["src", "dst"])[1].tolist() == [
        7,
        35,
        1,
    ]
    with pytest.raises(DGLError, match=r"no header .* node_names"):
        from_tables(edges, file("paper\n7\n35\n", "n"), names=["src", "dst"])


def test_names_that_repeat_the_header_make_no_edge(file):
    assert named_edges(*from_tables(file(CLEAN), names=["src", "dst", "w"])) == EDGES


def test_undirected_edges(file):
    text = "Source,Target,Type,Weight,Label\n"
    text += "a,b,Undirected,1,x\nb,c,Directed,2,y\nc,c,undirected,3,x\n"
    g, ids = from_tables(file(text))
    assert named_edges(g, ids) == [("a", "b"), ("b", "c"), ("c", "c"), ("b", "a")]
    assert {k: x.tolist() for k, x in g.edata.items()} == {
        "weight": [1, 2, 3, 1],
        "label": [0, 1, 0, 0],
    }
    assert categories(g.edata["label"]) == ["x", "y"]
    assert [from_tables(file(text), undirected=b)[0].num_edges() for b in (False, True)] == [3, 5]
    with pytest.raises(DGLError, match=r"Line 3 .* Type 'Direced'"):
        from_tables(file(text.replace("Directed", "Direced")))
    g, _ = from_tables(file("src,dst,type\na,b,friend\n"))
    assert g.num_edges() == 1 and categories(g.edata["type"]) == ["friend"]


BUYS, FOLLOWS, SELLS = (
    ("user", "buys", "item"),
    ("user", "follows", "user"),
    ("shop", "has", "item"),
)


@pytest.fixture
def tables(file):
    edges = {
        BUYS: file("userId,item_id,when,how\nbo,7,1970-01-02,web\nal,7,1970-01-01,app\n", "b.csv"),
        FOLLOWS: file("cy;al\n", "f.csv"),
        SELLS: pd.DataFrame({"seller": [7], "item": [3]}),
    }
    nodes = {"item": file("item,kind\n7,toy\n5,book\n3,toy\n", "i.csv")}
    return edges, nodes, {"src": {"has": "seller"}, "names": {FOLLOWS: ["src", "dst"]}}


def test_several_tables(tables):
    edges, nodes, options = tables
    g, ids = from_tables(edges, nodes, time_unit="s", undirected={"buys": True}, **options)
    expected = {"user": ["al", "bo", "cy"], "item": [7, 5, 3], "shop": [7]}
    assert {t: x.tolist() for t, x in ids.items()} == expected
    assert {r: torch.stack(g.edges(etype=r)).T.tolist() for r in g.canonical_etypes} == {
        BUYS: [[1, 0], [0, 0]],
        ("item", "rev_buys", "user"): [[0, 1], [0, 0]],
        FOLLOWS: [[2, 0]],
        SELLS: [[0, 2]],
    }
    assert g.nodes["item"].data["kind"].tolist() == [1, 0, 1]
    for data in g.edges["buys"].data, g.edges["rev_buys"].data:
        assert data["when"].tolist() == [86400, 0] and categories(data["how"]) == ["app", "web"]


def test_errors_of_several_tables(tables, file):
    edges, nodes, options = tables
    for changes, message in [
        ({"nodes": {"items": nodes["item"]}}, "key 'items', but the types are .*'item'"),
        ({"nodes": nodes["item"]}, "nodes must be a dict"),
        ({"edge_attrs": {"buy": []}}, "edge_attrs has the key 'buy'"),
        ({"edges": {"buys": edges[BUYS]}}, "A relation is 'buys'"),
        ({"nodes": {"user": file("id\nal\nbo\n", "u.csv")}}, r"Line 1 of .*f.csv has the id 'cy'"),
        (
            {"edges": edges | {("item", "rev_buys", "user"): edges[BUYS]}, "undirected": True},
            "already",
        ),
    ]:
        with pytest.raises(DGLError, match=message):
            from_tables(**{"edges": edges, "nodes": nodes} | options | changes)


def test_two_spellings_that_look_alike_are_one(file, column):
    joined, apart = "Zo\u00eb B", "Zoe\u0308\u00a0B"
    assert from_tables(file(f"src,dst\n{joined},{apart}\n"))[1].tolist() == [joined]
    assert from_tables(file(f"src,dst\n{apart},{apart}\n"))[1].tolist() == [apart]
    assert categories(column(joined, apart)) == [joined]


def test_a_tsv_file_without_tabs(file):
    assert named_edges(*from_tables(file(CLEAN, "e.tsv"))) == EDGES
    nodes = file("b, FR\na, NO\n", "n.tsv")
    assert from_tables(file("src;dst\na, NO;b, FR\n"), nodes)[1].tolist() == ["b, FR", "a, NO"]


def test_codes_of_different_words_are_not_joined(file):
    paths = file("src,dst,k\n0,1,x\n0,1,y\n", "a.csv"), file("src,dst,k\n0,1,y\n", "b.csv")
    typed = dict(zip([("n", "a", "n"), ("n", "b", "n")], paths))
    for join in (
        lambda **kw: minidgl.batch([from_tables(path, **kw)[0] for path in paths]),
        lambda **kw: minidgl.to_homogeneous(from_tables(typed, **kw)[0], edata=["k"]),
    ):
        with pytest.raises(DGLError, match=r"codes of 'k' stand for \('x', 'y'\).*categories="):
            join()
        field = join(categories={"k": ["x", "y"]}).edata["k"]
        assert field.tolist() == [0, 1, 1] and categories(field) == ["x", "y"]


def test_dates_in_digits_follow_date_format(file):
    text = "src,dst,day,n\n0,1,19700103,19700103\n0,1,19700201,12345678\n"
    for table in file(text), pd.read_csv(file(text)):
        g, _ = from_tables(table, date_format="%Y%m%d", time_unit="s")
        assert g.edata["day"].tolist() == [2 * 86_400, 31 * 86_400]
        assert g.edata["n"].tolist() == [19700103, 12345678]
        assert from_tables(table)[0].edata["day"].tolist() == [19700103, 19700201]


def test_odd_dates(file):
    short = file("src,dst,t\n0,1,02/01/70\n0,1,NaT\n")
    with pytest.raises(DGLError, match="if a date, date_format"):
        from_tables(short)
    t = from_tables(short, date_format="%d/%m/%y", time_unit="s")[0].edata["t"]
    assert t[0] == 86_400 and t[1].isnan()
    with pytest.raises(DGLError, match=r"'2024-02-30' as 't', .* like '2024-01-01'"):
        from_tables(file("src,dst,t\n0,1,2024-02-30\n0,1,2024-01-01\n"))


def test_a_type_column_of_other_words_is_a_field(file):
    g, _ = from_tables(file("src,dst,type\n0,1,mutual\n1,2,family\n"))
    assert g.num_edges() == 2 and categories(g.edata["type"]) == ["family", "mutual"]
    g, _ = from_tables(file("src,dst,type\n0,1,directed\n1,2,produced\n"), undirected=False)
    assert categories(g.edata["type"]) == ["directed", "produced"]


def with_one_late(usual, odd):
    column = pd.Series([usual] * 5000, dtype=object)
    column[4321] = odd
    return pd.DataFrame({"src": range(5000), "dst": range(5000), "x": column})


def test_a_rare_value_in_a_column_of_objects_is_not_cast():
    assert from_tables(with_one_late(1, 2.5))[0].edata["x"][4321] == 2.5
    assert from_tables(with_one_late([1, 2], [2.5, 0.5]))[0].edata["x"][4321].tolist() == [2.5, 0.5]
    assert from_tables(with_one_late(1, "n/a"))[0].edata["x"].isnan().nonzero().tolist() == [[4321]]
    day, noon = pd.Timestamp("1970-01-02").date(), pd.Timestamp("1970-01-01 12:00").to_pydatetime()
    assert from_tables(with_one_late(day, noon), time_unit="s")[0].edata["x"][4321] == 43_200
    for usual, odd in (True, 7), (2**60 + 1, 0.5):
        with pytest.raises(DGLError, match="as 'x'"):
            from_tables(with_one_late(usual, odd))


def test_nanoseconds_in_zones_and_durations():
    frame = pd.DataFrame({"src": [0, 1], "dst": [1, 0]})
    frame["at"] = pd.to_datetime([1, 999], utc=True).tz_convert("Asia/Tokyo")
    frame["long"] = pd.to_timedelta([-1, 3 * 86_400 * 10**9 + 1])
    g, _ = from_tables(frame, time_unit="ns")
    assert g.edata["at"].tolist() == [1, 999]
    assert g.edata["long"].tolist() == [-1, 3 * 86_400 * 10**9 + 1]
    assert str(frame["at"].dt.tz) == "Asia/Tokyo"
    with pytest.raises(DGLError, match="would round"):
        from_tables(frame)


def test_names_of_ids_go_in_pairs(file):
    assert named_edges(*from_tables(file("from,to,source\na,b,web\n"))) == [("a", "b")]
    assert named_edges(*from_tables(file("src,dst,target\na,b,1\n"))) == [("a", "b")]
    with pytest.raises(DGLError, match=r"\['target', 'to'\], which could each"):
        from_tables(file("src,to,target\n5,6,1\n"))


def test_integer_ids_as_r_writes_them(file):
    _, ids = from_tables(file('"from","to"\n99999,1e+05\n100000,1.2e+07\n'))
    assert ids.tolist() == [99_999, 100_000, 12_000_000]
    with pytest.raises(DGLError, match=r"Line 3 .* its id is missing"):
        from_tables(file('"from","to"\n1,2\n2,NA\n'))


def sent(g):
    return pickle.loads(ForkingPickler.dumps(g))


@pytest.mark.parametrize("change", [sent, minidgl.add_self_loop, lambda g: g.subgraph([0, 1, 2])])
def test_codes_keep_their_words_in_derived_graphs(change):
    frames = [pd.DataFrame({"src": [0, 1], "dst": [1, 2], "k": [*words]}) for words in ("xy", "pq")]
    graphs = [change(from_tables(frame)[0]) for frame in frames]
    assert categories(graphs[1].edata["k"]) == ["p", "q"]
    with pytest.raises(DGLError, match="cannot be joined"):
        minidgl.batch(graphs)
