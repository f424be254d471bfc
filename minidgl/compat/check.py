"""Find the names of DGL's that a code base uses and minidgl lacks, without running it."""

import ast
import builtins
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from minidgl.base import DGLError
from minidgl.compat.advice import Absent, dgl_methods, no_method, no_name
from minidgl.compat.catalogue import LINKS, MODULES, added_to, dotted, find, our_module
from minidgl.compat.helpers import ignore, register
from minidgl.core.udf import EdgeBatch, NodeBatch
from minidgl.graph import Graph

# Source does not say which variable holds a graph, but its name usually does.
_GRAPH_NAME = re.compile(r"(\w*_|[bhs]|sub)?g\d*(_\w*)?|\w*(graph|block)\w*", re.IGNORECASE)
# The methods that take custom functions, and the attributes that only one kind of batch has.
_TAKES_FUNCTIONS = re.compile(
    r"(multi_)?update_all|(apply|filter|prop)_(nodes|edges)\w*|pull|push|send_and_recv"
)
_BATCH_WITH = {"src": EdgeBatch, "dst": EdgeBatch, "mailbox": NodeBatch}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def check(paths: Sequence[Path]) -> bool:
    """Print each missing name in these files and folders. True if all was read and none is."""
    files = [file for path in paths for file in _files(path)]
    missing, unread = set(), 0
    for file in files:
        try:
            findings = list(_in_file(file))
        except (OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
            unread += 1
            kind = "a notebook" if file.suffix.lower() == ".ipynb" else "Python 3 source"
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
        found += [Path(folder, n) for n in names if re.fullmatch(r"(?i)[^.].*\.(py|ipynb)", n)]
    if not found:
        raise DGLError(f"{path} holds no .py or .ipynb file.")
    return sorted(found)


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    # The names that matter are ASCII, so a comment in another encoding does no harm.
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    cells = dict(_cells(text)) if file.suffix.lower() == ".ipynb" else {"": text}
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
        self.passed = {  # the functions, or their names, that a graph is asked to call
            _last_name(part) or part
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and _TAKES_FUNCTIONS.fullmatch(_last_name(call.func))
            for argument in [*call.args, *call.keywords]
            for part in _outside_calls(argument)
        }

    def missing(self, node: ast.AST, scope: dict[str, str]) -> Iterator[tuple[int, str, str]]:
        """The line, name and advice for each missing name below `node`."""
        if isinstance(node, _Function):
            yield from _missing_from_batch(node, getattr(node, "name", node) in self.passed)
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


def _last_name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _outside_calls(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what it holds, but not what is inside a call or a lambda."""
    yield node
    if not isinstance(node, ast.Call | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _outside_calls(child)


def _missing_from_batch(function: _Function, passed: bool) -> Iterator[tuple[int, str, str]]:
    """What a custom function reads from its batch that DGL's batches have, and ours lack."""
    batch = next((a.arg for a in function.args.args if a.arg not in ("self", "cls")), None)
    nodes = list(ast.walk(function))
    reads = [
        n for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", 0) == batch
    ]
    indexed = [n.value for n in nodes if isinstance(n, ast.Subscript)]
    kinds = [_BATCH_WITH[n.attr] for n in reads if n.attr in _BATCH_WITH and n in indexed]
    for kind in kinds[:1] or ([EdgeBatch, NodeBatch] if passed else []):
        owner = kind.__name__
        ours = {*dir(kind), *vars(kind)["__init__"].__code__.co_names, *added_to(owner)}
        for read in reads:
            if read.attr in MODULES[owner].keys() - ours:
                yield read.lineno, f"{owner}.{read.attr}", no_method(read.attr, owner)


def _is_missing_method(node: ast.Attribute) -> bool:
    name = node.attr
    if name not in dgl_methods() or hasattr(Graph, name):
        return False
    distinct = name.count("_") > 1 and not name.startswith("_")
    return distinct or bool(_GRAPH_NAME.fullmatch(_last_name(node.value)))


def _missing_part(path: str) -> tuple[str, str] | None:
    """`path` as far as its first missing name, and the advice for that name."""
    top, *names = path.split(".")
    if top == "dgl" and names and find(dotted(*names[:-1]), names[-1]) is not None:
        return None  # such as a constant of a module that is otherwise absent
    if names[:1] == ["distributed"]:  # ours is not DistDGL
        return ("dgl.distributed", no_name("", "distributed")) if top == "dgl" else None
    at = ""  # the module reached so far
    for i, name in enumerate(names):
        below = LINKS.get((at, name), dotted(at, name))
        ours = our_module(at)
        found = find(at, name) if top == "dgl" else None
        if found is None:
            found = getattr(ours, name, None)
        rest = names[i + 1 :]
        whole = dotted(at, name, *rest[:1])  # `_ffi` holds nothing of ours but `base`
        is_module = any(map(our_module, (below, whole))) or (top == "dgl" and _has_anything(below))
        # A module and a function may share a name, as with `dgl.batch`: the module has more below.
        if is_module and (rest or name not in MODULES.get(at, ())):
            at = below
        elif found is None or isinstance(found, Absent):
            return dotted(top, *names[: i + 1]), no_name(at, name)
        elif found is Graph and rest and rest[0] in dgl_methods() and not hasattr(Graph, rest[0]):
            return dotted(top, *names[: i + 2]), no_method(rest[0])
        elif isinstance(found, ModuleType) and found.__name__.startswith("minidgl."):
            at = found.__name__.removeprefix("minidgl.")
        else:
            break
    return None


def _has_anything(path: str) -> bool:
    """Whether DGL's module `path` defines a class or function that does its job here."""
    return any(
        callable(found := find(path, name)) and found not in (ignore, register)
        for name, homes in MODULES.get(path, {}).items()
        if f"{homes[0]}.".startswith(f"{path}.")
    )
