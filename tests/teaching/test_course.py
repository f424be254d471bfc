"""Each lesson runs, which asserts its claims; and its exercise can be failed and solved."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from minidgl.teaching import citations, grade
from minidgl.teaching.course import planted_partition
from tests.conftest import needed

ROOT = Path(__file__).parents[2]
LESSONS = sorted(ROOT.glob("course/[0-9]*.py"))
WITH_DATA = [path for path in LESSONS if "citations()" in path.read_text(encoding="utf-8")]
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)

# For each solution, a slip that its check must notice: (what is right, what is wrong).
SLIPS = {
    "01": (".max(dim=1).values", ".sum(dim=1)"),
    "02": ("g = g.add_self_loop()", "return g.nodes()"),
    "03": ('fn.mean("m"', 'fn.sum("m"'),
    "04": ("alpha * x", "alpha * h"),
    "05": (") / 2", ")"),
    "06": (" / self.key.out_features**0.5", ""),
    "07": ("g.in_degrees()", "g.out_degrees()"),
    "08": ("update_all(dst, src", "update_all(src, dst"),
    "09": ("g.in_degrees(block.dstdata[NID])", "block.in_degrees()"),
    "10": ('functions, "sum"', 'functions, "mean"'),
}


@pytest.fixture(scope="module")
def hook():
    needed("jupytext")
    return runpy.run_path(str(ROOT / "docs/hooks/lessons.py"))


@pytest.fixture
def no_cora(monkeypatch, tmp_path):
    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path)


# What goes before a lesson in a process of its own: a cache without Cora.
OFFLINE = "import platformdirs; platformdirs.user_cache_dir = lambda *a, **k: 'no such folder'"


def environment(**settings):
    found = os.environ | {"PYTHONPATH": str(ROOT), "MINIDGL_DATA": "", "OMP_NUM_THREADS": "1"}
    return {name: value for name, value in (found | settings).items() if value is not None}


@pytest.mark.slow
@each_lesson
def test_a_script_runs_offline_into_a_windows_pipe_and_draws_legibly(path, tmp_path):
    code = f"{OFFLINE}; import runpy, sys, tests.teaching.figures as f; f.watch(); "
    code += "runpy.run_path(sys.argv[1])"
    env = environment(PYTHONIOENCODING="cp1252", MPLBACKEND="agg")
    done = subprocess.run(
        [sys.executable, "-c", code, path], env=env, cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode("cp1252")
    text = done.stdout.decode("cp1252")
    assert "Not started" in text.splitlines()[-1] and "cannot be shown" not in text
    assert "[a legible figure]" in text
    assert ("planted-partition graph stands in" in text) == (path in WITH_DATA)


@pytest.mark.slow
@each_lesson
def test_a_notebook_runs_in_jupyter_and_its_own_solution_passes(path, hook, tmp_path):
    nbclient, nbformat = needed("nbclient"), needed("nbformat")
    notebook = hook["notebook"](path)
    solution = re.search(r"```python\n(.*)```", notebook.cells[-1].source, re.S)[1]
    marking = next(cell.source for cell in notebook.cells if "def check(" in cell.source)
    attempts = [solution, solution.replace(*SLIPS[path.stem[:2]])]
    if path.stem == "03_gcn":
        attempts.append(solution.replace("own(h) + self.heard(", "heard(h) + self.own("))
    cell, end = nbformat.v4.new_code_cell, len(notebook.cells) + 1
    notebook.cells = [cell(OFFLINE), *notebook.cells, *(cell(f"{x}\n{marking}") for x in attempts)]
    client = nbclient.NotebookClient(notebook, timeout=600, startup_timeout=300)
    client.execute(env=environment(MPLBACKEND=None, IPYTHONDIR=str(tmp_path)), cwd=str(tmp_path))

    outputs = [out for cell in notebook.cells[:end] for out in cell.get("outputs", [])]
    kinds = [kind for out in outputs for kind in out.get("data", {})]
    source = path.read_text(encoding="utf-8")
    assert kinds.count("image/png") >= source.count("plt.show()") > 0
    assert kinds.count("text/html") == source.count(".show()") - source.count("plt.show()")
    assert kinds.count("text/markdown") == source.count("show_source(")
    assert [out.text for out in outputs if out.get("name") == "stderr"] == []
    right, *wrong = ("".join(out.text for out in cell.outputs) for cell in notebook.cells[end:])
    assert right.endswith("Correct!\n") and all("Not yet" in text for text in wrong)


@each_lesson
def test_a_notebook_holds_the_lesson_and_links_only_within_itself(path, hook):
    notebook, source = hook["notebook"](path), path.read_text(encoding="utf-8")
    needed("nbformat").validate(notebook)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert len(code) == source.count("# %%\n") and all(cell in source for cell in code)
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    assert re.findall(r"\]\((.*?)\)", prose) == ["#Worked-solution"]
    assert "\n## Worked solution\n" in text


def test_lesson_8_keeps_its_word():
    source = (ROOT / "course/08_engine.py").read_text(encoding="utf-8")
    assert re.search(r"def rows\(.*?\n# %%", source, re.S)[0].count("\n") < 50
    files = re.findall(r"`([\w/]+(?:\.py|/))`", source.replace("`minidgl/", "`"))
    assert len(files) > 8 and all((ROOT / "minidgl" / name).exists() for name in files)


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_DATA[:2], ids=lambda path: path.stem)
def test_on_cora_a_lesson_comes_near_the_published_figures(path, hook):
    if citations()[1] != "Cora":
        pytest.skip("needs Cora's files under MINIDGL_DATA")
    _, names = hook["run"](path)
    assert names["name"] == "Cora"
    if path.stem == "04_smoothing":
        assert all(abs(names["ours"][key] - x) < 2.5 for key, x in names["published"].items())
    if path.stem == "05_sgc":
        assert abs(names["runs"].mean() - 81.0) < 0.5
        assert [round(float(x), 1) for x in names["largest"]] == [2.0, 1.5]


@pytest.mark.usefixtures("no_cora")
def test_the_stand_in_is_seeded_and_says_so(capsys):
    state = torch.get_rng_state()
    g, name = citations()
    assert name == "planted partition" and "stands in" in capsys.readouterr().out
    assert torch.equal(torch.get_rng_state(), state)
    again = planted_partition()
    assert torch.equal(g.ndata["feat"], again.ndata["feat"])
    torch.testing.assert_close(g.edges(), again.edges())
    src, dst = (g.ndata["label"][ids] for ids in g.edges())
    assert 0.75 < (src == dst).float().mean() < 0.85


def test_grade(capsys):
    def check(answer):
        if answer() != 1:
            raise AssertionError("Try 1.")

    def unwritten():
        raise NotImplementedError

    for attempt in unwritten, lambda: 2, lambda: 1:
        grade(attempt, check)
    started, wrong, right = capsys.readouterr().out.splitlines()
    assert started.startswith("Not started") and wrong.endswith("Try 1.") and right == "Correct!"
    with pytest.raises(ZeroDivisionError):
        grade(lambda: 1 / 0, check)
