import os
from pathlib import Path

import pytest
import torch

from minidgl import DGLError, load_graphs

DTYPES = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float16]
DTYPES += [torch.bfloat16, torch.float32, torch.float64]


def graphs_of(dgl, idtype):
    g = dgl.graph(([3, 0, 1, 0, 0], [1, 2, 2, 1, 2]), num_nodes=6, idtype=idtype)
    g.ndata.update({str(dtype): torch.arange(12).view(6, 2).to(dtype) for dtype in DTYPES})
    g.edata["w"] = torch.randn(5, 1, 3)
    # DGL sorts node types by name, so here the destinations come first.
    shop = dgl.heterograph({("user", "buys", "item"): ([2, 0], [0, 4])}, idtype=idtype)
    shop.srcdata["x"], shop.dstdata["x"] = torch.randn(3), torch.randn(5, 2)
    named = dgl.heterograph({("a", "knows", "a"): ([1], [0])}, idtype=idtype)
    other = dgl.heterograph({("a", "to", "b"): ([1], [3])}, idtype=idtype)
    return [g, shop, dgl.graph(([], []), num_nodes=2, idtype=idtype), named, other]


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("formats", [None, "coo", "csr", "csc", ["csr", "csc"], ["coo", "csc"]])
def test_reads_what_dgl_writes(dgl, tmp_path, contents, formats, idtype):
    graphs, path = graphs_of(dgl, idtype), tmp_path / "g.bin"
    dgl.save_graphs(str(path), graphs, {"y": torch.tensor([7, 9])}, formats)
    loaded, labels = load_graphs(path)
    assert list(map(contents, loaded)) == list(map(contents, graphs))
    assert labels["y"].tolist() == [7, 9]
    assert list(map(contents, load_graphs(path, [3, 1])[0])) == list(map(contents, graphs[3:0:-2]))


def test_large_fields_and_masks(dgl, tmp_path):
    g = dgl.rand_graph(1100, 3000)
    g.ndata["odd"], g.ndata["mask"] = torch.randn(1100, 1001), torch.rand(1100) < 0.5
    g.ndata["flag"], g.ndata["bit_mask"] = g.ndata["mask"].byte(), 2 * g.ndata["mask"].byte()
    g.ndata.update({name: g.ndata["mask"] for name in ("val_masks", "mask_train", "mask0")})
    g.ndata["masked_ids"] = g.ndata["flag"]
    dgl.save_graphs(str(tmp_path / "g.bin"), g)
    [loaded], _ = load_graphs(tmp_path / "g.bin")
    torch.testing.assert_close(dict(loaded.ndata), dict(g.ndata), rtol=0, atol=0)


@pytest.mark.parametrize("formats", [None, "csr", "csc"])
def test_several_relations(dgl, tmp_path, contents, typed_graph, formats):
    graphs = [typed_graph(dgl), dgl.rand_graph(3, 2), typed_graph(dgl, 5).int()]
    graphs.append(dgl.heterograph({("b", "to", "a"): ([0], [1])}, {"a": 2, "b": 1, "c": 4}))
    dgl.save_graphs(str(tmp_path / "g.bin"), graphs, formats=formats)
    assert list(map(contents, load_graphs(tmp_path / "g.bin")[0])) == list(map(contents, graphs))


@pytest.mark.parametrize("name", ["coo", "csr", "csc-int32"])
def test_files_of_dgl_2(name):
    path = Path(os.environ.get("MINIDGL_DATA", ""), "dgl-bin", f"{name}.bin")
    if not path.exists():
        pytest.skip("needs dgl-bin/ in the folder that MINIDGL_DATA names")
    g = load_graphs(path)[0][0]
    assert [ids.tolist() for ids in g.edges()] == [[3, 0, 1, 0], [1, 2, 2, 1]]
    assert g.idtype == (torch.int32 if "int32" in name else torch.int64)
    assert g.ndata["x"].tolist() == torch.arange(10).view(5, 2).tolist()
    assert (~g.ndata["train_mask"]).tolist() == [False, True, False, True, True]
    assert g.edata["w"].tolist() == [0.5, 1.5, 2.5, 3.5] and g.edata["w"].dtype == torch.float64


@pytest.mark.parametrize("formats", ["coo", "csr", "csc"])
def test_fuzz(dgl, tmp_path, damaged, check_sound, typed_graph, formats):
    path, refused = tmp_path / "g.bin", 0
    dgl.save_graphs(
        str(path),
        [*graphs_of(dgl, torch.int64)[:2], typed_graph(dgl)],
        {"y": torch.ones(2)},
        formats,
    )
    clean = path.read_bytes()
    for content in damaged(clean, 500, [*range(32), *range(4096, len(clean))]):
        path.write_bytes(content)
        try:
            graphs, _ = load_graphs(path)
        except DGLError as error:
            assert str(path) in str(error)
            refused += 1
        else:  # the format has no checksums, so a changed feature cannot be seen
            assert len(content) >= len(clean) and len(graphs) == 3
            check_sound(graphs)
    assert refused > 300
