"""Torch's private names are in one place, and losing one costs only speed."""

import re
import sys
from pathlib import Path

import pytest

import minidgl
from minidgl.runtime import private
from tests.runtime.test_processes import run

PACKAGE = Path(minidgl.__file__).parent
SOURCE = {path: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
NEEDED = sorted(
    {name for text in SOURCE.values() for name in re.findall(r'need\(\s*"\w+",\s*"(\S+)"', text)}
)
PROGRAM = """
import operator, warnings
import minidgl.function as fn
from minidgl.runtime import private

# Torch needs many of these itself, so the name is hidden from minidgl alone.
def without(path):
    return operator.attrgetter("gone" if path == NAME else path)

source = open(private.__file__, encoding="utf-8").read()
private.without = without
exec(source.replace("attrgetter(path)", "without(path)"), vars(private))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for message, reduce in [
        (fn.copy_u("h", "m"), fn.max("m", "o")),
        (lambda e: {"m": e.src["h"]}, lambda n: {"o": n.mailbox["m"].max(1)[0]}),
    ] * 2:
        g = minidgl.graph(([0, 1], [1, 1]))
        g.ndata["h"] = h = torch.tensor([1.0, 3.0], requires_grad=True)
        g.update_all(message, reduce)
        assert g.ndata["o"].tolist() == [0, 3]
        assert torch.autograd.grad(g.ndata["o"].sum(), h)[0].tolist() == [0, 1]
    check()
assert [NAME in str(warning.message) for warning in caught] == [True], caught
"""


def test_no_other_file_uses_a_private_name():
    private = r"torch\.(\w+\.)*_[a-zA-Z]|forward_ad\._|\._version\b|\._base\b|numba\.core"
    users = {path.name for path, text in SOURCE.items() if re.search(private, text)}
    assert {name for name in users if not name.startswith("private")} == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", NEEDED[::3])
def test_a_name_that_is_gone(tmp_path, name):
    run(tmp_path, f"NAME = {name!r}\n{PROGRAM}")


def test_a_scope_shown_to_autograd_is_neither_freed_early_nor_leaked():
    g = minidgl.graph(([0], [1]))
    with g.local_scope():
        shown = private.share_scope(g._scope)
        private.unshare_scope(shown)
        alone, kept = dict(shown), private._open_scopes()
        assert sys.getrefcount(kept) == sys.getrefcount(alone) + 1  # torch's own
    assert sys.getrefcount(kept) == sys.getrefcount(alone)
