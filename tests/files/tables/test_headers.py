"""A header is never data, and a missing value is never an id."""

import pytest

import minidgl
from minidgl import DGLError

pytest.importorskip("duckdb")


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "follower,followed\n0,1\n",
        "node1,node2\n0,1\n1,2\n",
        "user,item\nann,1\nbo,2\n",
        "user,item\nu1,i1\nu2,i1\n",
        "Source,Target\nann,bo\n",
        "user,item\nann,pen\nbo,ink\n",
        "protein1,protein2\nP53,Q7\nP2,P53\n",
    ],
)
def test_names_do_not_turn_a_header_into_an_edge(text, file):
    with pytest.raises(DGLError, match=r"Line 1 .* looks like a header.* src= and dst="):
        minidgl.from_tables(file(text), names=["src", "dst"])


@pytest.mark.parametrize(
    "text",
    ["ann,bo\ncy,di\n", "root,1\n1,2\n", "a,b\nb,1\n", "a,b\n1,a\n", "user1,user2\nuser3,user4\n"],
)
def test_a_first_row_of_data_is_kept(text, file):
    assert minidgl.from_tables(file(text), names=["src", "dst"])[0].num_edges() == 2


def test_node_names_do_not_turn_a_header_into_a_node(file):
    edges, nodes = file("src,dst\n1,2\n"), file("paper,kind\n1,a\n2,b\n", "nodes.csv")
    with pytest.raises(DGLError, match=r"looks like a header.* node_id="):
        minidgl.from_tables(edges, nodes, node_names=["id", "kind"])


def test_unknown_titles_point_to_the_arguments(file):
    frame = pytest.importorskip("pandas").DataFrame({"who": [0], "whom": [1]})
    for table in file("who,whom\n0,1\n"), frame:
        with pytest.raises(DGLError, match="src= and dst="):
            minidgl.from_tables(table)


@pytest.mark.parametrize("title", ["#Drug", "Drug"])
def test_a_title_may_start_with_a_hash(title, file):
    _, ids = minidgl.from_tables(file("#Drug,Gene\nD1,P7\n"), src=title, dst="Gene")
    assert ids.tolist() == ["D1", "P7"]


@pytest.mark.parametrize("rows", ["2,1\n3,\\N", "a,b\nc,\\N", "2,1\n3,NULL", "2.0,1.0\n3.0,nan"])
def test_a_missing_id_is_refused(rows, file):
    with pytest.raises(DGLError, match="Line 3"):
        minidgl.from_tables(file(f"src,dst\n{rows}\n"))


def test_backslash_n_is_missing_in_every_kind_of_field(file):
    text = "src,dst,years,kind,day\n0,1,3,work,1970-01-02\n1,0,\\N,\\N,\\N\n"
    g, _ = minidgl.from_tables(file(text), time_unit="s")
    assert g.edata["years"].nan_to_num(-7).tolist() == [3, -7]
    assert g.edata["day"].nan_to_num(-7).tolist() == [86_400, -7]
    assert g.edata["kind"].tolist() == [0, -1] and minidgl.categories(g.edata["kind"]) == ["work"]


def test_files_that_were_joined_with_their_byte_order_marks(file):
    g, ids = minidgl.from_tables(file("\ufeff1,2\n\ufeff2,3\n"), names=["src", "dst"])
    assert (g.num_edges(), ids.tolist()) == (2, [1, 2, 3])
    with pytest.raises(minidgl.DGLError, match="repeats the header"):
        minidgl.from_tables(file("\ufeffsrc,dst\n1,2\n" * 2))
