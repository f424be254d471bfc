"""The code in the README and the manual runs."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

from tests.conftest import needed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = {"torch_geometric": "to_pyg", "duckdb": "from_tables", "matplotlib": "draw"}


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
