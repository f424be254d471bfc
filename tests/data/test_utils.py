import gzip
import hashlib
import io
import os
import tarfile
import zipfile

import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.data import utils


@pytest.mark.parametrize("count", [0, 7, 100])
@pytest.mark.parametrize("options", [(), ([0.29, 0, 0.71],), ([0.5, 0.3, 0.2], True, 3)])
def test_split_agrees_with_dgl(dgl, count, options):
    ours, theirs = (u.split_dataset(range(count), *options) for u in (utils, dgl.data.utils))
    assert [list(part) for part in ours] == [list(part) for part in theirs]


@pytest.mark.parametrize("shares", [[0.5, 0.4], [1.5, -0.5]])
def test_bad_shares(shares):
    with pytest.raises(DGLError, match="frac_list"):
        utils.split_dataset(range(4), shares)


@pytest.mark.parametrize("idx", [[], [3, 0], range(2)])
def test_masks_agree_with_dgl(dgl, idx):
    ours, theirs = (u.generate_mask_tensor(u.idx2mask(idx, 4)) for u in (utils, dgl.data.utils))
    assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())


def test_download_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "new"))
    assert utils.get_download_dir() == str(tmp_path / "new") and (tmp_path / "new").is_dir()


def test_download(server, tmp_path, capsys):
    server.files["a.txt"], url, path = b"one", server.url + "/a.txt", tmp_path / "a.txt"
    assert utils.download(url, tmp_path, log=False) == str(path) and path.read_bytes() == b"one"
    assert capsys.readouterr() == ("", "")
    server.files["a.txt"] = b"two"
    utils.download(url, path, overwrite=False)
    assert path.read_bytes() == b"one"
    utils.download(url, path, overwrite=False, sha1_hash=hashlib.sha1(b"two").hexdigest())
    assert path.read_bytes() == b"two" and len(server.requests) == 2


@pytest.mark.parametrize("fault, cause", [("absent", "404"), ("cut", "broken"), ("sum", "SHA1")])
def test_a_failed_download_leaves_the_old_file(server, tmp_path, fault, cause):
    server.files.update(cut=b"some bytes", sum=b"other bytes")
    server.cut.add("cut")
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(DGLError, match=cause):
        utils.download(f"{server.url}/{fault}", tmp_path / "a", sha1_hash="0" * 40, retries=2)
    assert (tmp_path / "a").read_bytes() == b"old" and os.listdir(tmp_path) == ["a"]
    assert len(server.requests) == (1 if fault == "absent" else 2)


def archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz"])
def test_extract(tmp_path, name):
    out = tmp_path / "deep" / "out"
    utils.extract_archive(archive(tmp_path / name, {"d/x": b"1", "d/y": b"1"}), out)
    utils.extract_archive(archive(tmp_path / name, {"d/x": b"2"}), out, overwrite=False)
    assert (out / "d/x").read_bytes() == b"1"
    utils.extract_archive(str(tmp_path / name), str(out))
    assert [(out / "d" / n).read_bytes() for n in "xy"] == [b"2", b"1"] and os.listdir(out) == ["d"]


def test_extract_gz(tmp_path):
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(b"1,2"))
    utils.extract_archive(tmp_path / "x.csv.gz", tmp_path / "out")
    assert (tmp_path / "out/x.csv").read_bytes() == b"1,2"


@pytest.mark.parametrize(
    "name, files",
    [
        ("a.zip", {"../stray": b"1"}),
        ("a.tar", {"../stray": b"1"}),
        ("a.tar", {"link": "..", "link/stray": b"1"}),
    ],
)
def test_members_outside_the_folder_are_refused(tmp_path, name, files):
    with pytest.raises(DGLError, match="outside the destination"):
        utils.extract_archive(archive(tmp_path / name, {"fine": b"1"} | files), tmp_path / "out")
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.rar"])
def test_a_damaged_archive_leaves_no_folder(tmp_path, name):
    path = archive(tmp_path / name, {"a": b"1", "b": os.urandom(50_000)})
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(DGLError, match=f"Cannot extract .*{name}"):
        utils.extract_archive(path, tmp_path / "out")
    assert os.listdir(tmp_path) == [name]


def test_tensors_in_our_files_and_dgls(dgl, tmp_path):
    for tensors in {"a": torch.tensor([[1, 2]]), "b": torch.rand(3).double()}, {}:
        for writer in utils, dgl.data.utils:
            assert writer.save_tensors(str(tmp_path / "t"), tensors)
            torch.testing.assert_close(utils.load_tensors(tmp_path / "t"), tensors, rtol=0, atol=0)


@pytest.mark.parametrize("mirror", [None, "http://127.0.0.1/a", "http://127.0.0.1/a/"])
def test_dgls_addresses(dgl, monkeypatch, mirror):
    monkeypatch.setenv("DGL_REPO", mirror) if mirror else monkeypatch.delenv("DGL_REPO", False)
    assert utils._get_dgl_url("x.zip") == dgl.data.utils._get_dgl_url("x.zip")


@pytest.mark.parametrize(
    "text, rows",
    [
        ("\ufeff1, -2\r\n  \n", [[1, -2]]),
        ("1\n0.5\n", [[1.0], [0.5]]),
        ("5e-1\n", [[0.5]]),
        ("1,inf\n", [[1.0, float("inf")]]),
        (f"{2**62 + 1}\n", [[2**62 + 1]]),
        (f"{2**70}\n", [[2.0**70]]),
    ],
)
def test_loadtxt_changes_no_number(tmp_path, text, rows):
    (tmp_path / "x").write_text(text, "utf-8")
    assert repr(utils.loadtxt(tmp_path / "x", ",").tolist()) == repr(rows)


def test_add_nodepred_split_is_dgls(dgl):
    found = []
    for lib in minidgl, dgl:
        graphs = [lib.graph(([0], [n])) for n in (9, 22)]
        np.random.seed(1)
        lib.data.utils.add_nodepred_split(graphs, [0.5, 0.2, 0.3])
        found.append([dict(g.ndata) for g in graphs])
    torch.testing.assert_close(*found)
