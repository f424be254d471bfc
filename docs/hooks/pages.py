"""What lets the manual's pages stay plain Markdown: the menu, formulas, and quoted source."""

import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

MANUAL = """graphs message-passing custom-functions layers layer-library sparse relations data
files molecules scaling distributed torch gpu serving porting""".split()  # noqa: SIM905
TEACHING = ["teachers", "teaching"]
INSIDE = ["performance", "architecture"]


def menu(app):
    """Any page that is not listed above follows the manual's."""
    found = {path.stem for path in Path(app.srcdir).glob("*.md")} - {"index", *TEACHING}
    lessons = sorted(f"course/{p.stem}" for p in Path(app.srcdir).glob("course/[0-9]*.md"))
    sections = {
        "Course": ["About the course <course/index>", *lessons, "course/solutions", *TEACHING],
        "Using it": [*filter(found.__contains__, MANUAL), *sorted(found - {*MANUAL, *INSIDE})],
        "Inside": INSIDE,
        "Reference": app.reference_pages,
    }
    return "".join(
        "\n```{toctree}\n:hidden:\n:caption: " + "\n".join([title, "", *pages, "```\n"])
        for title, pages in sections.items()
    )


def on_read(app, name, source):
    source[0] = re.sub(
        r'^```py title="(.*)"$', r"```{code-block} python\n:caption: \1\n", source[0], flags=re.M
    )
    # The reference's entries are Python objects, which Sphinx finds by their name alone.
    source[0] = re.sub(r"\]\((?:\.\./)?api/\w+\.md(#minidgl\.)", r"](\1", source[0])
    if name == "index":
        source[0] += menu(app)


def typeset(writer, node):
    """Browsers set MathML themselves, so a formula needs no script, font file or network."""
    if isinstance(node, nodes.math):
        writer.body.append(convert(node.astext()))
    else:
        writer.body.append(f'<div class="formula">{convert(node.astext(), display="block")}</div>')
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", on_read)
    app.connect("env-get-outdated", lambda *_: ["index"])  # its menu follows the other files
    app.add_html_math_renderer("mathml", (typeset, None), (typeset, None))
