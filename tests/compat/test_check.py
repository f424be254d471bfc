import json
import re
from pathlib import Path

import pytest

from minidgl.__main__ import main

PROGRAM = """\
import dgl, socket
import dgl.function as fn
import dgl.graphbolt
from dgl.nn.pytorch import (
    GraphConv,
    TWIRLSConv as Conv,
)
from .dgl import anything  # café
raise SystemExit("this must not run: dgl.in_a_string")


def layer(g, nx_graph, pipe):
    g.update_all(fn.src_mul_dst("a", "b", "m"), fn.sum("m", "h"))
    g.multi_pull(g.edges()), pipe.multi_pull(1), nx_graph.in_degree(0)
    pipe.sample_neighbors_biased()
    return dgl.batch([g]).ndata, dgl.nn.pytorch.softmax.edge_softmax, dgl.NID.upper(), Conv


def apply(fn):
    return fn.whatever, dgl.DGLGraph.multi_recv, dgl.heterograph.DGLGraph
"""
FOUND = [
    ("3", "dgl.graphbolt"),
    ("6", "dgl.nn.pytorch.TWIRLSConv"),
    ("13", "dgl.function.src_mul_dst"),
    ("14", "DGLGraph.multi_pull"),
    ("15", "DGLGraph.sample_neighbors_biased"),
    ("20", "dgl.DGLGraph.multi_recv"),
]


@pytest.fixture
def check(capsys):
    def check(*paths):
        with pytest.raises(SystemExit) as stop:
            main(["check", *map(str, paths)])
        out = capsys.readouterr().out
        return stop.value.code, re.findall(r"\.\w+:((?:cell \d+:)?\d+): ([\w.]+): ", out), out

    return check


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r")]
)
def test_lists_each_missing_name_with_its_line(encoding, newline, check, tmp_path):
    (tmp_path / "model.py").write_text(PROGRAM, encoding, newline=newline)
    status, found, out = check(tmp_path)
    assert (status, found) == (1, FOUND)
    assert "Use fn.u_mul_v." in out
    assert "Files checked: 1. Names that minidgl lacks: 6." in out


def test_a_name_from_a_star_is_followed(check, tmp_path):
    (tmp_path / "a.py").write_text("from dgl.nn import *\nx = GraphConv, len\nprint(x, DGNConv)")
    (tmp_path / "b.py").write_text("from dgl.nn import *\nfrom mine import *\nprint(MyConv)")
    assert check(tmp_path)[1] == [("3", "dgl.nn.DGNConv")]


BATCHES = """\
class Layer:
    def message(self, e):
        return {"m": e.src["h"][e._eid], "g": e._graph, "n": e.batch_size()}

    def reduce(self, batch):
        return {"h": batch._msgs}

    def unrelated(self, e):
        return e._eid, e._msgs, e.src

    def forward(self, g):
        g.update_all(self.message, reduce_func=self.reduce)
        g.apply_edges(lambda edges: {"x": edges._src_data})
"""


def test_sees_what_custom_functions_read_from_their_batches(check, tmp_path):
    (tmp_path / "layer.py").write_text(BATCHES)
    found = [("3", "EdgeBatch._eid"), ("6", "NodeBatch._msgs"), ("13", "EdgeBatch._src_data")]
    assert check(tmp_path)[:2] == (1, found)


def test_dgls_rarer_paths_are_no_finding(check, tmp_path):
    (tmp_path / "a.py").write_text(
        "from dgl.data.karate import KarateClubDataset\n"
        "from dgl.nn.pytorch.conv.gatconv import edge_softmax, fn\n"
        "from dgl.heterograph import DGLBlock\n"
        "import dgl.utils.internal, dgl.backend as F, dgl.multiprocessing, dgl._ffi.base\n"
        "F.tensor, fn.sum, dgl.batch, dgl.nn.conv.GraphConv\n"
        "import dgl.data.qm9, dgl.distributed.graph_partition_book\n"
    )
    assert check(tmp_path)[1] == [("6", "dgl.data.qm9"), ("6", "dgl.distributed")]


def test_what_the_alias_supplies_is_no_finding(check, tmp_path):
    (tmp_path / "a.py").write_text(
        "import dgl, dgl.sparse as dglsp\n"
        "from dgl.dataloading.pytorch import NodeDataLoader\n"
        "from dgl.nn.pytorch.hetero import get_aggregate_fn\n"
        "from dgl.sparse.matmul import spmm; from dgl.distributed import DEFAULT_NTYPE\n"
        "dgl.bipartite, dgl.transform.as_heterograph, dgl.DGLGraph.recv, dglsp.diag\n"
        "g.edge_id(0, 1), g.adjacency_matrix_scipy(), g.register_message_func(f), g.inc('in')\n"
        "g.apply_edges(lambda edges: {'m': edges.src['h'] * scale[edges._etype]})\n"
        "dgl.NodeFlow, dgl.contrib.sampling, dglsp.nonsense, dgl.distributed.DistGraph\n"
    )
    (tmp_path / "b.py").write_text("import minidgl\nminidgl.bipartite")
    assert [name for _, name in check(tmp_path)[1]] == [
        *("dgl.NodeFlow", "dgl.contrib", "dgl.distributed", "dgl.sparse.nonsense"),
        "minidgl.bipartite",
    ]


@pytest.mark.parametrize("name", ["lab.ipynb", "LAB.IPYNB"])
def test_reads_notebooks(name, check, tmp_path):
    cells = [
        ("markdown", "Call dgl.nothing, don't you?"),
        ("code", ["!pip install \\\n", "  dgl\n", "%matplotlib inline\n", "import dgl\n", "dgl?"]),
        ("code", "%%bash\nls -l $HOME"),
        ("code", "%%time\nif 1:\n    !ls\nx = (1\n  != 2\n  % 3)\ndgl.to_levi([])"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    (tmp_path / name).write_text(json.dumps(notebook))
    assert check(tmp_path)[:2] == (1, [("cell 4:7", "dgl.to_levi")])


def test_files_that_cannot_be_read_are_named_and_the_rest_is_checked(check, tmp_path):
    (tmp_path / "old.py").write_text("import dgl\nprint 'x'")
    (tmp_path / "wide.py").write_text("import dgl.graphbolt", "utf-16")
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    (tmp_path / "fine.py").write_text("import dgl")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "library.py").write_text("import dgl.graphbolt")
    status, found, out = check(tmp_path)
    assert (status, found) == (1, [])
    assert re.findall(r"(\w+)\.\w+: not checked", out) == ["cut", "old", "wide"]
    assert "line 2" in out
    assert "Files checked: 1." in out


def test_a_wrong_path_is_not_a_clean_result(check, tmp_path):
    assert "does not exist" in check(tmp_path / "typo")[0]
    assert "no .py or .ipynb" in check(tmp_path)[0]


def test_our_own_dgl_programs_and_examples_lack_nothing(check):
    here = Path(__file__).parent
    assert check(here / "programs", here.parents[1] / "examples")[:2] == (0, [])
