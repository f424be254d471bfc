"""The code in the README and the manual runs."""

import doctest
import importlib
import re
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

from tests.conftest import needed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "docs/course/index.md"]
OPTIONAL = {"torch_geometric": "to_pyg", "duckdb": "from_tables", "matplotlib": "draw"}
OPTIONAL["ase"] = "from ase"


def blocks(page, opening):
    return list(re.finditer(rf"^```{opening}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path))
    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    monkeypatch.setitem(sys.modules, "page", module := type(sys)("page"))
    for block in blocks(page, "python"):
        for library, name in OPTIONAL.items():
            if name in block[1]:
                needed(library)
        above = "\n" * block.string.count("\n", 0, block.start(1))  # so that line numbers are right
        exec(compile(above + block[1], page, "exec"), vars(module))


def test_quoted_source_is_current():
    quotes = [block for page in PAGES for block in blocks(page, r'py title="(minidgl/\S+)"')]
    assert quotes
    for quote in quotes:
        source = (ROOT / quote[1]).read_text("utf-8")
        assert any(textwrap.indent(quote[2], " " * n) in source for n in range(0, 20, 4)), quote[1]


@pytest.fixture(scope="module")
def reference():
    needed("sphinx")
    return "\n".join(runpy.run_path(str(ROOT / "docs/hooks/reference.py"))["pages"]().values())


ENTRY = r"^`+\{py:(?:class|function|data)\} ([\w.]+)"


def test_the_reference_gives_paths_that_import_and_no_internals(reference):
    paths = re.findall(ENTRY, reference, re.M)
    assert len(set(paths)) == len(paths) > 200
    for path in paths:
        module, _, name = path.rpartition(".")
        assert hasattr(importlib.import_module(module), name)
    assert {"minidgl.graph", "minidgl.Graph", "minidgl.nn.SGConv", "minidgl.batch"} <= {*paths}
    internal = r"minidgl\.(structure|kernels|lowering|passing|methods|runtime|engine|nn\.conv)\b"
    assert re.findall(internal, reference) == []
    assert not re.search(r"\{py:\w+\} (state|topology|_\w+)\b", reference)


@pytest.mark.slow
def test_the_references_examples_run_as_shown(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, entries = (
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS),
        re.split(r"^`+\{py:\w+\} ", reference, flags=re.M),
    )
    for entry in entries:  # each starts with no names at all
        text = "\n".join(re.findall(r"^```pycon\n(.*?)^```", entry, re.M | re.S))
        runner.run(doctest.DocTestParser().get_doctest(text, {}, entry.split("(")[0], None, None))
    assert runner.tries > 200 and runner.failures == 0
