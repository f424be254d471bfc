import os
import socket

import pytest
import requests

import minidgl
from minidgl import DGLError
from minidgl.data import citation_graph, fetching, rdf, utils


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_downloads_once_with_a_progress_bar(toy, server, capsys):
    server.files = toy.files
    assert toy.load()[0].num_nodes() == 7
    assert "100%" in capsys.readouterr().err
    assert contents(toy.cache) == toy.files
    toy.load()
    toy.load(force_reload=True)
    assert sorted(server.requests) == sorted(toy.files)


def test_raw_dir_takes_the_downloads(toy, server, tmp_path):
    server.files = toy.files
    toy.load(raw_dir=str(tmp_path / "mine"))
    assert contents(tmp_path / "mine" / "planetoid") == toy.files
    assert not toy.cache.exists()


def test_minidgl_data_is_read_and_never_written(toy, server, tmp_path, monkeypatch):
    folder = toy.install(tmp_path / "data")
    monkeypatch.setenv("MINIDGL_DATA", str(tmp_path / "data"))
    toy.load()
    assert server.requests == [] and not toy.cache.exists()

    (folder / "ind.toy.tx").unlink()
    before = contents(folder)
    server.files = toy.files
    toy.load()
    assert contents(folder) == before
    assert list(contents(toy.cache)) == server.requests == ["ind.toy.tx"]


def test_a_broken_connection_is_noticed_without_a_checksum(server, tmp_path):
    server.files, server.cut = {"pairs.txt": b"0 1\n2 3\n"}, {"pairs.txt"}
    with pytest.raises(DGLError, match=r"Could not download pairs\.txt"):
        fetching.fetch(server.url, "toy", ["pairs.txt"], tmp_path)
    assert contents(tmp_path / "toy") == {}


def test_a_broken_connection_leaves_only_whole_files(toy, server):
    server.files, server.cut = toy.files, {"ind.toy.tx"}
    with pytest.raises(DGLError, match=r"Could not download ind\.toy\.tx"):
        toy.load()
    assert contents(toy.cache) == {n: toy.files[n] for n in ["ind.toy.allx", "ind.toy.ally"]}

    server.cut = set()
    toy.load()
    assert contents(toy.cache) == toy.files
    assert server.requests.count("ind.toy.allx") == 1


def test_ctrl_c_leaves_nothing(toy, server, monkeypatch):
    def interrupted(response, chunk_size):
        yield response.raw.read(10)
        raise KeyboardInterrupt

    server.files = toy.files
    monkeypatch.setattr(requests.Response, "iter_content", interrupted)
    with pytest.raises(KeyboardInterrupt):
        toy.load()
    assert contents(toy.cache) == {}


def test_a_download_with_the_wrong_checksum_is_not_kept(toy, server):
    server.files = toy.files | {"ind.toy.allx": b"<html>Please log in</html>"}
    with pytest.raises(DGLError, match="SHA256"):
        toy.load()
    assert contents(toy.cache) == {}


def test_offline_error_says_which_files_go_where(toy, monkeypatch):
    toy.install()
    missing = {"ind.toy.ty", "ind.toy.graph"}
    for name in missing:
        (toy.cache / name).unlink()
    with socket.socket() as unanswered:  # ours, and not listening
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        monkeypatch.setattr(citation_graph, "URL", url)
        with pytest.raises(DGLError) as error:
            toy.load()
    message = str(error.value)
    assert set(message.split()) & set(toy.files) == missing
    assert url in message and str(toy.cache) in message and "$MINIDGL_DATA/planetoid" in message

    for name in missing:
        (toy.cache / name).write_bytes(toy.files[name])
    assert toy.load()[0].num_nodes() == 7


def test_a_raw_dir_that_cannot_be_made_is_a_clear_error(toy, server, tmp_path):
    server.files = toy.files
    (tmp_path / "file").touch()
    with pytest.raises(DGLError, match="Could not download"):
        toy.load(raw_dir=tmp_path / "file")


def test_a_passing_failure_is_tried_again_after_longer_pauses(toy, server, monkeypatch):
    server.files, server.errors, pauses = toy.files, [503, 429, 500], []
    monkeypatch.setattr(fetching, "PAUSE", 1)
    monkeypatch.setattr(fetching.time, "sleep", pauses.append)
    toy.load()
    assert contents(toy.cache) == toy.files and pauses == [1, 2, 4]


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_others_may_read_downloads_if_the_umask_lets_them(toy, server, tmp_path, umask):
    server.files, before = toy.files, os.umask(umask)
    try:
        toy.load()
        utils.download(f"{server.url}/ind.toy.y", toy.cache / "more" / "y")
    finally:
        os.umask(before)
    for path in toy.cache.parent.rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o777 if path.is_dir() else 0o666) & ~umask


def test_the_published_files_have_checksums(toy, server):
    names = [f"ind.{n}.{p}" for n in ("cora", "citeseer", "pubmed") for p in citation_graph.PARTS]
    assert {*names, *rdf.COUNTS, "FB15k-237.tar.gz"} == set(fetching.checksums()) - set(toy.files)
    server.files = {"ind.pubmed.allx": toy.files["ind.toy.allx"]}
    with pytest.raises(DGLError, match="SHA256 is not 508e538e"):
        citation_graph.PubmedGraphDataset()


@pytest.mark.parametrize(
    ("dataset", "name"),
    [("AIFBFullDataset", "aifb_stripped.nt.gz"), ("FB15k237Dataset", "FB15k-237.tar.gz")],
)
def test_a_changed_knowledge_graph_is_not_kept(dataset, name, server, tmp_path, monkeypatch):
    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    server.files[name] = b"something else"
    with pytest.raises(DGLError, match="its SHA256 is not"):
        getattr(minidgl.data, dataset)(raw_dir=tmp_path)
    assert not list(tmp_path.rglob(name))
