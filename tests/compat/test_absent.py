"""Under the alias, every name of DGL's can be imported, and an absent one fails when it is used."""

import json
import sys
from types import ModuleType

import pytest

import minidgl
from tests.compat.test_alias import succeeds

ALIASED = """
        import abc, builtins, importlib, importlib.util, inspect, json, pickle, sys
        import pytest, torch, minidgl
        ours = {name: set(vars(x)) for name, x in sys.modules.items() if name[:8] == "minidgl."}
        minidgl.alias_as_dgl()
        import dgl
"""


def test_every_name_in_the_real_package_can_be_imported(dgl, tmp_path):
    import dgl.geometry
    import dgl.nn  # noqa: F401

    def is_dgls(x):
        origin = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", None)
        return isinstance(origin, str) and origin.partition(".")[0] == "dgl"

    real = {
        path: [n for n, x in vars(module).items() if n[0] != "_" and callable(x) and is_dgls(x)]
        for path, module in sys.modules.copy().items()
        if path.partition(".")[0] == "dgl" and "._cy3" not in path  # compiled
    }
    assert sum(map(len, real.values())) > 2500
    (tmp_path / "names").write_text(json.dumps(real))
    succeeds(f"""{ALIASED}
        real = json.load(open({str(tmp_path / "names")!r}))
        modules = {{path: importlib.import_module(path) for path in real}}
        lost = [(p, n) for p in real for n in real[p] if not callable(getattr(modules[p], n, None))]
        assert not lost, lost
    """)


def test_dgls_constants_have_their_values(dgl, tmp_path):
    real = [
        (path, name, repr(x))
        for path, module in sys.modules.copy().items()
        if path.partition(".")[0] == "dgl" and "._cy3" not in path
        for name, x in vars(module).items()
        if name.isupper() and name[0] != "_" and isinstance(x, str | int | tuple | slice)
    ]
    assert len(real) > 100
    (tmp_path / "values").write_text(json.dumps(real))
    succeeds(f"""{ALIASED}
        for path, name, value in json.load(open({str(tmp_path / "values")!r})):
            assert repr(getattr(importlib.import_module(path), name)) == value, (path, name)
    """)


def test_an_absent_name_fails_when_it_is_used():
    succeeds(f"""{ALIASED}
        import dgl.sparse as dglsp, dgl.graphbolt as gb, dgl.distributed.nn.pytorch
        from dgl.data import QM9Dataset
        from dgl.data.qm9 import QM9Dataset as same
        from dgl.nn.mxnet import GraphConv
        from dgl.nn.pytorch import DGNConv

        class Mine(torch.nn.Module, DGNConv, abc.ABC):
            def __init__(self, matrix: dglsp.SparseMatrix | None = None): ...

        for name, advice in [
            (Mine, "no 'nn.pytorch.DGNConv'.*left out"),
            (gb.ItemSampler, "GraphBolt"),
            (dgl.distributed.DistGraph, "DistDGL"),
            (dgl.dataloading.DistNodeDataLoader, "DistDGL"),
            (GraphConv, "MXNet"),
            (QM9Dataset, "save_graphs"),
            (dgl.nn.NodeEmbedding, "Use torch.nn.Embedding"),
        ]:
            with pytest.raises(minidgl.DGLError, match=advice):
                name()
        with pytest.raises(AttributeError, match="GraphBolt"):
            gb.ItemSampler.anything
        assert not isinstance(torch.nn.ReLU(), DGNConv)

        # Probing gives DGL 1.1.3's answers, so that a program takes the same branch as there.
        assert not any(hasattr(dgl, name) for name in ("nonsense", "NodeFlow", "__wrapped__"))
        assert not hasattr(DGNConv, "__wrapped__") and inspect.unwrap(DGNConv) is DGNConv
        assert importlib.util.find_spec("dgl.nonsense") is None
        assert importlib.util.find_spec("dgl.function") and importlib.util.find_spec("dgl.sparse")
        with pytest.raises(ImportError, match="Use the blocks of"):
            from dgl import NodeFlow
        with pytest.raises(AttributeError, match="Use minidgl.nn.GraphConv"):
            dgl.GraphConv

        mine = dict.fromkeys(["config", "nn", "record", "DGNConv", "to_levi"])
        scope = dict(mine)
        exec("from dgl import *; from dgl.nn import *; from dgl.sparse import *", scope)
        assert [name for name in mine if scope[name]] == [] and scope["batch"] is minidgl.batch

        # The alias adds DGL's names to our modules, where none may hide one of Python's.
        added = {{name for path in ours for name in vars(sys.modules[path]).keys() - ours[path]}}
        assert added and not added & set(dir(builtins)), added & set(dir(builtins))

        class Tree(dgl.DGLGraph):
            depth = property(lambda self: self.ndata.deepest)

        g = pickle.loads(pickle.dumps(dgl.graph(([0], [1]))))
        for use, advice in [
            (lambda: g.multi_pull, "g.multi_update_all"),
            (lambda: g.shared_memory, "not kept in shared memory"),
            (lambda: g.updateall, "has no attribute 'updateall'"),
            (lambda: Tree().depth, "deepest"),
        ]:
            with pytest.raises(AttributeError, match=advice):
                use()

        from dgl.base import DGLWarning, dgl_warning
        from dgl.heterograph import DGLBlock
        assert isinstance(dgl.to_block(g), DGLBlock) and not isinstance(g, DGLBlock)
        with pytest.warns(DGLWarning, match="careful"):
            dgl_warning("careful")

        # What DGL has as methods too, and the way that openhgnn copies fields.
        assert g.reorder_graph("custom", permute_config={{"nodes_perm": [1, 0]}}).edges()[0] == 1
        relations = {{("a", "x", "b"): ([0, 1], [0, 0]), ("b", "y", "a"): ([0], [1])}}
        old, new = dgl.heterograph(relations), dgl.heterograph(relations)
        old.nodes["a"].data["h"], new.nodes["b"].data["gone"] = torch.tensor([4, 5]), torch.ones(1)
        dgl.utils.set_new_frames(new, node_frames=dgl.utils.extract_node_subframes(old, None))
        assert new.nodes["a"].data["h"].tolist() == [4, 5] and not new.nodes["b"].data
        a, b = dgl.utils.extract_node_subframes(old, [torch.tensor([1]), torch.tensor([0])])
        assert (a["h"], a[dgl.NID], list(b)) == (5, 1, [dgl.NID])
    """)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("GraphConv", "Use minidgl.nn.GraphConv"), ("graphbolt", "GraphBolt"), ("rand_grape", "'.$")],
)
def test_without_the_alias_the_top_level_gives_advice_but_no_look_alike(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(minidgl, name)


@pytest.mark.parametrize("name", ["bipartite", "to_homo", "BatchedDGLGraph"])
def test_without_the_alias_there_is_one_spelling(name):
    with pytest.raises(AttributeError, match="only under the alias"):
        getattr(minidgl, name)
    assert not hasattr(minidgl.dataloading, "NodeDataLoader")
    assert not any(hasattr(minidgl.Graph, name) for name in ("edge_id", "send", "from_networkx"))
