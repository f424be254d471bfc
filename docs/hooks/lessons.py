"""Runs each lesson in course/, and makes its page and its notebook."""

import ast
import html
import io
import re
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import jupytext
import matplotlib.pyplot as plt
import nbformat

from minidgl.teaching.showing import View

COURSE = Path(__file__).parents[2] / "course"
LESSONS = sorted(COURSE.glob("[0-9]*.py"))
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# A figure's type and paper follow the page's theme. Its data keep their colours, and so their
# meaning. These two stand for the former, and are replaced in the SVG by variables.
INK, PAPER = "#010203", "#fffffe"
STYLE = dict.fromkeys(["text.color", "xtick.color", "ytick.color"], INK)
STYLE |= dict.fromkeys(["axes.labelcolor", "axes.edgecolor"], INK)
STYLE |= dict.fromkeys(["figure.facecolor", "axes.facecolor", "legend.facecolor"], PAPER)
THEMES = """<style>svg { --ink: #000; --paper: #fff; }
@media (prefers-color-scheme: dark) { svg { --ink: #e4e7ee; --paper: #131416; } }</style></svg>"""


def themed(figure):
    """`figure` as an SVG that is dark where the page is."""
    figure.savefig(svg := io.StringIO(), format="svg", dpi=200)
    text = svg.getvalue().replace(INK, "var(--ink)").replace(PAPER, "var(--paper)")
    return text.replace("</svg>", THEMES).encode("utf-8")


def raw(markup):
    return f"```{{raw}} html\n{markup}\n```"


class Output(io.TextIOBase):
    """What a lesson prints, draws and explains, as Markdown blocks and as files beside its page."""

    def __init__(self, stem):
        self.stem, self.text, self.blocks, self.files = stem, "", [], {}

    def write(self, text):
        self.text += text
        return len(text)

    def add(self, *blocks):
        if self.text:
            self.blocks.append(
                f"```{{code-block}} text\n:class: output\n\n{self.text.rstrip()}\n```"
            )
        self.text = ""
        self.blocks += blocks

    def file(self, suffix, content):
        name = f"shown/{self.stem}_{len(self.files) + 1}.{suffix}"
        self.files[name] = content
        return name

    def show_figures(self):
        tags = []
        for figure in map(plt.figure, plt.get_fignums()):
            titles = [figure.get_suptitle(), *(ax.get_title() for ax in figure.axes)]
            alt, (width, height) = "; ".join(filter(None, titles)), figure.get_size_inches() * 100
            tags.append(
                f'<img src="{self.file("svg", themed(figure))}" alt="{html.escape(alt)}" '
                f'width="{width:.0f}" style="aspect-ratio: {width / height:.3f}">'
            )
        self.add(raw(f'<div class="pictures">{"".join(tags)}</div>'))
        plt.close("all")

    def display(self, x):
        if isinstance(x, View):
            self.add(raw(x._frame(f'src="{self.file("html", x.html().encode("utf-8"))}"')))
        else:
            self.add(x._repr_markdown_())


def cells(path):
    return jupytext.reads(path.read_text(encoding="utf-8"), fmt="py:percent").cells


def run(path):
    """Run a lesson cell by cell. Return its `Output` and its variables."""
    source, out = path.read_text(encoding="utf-8"), Output(path.stem)
    names, start = {"__name__": "__main__"}, 0
    plt.switch_backend("agg")
    with (
        redirect_stdout(out),
        plt.rc_context(STYLE),
        mock.patch.object(plt, "show", out.show_figures),
        mock.patch("minidgl.teaching.showing.display", out.display),
    ):
        for cell in cells(path):
            if cell.cell_type == "markdown":
                out.add(cell.source)
                continue
            out.add(f"```python\n{cell.source}\n```")
            start = source.index(cell.source, start)  # so that line numbers are the file's own
            exec(compile("\n" * source.count("\n", 0, start) + cell.source, path, "exec"), names)
    out.add()
    return out, names


def solution(path):
    """A lesson's worked solution, as Markdown."""
    source = (COURSE / "solutions" / path.name).read_text(encoding="utf-8")
    module = ast.parse(source)
    code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
    return f"{ast.get_docstring(module)}\n\n```python\n{code}\n```"


def heading(path):
    """A lesson's number and title."""
    return cells(path)[0].source.split("\n", 1)[0].removeprefix("# ")


def notebook(path):
    """A notebook travels alone. So it carries its solution, and names the pages that it cites."""
    found = cells(path)
    for cell in found:
        if cell.cell_type == "markdown":
            cell.source = re.sub(
                r"\[([^]]+)\]\(\.\./(\S+\.md)\S*\)", r"\1 (`docs/\2` in the manual)", cell.source
            )
            if "## Exercise" in cell.source:
                cell.source += "\n\nOnce you have tried, open the [solution](#Worked-solution)."
    folded = f"<details><summary>Show it</summary>\n\n{solution(path)}\n\n</details>"
    found.append(nbformat.v4.new_markdown_cell(f"## Worked solution\n\n{folded}"))
    return nbformat.v4.new_notebook(cells=found, metadata={"kernelspec": KERNEL})


def lesson_files(path):
    """The page, and the files that it links to."""
    out, _ = run(path)
    title, rest = "\n\n".join(out.blocks).split("\n", 1)
    links = f'<p>Run it yourself: <a href="{path.stem}.ipynb" download>notebook</a> or '
    links += f'<a href="{path.name}" download>script</a>.</p>'
    end = f"Once you have tried, see the [solution](#solution-{path.stem[:2]})."
    return f"{title}\n\n{raw(links)}\n{rest}\n\n{end}\n", out.files | {
        f"{path.stem}.ipynb": nbformat.writes(notebook(path)).encode("utf-8"),
        path.name: path.read_bytes(),
    }


def write_course(app):
    pages, site = Path(app.srcdir, "course"), Path(app.outdir, "course")
    for stale in pages.glob("[0-9]*.md"):
        stale.unlink()
    (site / "shown").mkdir(parents=True, exist_ok=True)
    for path in LESSONS:
        page, files = lesson_files(path)
        (pages / f"{path.stem}.md").write_text(page, encoding="utf-8")
        for name, content in files.items():
            (site / name).write_bytes(content)
    parts = [f"(solution-{p.stem[:2]})=\n## {heading(p)}\n\n{solution(p)}" for p in LESSONS]
    (pages / "solutions.md").write_text(
        "\n\n".join(["# Worked solutions", *parts]), encoding="utf-8"
    )


def setup(app):
    app.connect("builder-inited", write_course)
