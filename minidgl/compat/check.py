"""Find the names of DGL's that a code base uses and minidgl lacks, without running it."""

import ast
import builtins
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from minidgl.base import DGLError
from minidgl.compat.advice import DGL_METHODS, no_method
from minidgl.compat.paths import no_name
from minidgl.graph import Graph

# Source does not say which variable holds a graph, but its name usually does.
_GRAPH_NAME = re.compile(r"(\w*_|[bhs]|sub)?g\d*(_\w*)?|\w*(graph|block)\w*", re.IGNORECASE)
_NETWORKX_TOO = {"add_edge", "has_node", "in_degree", "out_degree"}


def check(paths: Sequence[Path]) -> bool:
    """Print each missing name in these files and folders. True if all was read and none is."""
    files = [file for path in paths for file in _files(path)]
    missing, unread = set(), 0
    for file in files:
        try:
            findings = list(_in_file(file))
        except (OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
            unread += 1
            kind = "a notebook" if file.suffix == ".ipynb" else "Python 3 source"
            print(f"{file}: not checked, as it cannot be read as {kind} in UTF-8: {error}")
            continue
        for where, name, message in findings:
            missing.add(name)
            print(f"{file}:{where}: {name}: {message}")
    summary = f"Files checked: {len(files) - unread}. Names that minidgl lacks: {len(missing)}."
    print(summary + (f" Files not checked: {unread}." if unread else ""))
    return not missing and not unread


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise DGLError(f"{path} does not exist. Give a Python file, a notebook or a folder.")
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = [f for f in folders if not f.startswith(".") and f != "site-packages"]
        found += [Path(folder, n) for n in names if re.fullmatch(r"[^.].*\.(py|ipynb)", n)]
    if not found:
        raise DGLError(f"{path} holds no .py or .ipynb file.")
    return sorted(found)


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    # The names that matter are ASCII, so a comment in another encoding does no harm.
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    cells = dict(_cells(text)) if file.suffix == ".ipynb" else {"": text}
    with warnings.catch_warnings(action="ignore"):  # about the escapes in other people's strings
        trees = {at: ast.parse(code, at.rstrip(":") or file.name) for at, code in cells.items()}
    uses = _Uses(ast.Module([line for tree in trees.values() for line in tree.body], []))
    for at, tree in trees.items():
        for line, name, message in sorted(set(uses.missing(tree, uses.imported))):
            yield f"{at}{line}", name, message


def _cells(text: str) -> Iterator[tuple[str, str]]:
    """A notebook's Python, without IPython's own lines: `%magic`, `!shell` and `help?`."""
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        code = "".join(cell["source"]) if cell["cell_type"] == "code" else ""
        if not re.match(r"\s*%%(?!time|capture)", code):
            own = r"^([ \t]*)((\w+ *= *)?(%+[a-z]|!(?!=)|\?)(.*\\\n)*.*|[\w.]+\?+ *)$"
            code = re.sub(own, lambda m: f"{m[1]}pass" + "\n" * m[0].count("\n"), code, flags=re.M)
            yield f"cell {number}:", code


def _imports(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """For each import in this statement: the name it binds, to which path, and its whole path."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, alias.name
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            path = module if alias.name == "*" else f"{module}.{alias.name}"
            yield alias.asname or alias.name, path, path


def _is_dgl(path: str) -> bool:
    return path.partition(".")[0] in ("dgl", "minidgl")


def _assigned(tree: ast.AST) -> set[str]:
    """The names that get a value in `tree`, other than by import."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif not isinstance(node, ast.alias | ast.keyword):
            names.add(getattr(node, "arg", None) or getattr(node, "name", None) or "")
    return names


class _Uses:
    """What the names in one file stand for."""

    def __init__(self, tree: ast.AST) -> None:
        imports = [found for node in ast.walk(tree) for found in _imports(node)]
        self.imported = {  # what cannot be imported is reported once, at its import
            name: path for name, path, _ in imports if _is_dgl(path) and not _missing_part(path)
        }
        self.bound = {*_assigned(tree), *dir(builtins), *(name for name, _, _ in imports)}
        stars = [path for name, path, _ in imports if name == "*"]
        # A name from nowhere must come from a `*`. Whose is only sure if they are all DGL's.
        self.stars = stars if all(map(_is_dgl, stars)) else []

    def missing(self, node: ast.AST, scope: dict[str, str]) -> Iterator[tuple[int, str, str]]:
        """The line, name and advice for each missing name below `node`."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            scope = {name: scope[name] for name in scope.keys() - _assigned(node)}
        imports = zip(getattr(node, "names", []), _imports(node))
        paths = [(alias.lineno, whole) for alias, (_, _, whole) in imports if _is_dgl(whole)]
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            if path := self._path(node, scope):
                paths.append((node.lineno, path))
            elif isinstance(node, ast.Attribute) and _is_missing_method(node):
                yield node.lineno, f"DGLGraph.{node.attr}", no_method(node.attr)
        for line, path in paths:
            if found := _missing_part(path):
                yield line, *found
        for child in ast.iter_child_nodes(node):
            yield from self.missing(child, scope)

    def _path(self, node: ast.AST, scope: dict[str, str]) -> str | None:
        if isinstance(node, ast.Attribute):
            return (base := self._path(node.value, scope)) and f"{base}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        if self.stars and node.id not in self.bound and not node.id.startswith("_"):
            return min((f"{s}.{node.id}" for s in self.stars), key=lambda p: bool(_missing_part(p)))
        return scope.get(node.id)


def _is_missing_method(node: ast.Attribute) -> bool:
    if node.attr not in DGL_METHODS - _NETWORKX_TOO or hasattr(Graph, node.attr):
        return False
    owner = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
    return node.attr.count("_") > 1 or bool(_GRAPH_NAME.fullmatch(owner))


def _missing_part(path: str) -> tuple[str, str] | None:
    """`path` as far as its first missing name, and the advice for that name."""
    parts = path.split(".")
    at: object = sys.modules["minidgl"]
    for i, name in enumerate(parts[1:], 2):
        # A module and a function may share a name, as with `dgl.batch`: the module has more below.
        module = _module(".".join(["minidgl", *parts[1:i]]))
        if module or hasattr(at, name):
            at = module or getattr(at, name)
        elif isinstance(at, ModuleType) and at.__name__.startswith("minidgl"):
            return ".".join(parts[:i]), no_name(at.__name__, name)
        else:
            return (".".join(parts[:i]), no_method(name)) if at is Graph else None
    return None


@cache
def _module(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except ImportError:
        return None
