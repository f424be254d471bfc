"""Each lesson runs, which asserts its claims; and its exercise can be failed and solved."""

import inspect
import runpy
from pathlib import Path

import pytest
import torch

from minidgl.teaching import citations, grade
from minidgl.teaching.course import planted_partition

ROOT = Path(__file__).parents[2]
LESSONS = sorted(ROOT.glob("course/0*.py"))
WITH_DATA = [path for path in LESSONS if "citations()" in path.read_text(encoding="utf-8")]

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
}


@pytest.fixture(scope="module")
def hook():
    return runpy.run_path(str(ROOT / "docs/hooks/course.py"))


@pytest.fixture
def no_cora(monkeypatch, tmp_path):
    monkeypatch.delenv("MINIDGL_DATA", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path)


def answer(source):
    """The one function or class that a solution defines."""
    names = {"__name__": "solution"}
    exec(source, names)
    (found,) = [x for x in names.values() if getattr(x, "__module__", None) == "solution"]
    return found


@pytest.mark.slow
@pytest.mark.usefixtures("no_cora")
@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_offline_and_marks_its_exercise(path, hook):
    out, names = hook["run"](path)
    page = "\n".join(out.blocks)
    assert out.files and "Not started" in out.blocks[-1] and "cannot be shown" not in page
    assert ("planted-partition graph stands in" in page) == (path in WITH_DATA)
    solution = (path.parent / "solutions" / path.name).read_text(encoding="utf-8")
    assert answer(solution).__name__ in names
    names["check"](answer(solution))
    with pytest.raises(AssertionError):
        names["check"](answer(solution.replace(*SLIPS[path.stem[:2]])))
    if path.stem == "03_gcn":
        swapped = solution.replace("own(h) + self.heard(", "heard(h) + self.own(")
        with pytest.raises(AssertionError, match="fails reference"):
            names["check"](answer(swapped))
    if path.stem == "08_engine":
        assert (
            len("".join(map(inspect.getsource, [names["rows"], names["update_all"]])).splitlines())
            <= 50
        )


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_DATA, ids=lambda path: path.stem)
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


@pytest.mark.slow
def test_a_lesson_becomes_a_page_and_a_notebook(hook):
    import nbformat

    source = LESSONS[0].read_text(encoding="utf-8")
    made = hook["lesson_files"](LESSONS[0], source)
    page, notebook = made["01_graphs.md"], nbformat.reads(made["01_graphs.ipynb"], 4)
    assert page.startswith("# 1. Graphs as arrays") and "<iframe" in page
    assert "Node 2 hears from [0, 1, 3]" in page and "img/01_graphs_1.png" in page
    assert made["img/01_graphs_1.png"].startswith(b"\x89PNG")
    nbformat.validate(notebook)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert len(code) == source.count("# %%\n") and all(cell in source for cell in code)
    assert hook["solutions_page"]().count("## Lesson") == len(LESSONS) == 9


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
