"""`DGLDataset`, what wraps one, and the older ways to load the citation graphs."""

import argparse
import inspect
import os
from operator import attrgetter

import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError, data

NAMES = """DGLDataset DGLBuiltinDataset AsNodePredDataset TUDataset GINDataset CSVDataset load_data
register_data_args citation_graph.load_cora citation_graph.load_citeseer citegrh.load_pubmed
utils.download utils.get_download_dir utils.extract_archive utils.split_dataset utils.Subset
utils.save_graphs utils.load_graphs utils.load_labels utils.save_info utils.load_info
KarateClubDataset CoraGraphDataset CiteseerGraphDataset PubmedGraphDataset RedditDataset PPIDataset
CitationGraphDataset CoraFullDataset CoauthorCSDataset AmazonCoBuyPhotoDataset LegacyTUDataset
AIFBDataset AsLinkPredDataset AsGraphPredDataset
MiniGCDataset FB15k237Dataset utils.save_tensors utils.load_tensors utils.add_nodepred_split"""


@pytest.fixture(autouse=True)
def download_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "downloads"))


@pytest.mark.parametrize("name", NAMES.split())
def test_signatures(dgl, name):
    ours, theirs = (inspect.signature(attrgetter(name)(d)).parameters for d in (data, dgl.data))
    more = "reorder" if "cit" in name else "mmap"
    newer = {"overwrite": True} if "extract" in name else {}  # since DGL 2
    assert [(k, p.default) for k, p in ours.items() if k != more] == [
        (k, newer.get(k, p.default)) for k, p in theirs.items()
    ]


def history(lib, root):
    """The hooks that a user's class sees over four runs, and its properties."""
    calls, utils = [], lib.data.utils

    class Mine(lib.data.DGLDataset):
        def download(self):
            calls.append("download")
            os.mkdir(self.raw_path)

        def process(self):
            calls.append("process")
            self.g = lib.graph(([0], [1]))

        def save(self):
            calls.append("save")
            lib.save_graphs(f"{self.save_path}/g.bin", self.g)
            utils.save_info(f"{self.save_path}/info.pkl", {"classes": 3})

        def has_cache(self):
            return os.path.exists(f"{self.save_path}/g.bin")

        def load(self):
            calls.append("load")
            [self.g], _ = lib.load_graphs(f"{self.save_path}/g.bin")
            calls.append(utils.load_info(f"{self.save_path}/info.pkl"))

        def __len__(self):
            return 1

    arguments = "mine", "a-url", str(root / "raw"), str(root / "saved"), (1, "x")
    Mine(*arguments), Mine(*arguments)
    os.remove(Mine(*arguments, force_reload=True).save_path + "/info.pkl")
    last = Mine(*arguments)
    names = "name", "url", "raw_dir", "raw_path", "save_dir", "save_path", "hash", "verbose"
    return calls, str([attrgetter(*names)(last), last]).replace(str(root), "")


def test_hooks_and_properties_agree_with_dgl(dgl, tmp_path):
    assert history(minidgl, tmp_path / "a") == history(dgl, tmp_path / "b")


def labelled(lib, count=23):
    class Labelled(list):
        name = f"ring-{lib.__name__}"

    g = lib.graph((torch.arange(count), torch.arange(count).roll(1)))
    g.ndata["label"] = torch.arange(count) % 3
    return Labelled([g])


def test_node_split_agrees_with_dgl(dgl):
    found = []
    for lib in minidgl, dgl:
        np.random.seed(0)
        made = lib.data.AsNodePredDataset(labelled(lib), [0.6, 0.25, 0.15])
        indices = made.train_idx, made.val_idx, made.test_idx
        found.append((dict(made[0].ndata), indices, made.num_classes, len(made)))
    torch.testing.assert_close(*found)


def test_the_split_is_kept_but_the_graph_is_never_stale():
    ratio, source = (0.5, 0.25, 0.25), labelled(minidgl, 100)
    first = data.AsNodePredDataset(source, ratio)
    assert "train_mask" not in source[0].ndata
    source[0].ndata["label"] = torch.arange(100) % 5
    second = data.AsNodePredDataset(source, ratio, transform=minidgl.add_self_loop)
    assert torch.equal(first.test_idx, second.test_idx) and second.num_classes == 5
    assert [g.num_edges() for g in second] == [200]
    third = data.AsNodePredDataset(source, ratio, force_reload=True)
    assert not torch.equal(first.test_idx, third.test_idx)


def test_node_split_errors():
    with pytest.raises(DGLError, match="no train_mask; give split_ratio"):
        data.AsNodePredDataset(labelled(minidgl))
    with pytest.raises(DGLError, match="three shares"):
        data.AsNodePredDataset(labelled(minidgl), [80, 10, 10])


def test_a_citation_graph_in_both_styles(toy, tmp_path):
    toy.install()
    dataset = toy.load()
    g = dataset[0]
    assert isinstance(dataset, data.DGLDataset)
    assert data.AsNodePredDataset(dataset).test_idx.tolist() == [4, 6]
    assert torch.equal(torch.FloatTensor(dataset.features), g.ndata["feat"])
    assert torch.equal(torch.LongTensor(dataset.labels), g.ndata["label"])
    for name in "train_mask", "val_mask", "test_mask":
        assert torch.equal(torch.BoolTensor(getattr(dataset, name)), g.ndata[name])
    torch.testing.assert_close(minidgl.DGLGraph(dataset.graph).edges(), g.edges())
    assert not (tmp_path / "downloads").exists()


def test_load_data():
    parser = argparse.ArgumentParser()
    data.register_data_args(parser)
    with pytest.raises(DGLError, match="'kora' is not an option"):
        data.load_data(parser.parse_args(["--dataset", "kora"]))
    if not os.path.exists(os.path.join(os.environ.get("MINIDGL_DATA", "absent"), "planetoid")):
        pytest.skip("needs planetoid/ in the folder that MINIDGL_DATA names")
    cora = data.load_data(parser.parse_args(["--dataset", "cora"]))
    assert (cora.num_labels, cora.features.shape, len(cora.graph.edges)) == (7, (2708, 1433), 10556)


def test_node_split_of_one_type_and_of_ogbs_layout():
    class Ogb(list):
        name = "ogb"

        def get_idx_split(self):
            return {k: {"b": torch.tensor([i])} for i, k in enumerate(["test", "train", "valid"])}

    g = minidgl.heterograph({("a", "x", "b"): ([0], [3]), ("a", "y", "a"): ([0], [1])})
    task = data.AsNodePredDataset(Ogb([(g, {"b": torch.arange(4)[:, None] % 2})]), None, "b")
    assert (task.train_idx.tolist(), task.test_idx.tolist(), task.num_classes) == ([1], [0], 2)
    assert task[0].nodes["b"].data["label"].tolist() == [0, 1, 0, 1]


def test_link_split_has_dgls_edges_and_unbiased_pairs(dgl):
    found = []
    for lib in dgl, minidgl:
        np.random.seed(0)
        source = labelled(lib, 400)
        source[0].ndata["feat"] = torch.ones(400, 3)
        task = lib.data.AsLinkPredDataset(source, [0.5, 0.25, 0.25], 2)
        found.append((task.train_graph.edges(), task.val_edges[0], task.test_edges[0]))
        assert (task.feat_size, task[0].num_edges(), task.num_nodes) == (3, 400, 400)
    torch.testing.assert_close(*found)
    for _, (u, v) in task.val_edges, task.test_edges:
        assert len(u) == 200 and not (task[0].has_edges_between(u, v) | (u == v)).any()
        assert 160 < u.float().mean() < 240  # DGL sorts them, and gives validation the low half
    again = data.AsLinkPredDataset(source, [0.5, 0.25, 0.25], 2)
    torch.testing.assert_close(again.test_edges, task.test_edges)
    with pytest.raises(DGLError, match="give split_ratio"):
        data.AsLinkPredDataset(source)


@pytest.mark.parametrize("layout", ["edge", "source_node"])
def test_link_split_of_ogbs_layouts(dgl, layout):
    part = {"edge": torch.randint(9, (4, 2)), "edge_neg": torch.randint(9, (3, 2))}
    if layout != "edge":
        part = dict(zip(["source_node", "target_node"], part["edge"].T))
        part["target_node_neg"] = torch.randint(9, (4, 3))
    found = []
    for lib in minidgl, dgl:
        source = labelled(lib)
        source.get_edge_split = lambda: {"valid": part, "test": part}
        found.append(lib.data.AsLinkPredDataset(source).test_edges)
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("ratio", [None, [0.5, 0.3, 0.2]])
def test_graph_split_agrees_with_dgl(dgl, ratio):
    found = []
    for lib in minidgl, dgl:
        np.random.seed(0)
        source = labelled(lib)
        source[0].ndata["feat"] = torch.ones(23, 3)
        source[:] = [(source[0], i) for i in range(11)]
        source.train_mask, source.val_mask, source.test_mask = torch.eye(3, 11).bool()
        task = lib.data.AsGraphPredDataset(source, ratio)
        names = "num_classes", "num_tasks", "node_feat_size", "edge_feat_size"
        indices = [x.tolist() for x in (task.train_idx, task.val_idx, task.test_idx)]
        found.append((indices, attrgetter(*names)(task), len(task), task[4][1]))
    assert found[0] == found[1]


def test_a_link_split_never_trains_on_the_reverse_of_a_held_out_edge(tmp_path):
    karate = minidgl.data.KarateClubDataset()
    split = minidgl.data.AsLinkPredDataset(karate, [0.6, 0.2, 0.2], raw_dir=tmp_path)
    parts = split.train_graph.edges(), split.val_edges[0], split.test_edges[0]
    pairs = [set(map(frozenset, zip(u.tolist(), v.tolist()))) for u, v in parts]
    assert sum(map(len, pairs)) == len(set.union(*pairs)) == karate[0].num_edges() // 2
