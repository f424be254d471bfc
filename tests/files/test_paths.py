import os
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import minidgl
from minidgl.data import utils
from minidgl.dataloading import open_features, propagate_to_file
from minidgl.files import paths

# The module alone, which spares the child importing torch.
WRITER = f"""
import runpy, sys, types
stub = types.SimpleNamespace(DGLError=None, AnyPath=None)
sys.modules.update(dict.fromkeys(["minidgl", "minidgl.base", "minidgl.typing"], stub))
paths = runpy.run_path({paths.__file__!r})
with paths["replacing"](paths["Path"](sys.argv[1])) as temporary:
    temporary.write_bytes(b"new")
    print(flush=True)
    input()
"""
G = minidgl.graph(([0], [1]))


@contextmanager
def writing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as child:
        assert child.stdout.readline()
        yield child


def unzip(path):
    with zipfile.ZipFile(path.parent.parent / "a.zip", "w") as archive:
        archive.writestr("x", "1")
    utils.extract_archive(archive.filename, path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: minidgl.save_graphs(path, G),
        lambda path: utils.save_tensors(path, {}),
        lambda path: utils.save_info(path, 1),
        lambda path: propagate_to_file(G, torch.ones(2, 1), path),
        unzip,
    ],
)
def test_any_writer_clears_up_after_a_killed_one(tmp_path, write):
    (folder := tmp_path / "saves").mkdir()
    (folder / "old").write_bytes(b"old")
    with writing(folder / "old") as child:
        child.kill()
    assert len(os.listdir(folder)) == 2 and (folder / "old").read_bytes() == b"old"
    write(folder / "other")
    assert sorted(os.listdir(folder)) == ["old", "other"]


def test_so_too_if_it_had_not_begun_to_write(tmp_path):
    with writing(tmp_path / "g") as child:
        child.kill()
    next(tmp_path.glob(".*/new")).unlink()
    utils.save_info(tmp_path / "g", 1)
    assert os.listdir(tmp_path) == ["g"]


def test_a_writer_at_work_is_left_alone_however_slow(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "PATIENCE", -1)
    with writing(tmp_path / "slow") as child, paths.replacing(tmp_path / "ours") as temporary:
        temporary.write_bytes(b"ours")
        utils.save_info(tmp_path / "quick", 1)
        child.communicate(b"\n")
    assert [(tmp_path / name).read_bytes() for name in ("slow", "ours")] == [b"new", b"ours"]


def test_another_machines_work_goes_only_when_it_is_old(tmp_path, monkeypatch):
    theirs, users = tmp_path / f"{paths.SCRATCH}other-1", tmp_path / ".writing-chapters"
    for folder in theirs, users:
        folder.mkdir()
        (folder / "new").touch()
    utils.save_info(tmp_path / "a", 1)
    assert theirs.exists()
    later = time.time() + 2 * paths.PATIENCE
    monkeypatch.setattr(time, "time", lambda: later)
    utils.save_info(tmp_path / "a", 1)
    assert sorted(os.listdir(tmp_path)) == [users.name, "a"]


def test_a_full_folder_is_not_listed_at_every_save(tmp_path, monkeypatch):
    listings, clock = [], iter(range(10**6))
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or ["x"] * 1000)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    for _ in range(100):
        utils.save_info(tmp_path / "a", 1)
    assert 2 <= len(listings) <= 3


@pytest.mark.parametrize("fails", [False, True])
def test_a_mapped_file_steps_aside_where_it_cannot_be_replaced(tmp_path, monkeypatch, fails):
    def as_on_windows(source, target, replace=os.replace):
        if os.path.exists(target) or fails:
            raise PermissionError("Access is denied")
        replace(source, target)

    np.save(path := tmp_path / "x.npy", np.float32([[3], [0]]))
    monkeypatch.setattr(paths, "WINDOWS", True)
    monkeypatch.setattr(os, "replace", as_on_windows)
    x = open_features(path)
    if fails:
        with pytest.raises(minidgl.DGLError, match="Access is denied"):
            propagate_to_file(G, x, path, k=1)
    else:
        propagate_to_file(G, x, path, k=1)
    assert np.load(path).tolist() == ([[3], [0]] if fails else [[0], [3]])
    assert x.tolist() == [[3], [0]]
