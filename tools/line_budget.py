"""Fail if the package has more lines of code than its budget. Comments and docstrings are free."""

import ast
import io
import sys
import tokenize
from collections import Counter
from pathlib import Path

BUDGET = 25_500
PACKAGE = Path(__file__).parents[1] / "minidgl"


def code_lines(source: str) -> int:
    """The number of lines that hold more than blanks, comments and docstrings."""
    lines = set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string.strip() and token.type != tokenize.COMMENT:
            lines.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Expr(value=ast.Constant(value=str()), end_lineno=int(last)):
                lines.difference_update(range(node.lineno, last + 1))
    return len(lines)


def main(package: Path = PACKAGE, budget: int = BUDGET) -> int:
    """Print the count, and return the exit status."""
    parts = Counter[str]()
    for path in package.rglob("*.py"):
        parts[path.relative_to(package).parts[0]] += code_lines(path.read_text("utf-8"))
    print(f"{parts.total():,} lines of code, of a budget of {budget:,}")
    if parts.total() <= budget:
        return 0
    for part, count in parts.most_common():
        print(f"{count:>7,}  {part}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
