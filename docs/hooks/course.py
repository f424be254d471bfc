"""A mkdocs hook that runs each lesson in course/, and makes its page and its notebook."""

import ast
import io
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

import jupytext
import matplotlib.pyplot as plt
import nbformat
from mkdocs.structure.files import File

from minidgl.teaching import Explanation

COURSE = Path(__file__).parents[2] / "course"
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


class Output(io.TextIOBase):
    """What a lesson prints, draws and explains, as Markdown blocks and picture files."""

    def __init__(self, stem):
        self.stem, self.text, self.blocks, self.files = stem, "", [], {}

    def write(self, text):
        self.text += text
        return len(text)

    def add(self, *blocks):
        if self.text:
            self.blocks.append(f'```text title="Output"\n{self.text.rstrip()}\n```')
        self.text = ""
        self.blocks += blocks

    def show_figures(self):
        for figure in map(plt.figure, plt.get_fignums()):
            name, png = f"img/{self.stem}_{len(self.files) + 1}.png", io.BytesIO()
            figure.savefig(png, dpi=160)
            self.files[name] = png.getvalue()
            alt = "; ".join(filter(None, (ax.get_title() for ax in figure.axes))) or "A chart"
            self.add(f'![{alt}]({name}){{ width="{figure.get_figwidth() * 88:.0f}" }}')
        plt.close("all")


def notebook(source):
    result = jupytext.reads(source, fmt="py:percent")
    result.metadata = {"kernelspec": KERNEL}
    return result


def run(path):
    """Run a lesson cell by cell. Return its `Output` and its variables."""
    source, out = path.read_text(encoding="utf-8"), Output(path.stem)
    names, start = {"__name__": "__main__"}, 0
    plt.switch_backend("agg")
    with (
        redirect_stdout(out),
        mock.patch.object(plt, "show", out.show_figures),
        mock.patch.object(Explanation, "show", lambda e: out.add(f"<div>{e._repr_html_()}</div>")),
    ):
        for cell in notebook(source).cells:
            if cell.cell_type == "markdown":
                out.add(cell.source)
                continue
            out.add(f"```python\n{cell.source}\n```")
            start = source.index(cell.source, start)  # so that line numbers are the file's own
            exec(compile("\n" * source.count("\n", 0, start) + cell.source, path, "exec"), names)
    out.add()
    return out, names


@cache  # by the text, so that `mkdocs serve` runs a lesson again only when it changes
def lesson_files(path, source):
    out, _ = run(path)
    title, rest = "\n\n".join(out.blocks).split("\n", 1)
    links = f"Run it yourself: [notebook]({path.stem}.ipynb){{ download }} or "
    links += f"[script]({path.name}){{ download }}."
    end = f"When you have tried it, see the [worked solution](solutions.md#lesson-{path.stem[1]})."
    return out.files | {
        f"{path.stem}.md": f"{title}\n\n{links}\n{rest}\n\n{end}\n",
        f"{path.stem}.ipynb": nbformat.writes(notebook(source)),
        path.name: source,
    }


def solutions_page():
    blocks = ["# Worked solutions"]
    for path in sorted(COURSE.glob("solutions/0*.py")):
        source = path.read_text(encoding="utf-8")
        module = ast.parse(source)
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
        blocks += [
            f"## Lesson {path.stem[1]}",
            ast.get_docstring(module),
            f"```python\n{code}\n```",
        ]
    return "\n\n".join(blocks)


def on_files(files, config):
    made = {"solutions.md": solutions_page()}
    for path in sorted(COURSE.glob("0*.py")):
        made |= lesson_files(path, path.read_text(encoding="utf-8"))
    for name, content in made.items():
        files.append(File.generated(config, f"course/{name}", content=content))
    return files
