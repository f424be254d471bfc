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
MiniGCDataset FB15k237Dataset utils.save_tensors utils.load_tensors utils.add_nodepred_split"""


@pytest.fixture(autouse=True)
def download_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "downloads"))


@pytest.mark.parametrize("name", NAMES.split())
def test_signatures(dgl, name):
    ours, theirs = (inspect.signature(attrgetter(name)(d)).parameters for d in (data, dgl.data))
    more = "reorder" if "cit" in name else "mmap"
    assert [(k, p.default) for k, p in ours.items() if k != more] == [
        (k, p.default) for k, p in theirs.items()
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
