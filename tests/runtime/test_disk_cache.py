import os

import pytest

from minidgl.runtime import disk_cache

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs owners and modes")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    before = os.umask(0)  # the most careless
    disk_cache.save("kernel", b"code")
    os.umask(before)
    assert disk_cache.load("kernel") == b"code"
    return tmp_path / "minidgl/kernel"


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
@pytest.mark.parametrize("part", [".", ".."])
def test_what_others_could_write_is_not_read(file, part, mode):
    (file if part == "." else file.parent).chmod(mode)
    assert disk_cache.load("kernel") is None


@pytest.mark.parametrize("part", [".", ".."])
def test_what_another_user_owns_is_not_read(file, part):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(file if part == "." else file.parent, 65534, -1)
    assert disk_cache.load("kernel") is None


def test_a_file_under_another_name_is_not_read(file):
    file.rename(file.with_name("other"))
    assert disk_cache.load("other") is None


def test_without_a_home_there_is_no_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for name in "HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR":
        monkeypatch.delenv(name, raising=False)
    disk_cache.save("kernel", b"code")
    assert disk_cache.load("kernel") is None and not list(tmp_path.iterdir())


def test_names_follow_the_sources(tmp_path):
    paths = [tmp_path / name for name in ("a.py", "b.py", "c.pyc")]
    for path in paths:
        path.write_text(path.name, "utf-8")
    a, b, compiled = ([path] for path in paths)
    names = {disk_cache.name_of(a, 1), disk_cache.name_of(a, 2), disk_cache.name_of(b, 1)}
    assert len(names - {None}) == 3
    for sources in [], a + compiled, [tmp_path / "archive.zip/a.py"]:
        assert disk_cache.name_of(sources, 1) is None
