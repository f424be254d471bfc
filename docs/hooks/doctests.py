"""A griffe extension that fences the examples in docstrings, or Markdown reads `>>>` as quotes."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            fenced = re.sub(
                r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.M
            )
            obj.docstring.value = fenced
