import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.dataloading import (
    DataLoader,
    NeighborSampler,
    features,
    open_features,
    propagate_to_file,
)
from tests.reference import awkward_graph


@pytest.mark.parametrize("order", ["C", "F"])
def test_loaders_read_a_mapped_file_which_edits_leave_alone(tmp_path, order):
    g, x = awkward_graph(0), torch.randn(7, 5)
    np.save(tmp_path / "x.npy", np.asarray(x.numpy(), order=order))
    g.ndata["x"] = open_features(tmp_path / "x.npy")
    sampler = NeighborSampler([2], prefetch_node_feats=["x"])
    [(inputs, _, [block])] = DataLoader(g, [1], sampler, num_workers=1)
    assert torch.equal(block.srcdata["x"], x[inputs])
    g.ndata["x"].zero_()
    assert torch.equal(open_features(tmp_path / "x.npy"), x)


@pytest.mark.parametrize(("k", "columns"), [(0, 3), (1, 1), (2, 3), (3, 100)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_propagation_is_the_matrix_power(tmp_path, monkeypatch, k, columns, dtype):
    monkeypatch.setattr(features, "CHUNK", 25)  # three rows at a time
    g, x, path = awkward_graph(0), torch.randn(7, 8).to(dtype), tmp_path / "x.npy"
    a = torch.zeros(7, 7).index_put_(g.edges()[::-1], torch.ones(1), accumulate=True).double()
    s = a / torch.outer(*[a.sum(1).clamp(min=1)] * 2).sqrt()
    expected = (s.matrix_power(k) @ x.double()).to(torch.promote_types(dtype, torch.float32))
    np.save(path, x.numpy())
    torch.testing.assert_close(propagate_to_file(g, path, path, k, columns), expected)
    torch.testing.assert_close(torch.from_numpy(np.load(path)), expected)
    assert list(tmp_path.iterdir()) == [path]


def test_propagation_is_sgconvs_and_takes_a_slice_at_a_time(tmp_path, monkeypatch):
    g, x, layer = awkward_graph(0).add_self_loop(), torch.randn(7, 8), minidgl.nn.SGConv(8, 2, k=2)
    expected, widths, mean = layer(g, x), [], minidgl.ops.copy_u_mean
    monkeypatch.setattr(
        minidgl.ops, "copy_u_mean", lambda g, h: widths.append(h.shape[1]) or mean(g, h)
    )
    smoothed = propagate_to_file(g, x, tmp_path / "y.npy", columns=3)
    torch.testing.assert_close(layer.fc(smoothed), expected)
    assert widths == [3, 3, 3, 3, 2, 2]


def test_an_interrupted_propagation_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    (path := tmp_path / "y.npy").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", interrupt)
    with pytest.raises(KeyboardInterrupt):
        propagate_to_file(awkward_graph(0), torch.ones(7, 2), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_bad_files_and_arguments_are_named(tmp_path):
    g, x, path = awkward_graph(0), torch.ones(7, 2), tmp_path / "x.npy"
    with pytest.raises(DGLError, match=r"Cannot map .*x\.npy"):
        open_features(path)
    np.save(path, x.numpy())
    for content in path.read_bytes()[:-4], b"", b"1,2\n":
        path.write_bytes(content)
        with pytest.raises(DGLError, match=r"Cannot map .*x\.npy"):
            open_features(path)
    for args, message in [
        ((x[:5], path), r"each of the 7 nodes.*\(5, 2\)"),
        ((x, path, -1), "k must"),
        ((x, path, 2, 0), "columns must"),
        ((x, tmp_path), "is a folder"),
        ((x, tmp_path / "no" / "y.npy"), "Cannot write"),
        ((x.numpy(), path), "feat must"),
    ]:
        with pytest.raises(DGLError, match=message):
            propagate_to_file(g, *args)
