"""Print the Python blocks of a Markdown page as one script, with each line at its own number."""

import sys
from pathlib import Path


def script(page: str) -> str:
    """`page` with every line outside its Python blocks left blank."""
    lines, inside = [], False
    for line in page.splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        inside = line == "```python" if fence else inside
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(script(Path(sys.argv[1]).read_text("utf-8")).encode())
