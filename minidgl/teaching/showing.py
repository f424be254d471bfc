"""`View`: a result that prints as text, and shows as a page in a notebook or a browser."""

import html
import json
import sys
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from minidgl.teaching.text import MAX_ROWS

_FIT = (  # makes the frame as tall as the page in it says it is
    "window.addEventListener('message', (e) => e.source === this.contentWindow && "
    "(this.style.height = Math.ceil(e.data) + 4 + 'px')); this.contentWindow.postMessage(0, '*')"
)


class View:
    """Python does the sums. The script in web/ only draws the data that it gets."""

    _title: ClassVar[str]
    _script: ClassVar[str]

    def _data(self) -> dict[str, Any]:
        raise NotImplementedError

    def html(self) -> str:
        """A page that needs no other file, and no network."""
        data = json.dumps(
            self._data() | {"rows": MAX_ROWS}, ensure_ascii=False, separators=(",", ":")
        )
        data = data.replace("<", "\\u003c")  # so that no name can close the script element
        page, style, shared, script = (
            files(__package__).joinpath("web", name).read_text(encoding="utf-8")
            for name in ("page.html", "page.css", "shared.js", self._script)
        )
        return page.format(title=self._title, style=style, data=data, script=shared + script)

    def save(self, path: str | PathLike[str]) -> None:
        """Write `html()` to `path`."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def show(self) -> None:
        """Display the page in a notebook, and print the text anywhere else."""
        display(self)

    def _repr_html_(self) -> str:
        return self._frame(f'srcdoc="{html.escape(self.html())}"')

    def _frame(self, source: str) -> str:
        # A frame keeps the page's script and styles apart from the notebook's.
        return (
            f'<iframe title="{self._title}" sandbox="allow-scripts" style="width: 100%; '
            f'height: 640px; box-sizing: border-box; border: 1px solid #8886; border-radius: 6px" '
            f'onload="{_FIT}" {source}></iframe>'
        )


def display(x: object) -> None:
    """Hand `x` to the notebook, if there is one, or else print it."""
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        ipython.display.display(x)
    else:
        print(x)
