import socket

import pytest
import requests

from minidgl import DGLError
from minidgl.data import planetoid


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


@pytest.mark.parametrize("checksums", [True, False])
def test_a_broken_connection_leaves_only_whole_files(toy, server, checksums):
    if not checksums:
        toy.forget_checksums()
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
        monkeypatch.setattr(planetoid, "URL", url)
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
