"""Write minidgl/compat/dgl_{names,constants}.txt from the source of DGL's releases.

python tests/compat/list_names.py FOLDER...    # the `dgl` folders of 1.1.3, 2.1.0 and 2.3.0

Nothing of DGL's is imported. Where releases differ on a constant, the first one's value counts.
"""

import ast
import sys
from collections import defaultdict
from functools import cache
from importlib.util import resolve_name
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import torch

HEADER = """\
# Where DGL 1.1.3 to 2.3 have each name, as `modules: names`. The first module defines them. The
# top of the package is `.`, and `a=b` gives module b the name a. From tests/compat/list_names.py.
"""
CONSTANTS_HEADER = """\
# The variables of DGL's modules, as `module.name: value`. The value is `?` if it needs DGL's code.
# From tests/compat/list_names.py.
"""
OURS = {"HAS_PYLIBCUGRAPHOPS": False}  # it says whether an import worked
CLASSES = {"heterograph": ["DGLGraph"], "udf": ["EdgeBatch", "NodeBatch"]}

# What DGL defines by running code.
PAIRS = [(a, b) for a, b in product("uve", repeat=2) if a != b]
BINARY = [f"{a}_{op}_{b}" for a, b in PAIRS for op in ("add", "sub", "mul", "div", "dot")]
SENT = ["copy_u", "copy_e", *(f"u_{op}_e" for op in ("add", "sub", "mul", "div"))]
REDUCERS = ["sum", "max", "min", "mean"]
MADE = {
    "dgl.function.message": BINARY,
    "dgl.function.reducer": REDUCERS,
    "dgl.mpops.edgewise": [name for name in BINARY if name[0] + name[-1] == "uv"],
    "dgl._ffi.function": ["convert_to_dgl_func"],
    "dgl.ops.sddmm": BINARY,
    "dgl.ops.spmm": [f"{sent}_{reducer}" for sent in SENT for reducer in REDUCERS],
    "dgl.backend": "bfloat16 float16 float32 float64 uint8 int8 int16 int32 int64 bool".split(),  # noqa: SIM905
}
COPIED = {"dgl.backend": "dgl.backend.backend"} | {
    f"dgl.{path}": f"dgl.{path}.pytorch"
    for path in ("nn", "optim", "distributed.nn", "distributed.optim")
}


def statements(body):
    """The statements that run on import, those inside `if` and `try` among them."""
    for node in body:
        yield node
        if isinstance(node, ast.If | ast.Try) and "__main__" not in ast.unparse(node)[:30]:
            yield from statements(node.body + node.orelse)


def places(root):
    """Each `(module, name, origin)`. The origin is the module that defines the object."""
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in root.rglob("*.py")
    }
    bound, exported = {}, {}

    @cache
    def tree(module):
        return ast.parse(files[module].read_text("utf-8"))

    def star(module):
        found = names(module)
        return {n: found[n] for n in found if n in exported.get(module, [n]) and n[0] != "_"}

    def names(module):
        if module in bound or module not in files:
            return bound.get(module, {})
        found = bound[module] = {name: (module, name) for name in MADE.get(module, [])}
        package = module if files[module].stem == "__init__" else module.rpartition(".")[0]
        for node in statements(tree(module).body):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                found[node.name] = module, node.name
            elif isinstance(node, ast.Assign):
                for name in (t.id for t in node.targets if isinstance(t, ast.Name)):
                    if name == "__all__" and isinstance(node.value, ast.List):
                        exported[module] = ast.literal_eval(node.value) + MADE.get(module, [])
                    elif name[0] != "_":
                        found[name] = module, name
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    if alias.name == "*":
                        found |= star(source)
                    elif origin := names(source).get(alias.name):
                        found[alias.asname or alias.name] = origin
                    elif (path := f"{source}.{alias.name}") in files:
                        found[alias.asname or alias.name] = path, None
        if module in COPIED:
            found |= star(COPIED[module])
        return found

    for module in sorted(files):
        yield module, "", None
        for name, (origin, first_name) in names(module).items():
            if first_name is None and origin != f"{module}.{name}":
                yield module, f"{name}={origin.removeprefix('dgl.')}", None
            elif first_name and not name.startswith("__"):
                yield module, name, origin
    for module, classes in CLASSES.items():
        for node in tree(f"dgl.{module}").body:
            if isinstance(node, ast.ClassDef) and node.name in classes:
                for member in ast.walk(node):
                    if member in node.body and isinstance(member, ast.FunctionDef):
                        yield node.name, member.name, node.name
                    elif isinstance(member, ast.Attribute) and isinstance(member.ctx, ast.Store):
                        yield node.name, member.attr, node.name
    for file in files.values():  # methods that other modules add to the class
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.Assign) and ast.unparse(node).startswith("DGLGraph."):
                yield "DGLGraph", node.targets[0].attr, "DGLGraph"


def constants(root):
    """Each `("module.name", source of its value)`, but for other names of functions and classes."""
    dtypes = SimpleNamespace(**{name: getattr(torch, name) for name in MADE["dgl.backend"]})
    for file in sorted(root.rglob("*.py")):
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        known = {"__builtins__": {}, "slice": slice, "F": dtypes, "torch": dtypes}
        known |= {"NID": "_ID", "EID": "_ID", "NTYPE": "_TYPE", "ETYPE": "_TYPE"}
        seen = set()  # the first assignment counts: later ones are in an `if` or `except`
        for node in statements(ast.parse(file.read_text("utf-8")).body):
            for target in node.targets if isinstance(node, ast.Assign) else ():
                name = getattr(target, "id", "_")
                if name[0] == "_" or name in seen:
                    continue
                seen.add(name)
                try:
                    known[name] = value = eval(ast.unparse(node.value), known)
                except Exception:
                    is_alias = isinstance(node.value, ast.Name)  # as in QM9 = QM9Dataset
                    if (name.isupper() or isinstance(node.value, ast.Dict)) and not is_alias:
                        yield f"{module}.{name}", "?"
                else:
                    unset = value is None or callable(value)  # DGL would fill it in later
                    yield f"{module}.{name}", "?" if unset else repr(OURS.get(name, value))


def main(roots):
    values = dict(found for root in reversed(roots) for found in constants(Path(root)))
    text = CONSTANTS_HEADER + "".join(f"{at}: {values[at]}\n" for at in sorted(values))
    (Path(__file__).parents[2] / "minidgl/compat/dgl_constants.txt").write_text(text, "utf-8")

    modules, groups = defaultdict(set), defaultdict(set)
    for root in roots:
        for module, name, origin in places(Path(root)):
            if not name.startswith("__"):
                modules[name, origin].add(module.removeprefix("dgl").removeprefix(".") or ".")
    empty = modules.pop(("", None)).difference(*modules.values())
    for (name, origin), where in modules.items():
        groups[" ".join(sorted(where, key=lambda at: (f"dgl.{at}" != origin, at)))].add(name)
    lines = [f"{where}: {' '.join(sorted(names))}\n" for where, names in sorted(groups.items())]
    text = HEADER + "".join(lines) + " ".join(sorted(empty)) + ":\n"
    (Path(__file__).parents[2] / "minidgl/compat/dgl_names.txt").write_text(text, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
