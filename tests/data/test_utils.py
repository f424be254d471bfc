import gzip
import hashlib
import io
import os
import tarfile
import zipfile

import pytest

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


@pytest.mark.parametrize("fault, cause", [("absent", "404"), ("cut", "broken"), ("sum", "SHA-1")])
def test_a_failed_download_leaves_the_old_file(server, tmp_path, fault, cause):
    server.files.update(cut=b"some bytes", sum=b"other bytes")
    server.cut.add("cut")
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(DGLError, match=cause):
        utils.download(f"{server.url}/{fault}", tmp_path / "a", sha1_hash="0" * 40, retries=2)
    assert (tmp_path / "a").read_bytes() == b"old" and os.listdir(tmp_path) == ["a"]
    assert len(server.requests) == 2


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
    utils.extract_archive(archive(tmp_path / name, {"d/x": b"2"}), out)
    assert (out / "d/x").read_bytes() == b"1"
    utils.extract_archive(str(tmp_path / name), str(out), overwrite=True)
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
