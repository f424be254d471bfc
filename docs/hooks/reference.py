"""Writes the reference, in docs/api/, from the public modules' `__all__` and docstrings."""

import dataclasses
import doctest
import inspect
import re
import symtable
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

from sphinx.pycode import ModuleAnalyzer

# For each page, its title and its modules, under `minidgl`.
PAGES = {
    "graph": ("Graph", ["udf"]),
    "functions": ("Top-level functions", [""]),
    "ops": ("Messages and operators", ["function", "ops", "record", "config"]),
    "nn": ("Layers", ["nn", "nn.functional", "nn.utils", "utils", "init"]),
    "sparse": ("Sparse matrices", ["sparse"]),
    "transforms": ("Transforms", ["transforms", "geometry"]),
    "data": ("Data sets", ["data", "data.utils"]),
    "sampling": (
        "Sampling and loaders",
        ["sampling", "dataloading", "dataloading.negative_sampler"],
    ),
    "distributed": ("Split graphs", ["distributed"]),
    "serving": ("Serving", ["serving"]),
    "teaching": ("Teaching", ["teaching"]),
}
# Where a module has no `__all__` and is mostly the engine's own, these are its public names.
ONLY = {
    "minidgl.udf": ["EdgeBatch", "NodeBatch"],
    "minidgl.record": ["last", "calls", "Call", "Stop"],
    "minidgl.config": ["backend", "lowering", "using"],
}
# These have more than their `__all__`: all that they import, and these constants and lazy names.
EXPORTS_MORE = {
    "minidgl": ["ALL", "EID", "ETYPE", "NID", "NTYPE", "alias_as_dgl", "check_layer", "explain"],
    "minidgl.sampling": [],
}
INTERNAL = {
    "typed_pairs",
    "state",
    "topology",
    "on_edges",
    "extra_repr",
    "check",
    "Message",
    "Reduce",
    "has",
    "why_not",
    "two_sided",
    "upstream",
}


def ours(x):
    return str(getattr(x, "__module__", "")).startswith("minidgl")


def is_named(x):
    return inspect.isroutine(x) or inspect.isclass(x)


def public(path):
    """A module's public names, and what they name."""
    module = import_module(path)
    names = ONLY.get(path) or getattr(module, "__all__", None)
    if names is None or path in EXPORTS_MORE:
        # A package is a list of exports, but a file's imports are not its own.
        package = hasattr(module, "__path__")
        found = {name: x for name, x in vars(module).items() if is_named(x) and ours(x)}
        names = [name for name, x in found.items() if package or x.__module__ == path]
        names += EXPORTS_MORE.get(path, [])
    found = {name: getattr(module, name) for name in names if name[0] != "_"}
    return {
        name: x for name, x in found.items() if name not in INTERNAL and not inspect.ismodule(x)
    }


@cache
def entries():
    """For each object: its page, the object, and its import paths, the best first."""
    found = {}
    for page, (_, modules) in PAGES.items():
        for path in (f"minidgl.{name}".strip(".") for name in modules):
            for name, x in public(path).items():
                key = id(x) if is_named(x) else name
                found.setdefault(key, (x, {}))[1][f"{path}.{name}"] = page

    def rank(x, path):
        module, _, name = path.rpartition(".")
        home = f"{getattr(x, '__module__', '')}.".startswith(f"{module}.")
        # Functions are best known at the top level, as in DGL; classes, in their package.
        top = module == "minidgl"
        return name != getattr(x, "__name__", name), top == inspect.isclass(x), not home, len(path)

    result = []
    for x, pages in found.values():
        paths = sorted(pages, key=lambda path: rank(x, path))
        inner = [page for page in pages.values() if page in ("transforms", "sampling", "teaching")]
        page = pages[paths[0]] if pages[paths[0]] != "functions" or not inner else inner[0]
        is_graph = inspect.isclass(x) and x.__name__ in ("Graph", "DGLError")
        result.append(("graph" if is_graph else page, x, paths))
    return result


class _Shown(str):
    __repr__ = str.__str__


def signature(x, method=False):
    """The parameters and their defaults. Annotations would name internal types."""
    try:
        parameters = [*inspect.signature(x).parameters.values()][method:]
    except ValueError:  # an exception, say
        return ""
    plain = []
    for p in parameters:
        if p.default is p.empty:
            pass
        elif is_named(p.default):
            p = p.replace(default=_Shown(p.default.__name__))
        elif "<" in repr(p.default):
            p = p.replace(default=_Shown("..."))
        plain += [p.replace(annotation=p.empty)] * (p.name[0] != "_")
    return " ".join(str(inspect.Signature(plain)).split())


def imports(example, module):
    """The lines that give `example` the names that it takes from its module as a doctest."""
    source = "".join(part.source for part in doctest.DocTestParser().get_examples(example))
    top = symtable.symtable(source, "example", "exec")
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    used, tables = set(), [top]
    for table in tables:
        used |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        tables += table.get_children()
    lines = []
    for name in sorted(used & vars(module).keys() - bound):
        x = vars(module)[name]
        known = [p for _, y, paths in entries() if y is x for p in paths if p.endswith(f".{name}")]
        if inspect.ismodule(x):
            lines.append(f"import {x.__name__}" + f" as {name}" * (name != x.__name__))
        else:
            home = module.__name__ if ours(x) or not is_named(x) else x.__module__
            lines.append(f"from {known[0].rpartition('.')[0] if known else home} import {name}")
    return "".join(f">>> {line}\n" for line in sorted(lines, key=lambda line: line[0] == "f"))


def markdown(doc, module):
    """A docstring, with its examples fenced and complete, and its arguments as a list."""
    doc, parts = inspect.cleandoc(doc or ""), []
    needed = imports(doc, sys.modules[module]) if ">>>" in doc else ""
    for part in doc.split("\n\n"):
        text, prompt, example = part.partition(">>> ")
        if text.startswith("Args:\n"):
            text = re.sub(r"^    (\S+):", r"- `\1`:", text.removeprefix("Args:\n"), flags=re.M)
        parts.append(text)
        if prompt:
            parts.append(f"```pycon\n{needed}{prompt}{example}\n```")
            needed = ""
    return "\n\n".join(filter(None, parts))


def attribute_docs(module, owner=""):
    """The strings that stand under assignments."""
    found = ModuleAnalyzer.for_module(module).find_attr_docs()
    return {name: "\n".join(doc) for (scope, name), doc in found.items() if scope == owner}


def directive(kind, head, body, fence="````"):
    return f"{fence}{{py:{kind}}} {head}\n\n{body.strip()}\n{fence}"


def members(cls):
    found = {}
    for base in filter(ours, reversed(cls.__mro__)):
        if "<locals>" not in base.__qualname__:
            for name, doc in attribute_docs(base.__module__, base.__qualname__).items():
                found[name] = directive("attribute", name, markdown(doc, base.__module__))
        for name, x in vars(base).items():
            x = x.__func__ if isinstance(x, classmethod) else x
            if isinstance(x, property) and x.__doc__:
                found[name] = directive("property", name, markdown(x.__doc__, base.__module__))
            elif inspect.isfunction(x) and x.__doc__:
                head = name + signature(x, method=True)
                found[name] = directive("method", head, markdown(x.__doc__, x.__module__))
    return [found[name] for name in sorted(found) if name[0] != "_" and name not in INTERNAL]


def entry(x, paths):
    module, _, name = paths[0].rpartition(".")
    also = f"Also `{'`, `'.join(paths[1:])}`." if paths[1:] else ""
    if not is_named(x):
        doc = attribute_docs(module).get(name) or attribute_docs("minidgl.base").get(name)
        return directive("data", paths[0], f"{markdown(doc, module) or f'`{x!r}`'}\n\n{also}")
    body = [
        markdown(inspect.getdoc(x) if ours(x) else f"`{x.__module__}.{x.__name__}`.", x.__module__),
        also,
    ]
    if not inspect.isclass(x):
        return directive("function", paths[0] + signature(x), "\n\n".join(body))
    if ours(x.__init__) and not dataclasses.is_dataclass(x):
        body.insert(1, markdown(x.__init__.__doc__, x.__init__.__module__))
    # The classes that a call returns are not made by hand.
    made = issubclass(x, tuple) or module in ("minidgl.record", "minidgl.teaching", "minidgl.udf")
    head = paths[0] + ("" if made else signature(x))
    return directive("class", head, "\n\n".join(filter(None, body + members(x))), "`````")


def aliases(x, paths):
    """A short entry for each other name of `x`, so that the search finds it."""
    others = {path.rpartition(".")[2]: path for path in reversed(paths)}
    kind = "class" if inspect.isclass(x) else "function"
    text = f"Another name for {{py:obj}}`{paths[0]}`."
    return [directive(kind, path, text) for path in others.values() if path != paths[0]]


def pages():
    """Each page's Markdown, by its name."""
    found = {}
    for page, (title, _) in PAGES.items():
        sections = {}
        for _, x, paths in sorted(
            (e for e in entries() if e[0] == page), key=lambda e: e[2][0].lower()
        ):
            sections.setdefault(paths[0].rpartition(".")[0], []).append((x, paths))
        order = [f"minidgl.{name}".strip(".") for name in ["", *PAGES[page][1]]]
        blocks = [f"# {title}"]
        for module in sorted(sections, key=order.index):
            blocks += [f"## `{module}`"] * (len(sections) > 1)
            for x, paths in sections[module]:
                blocks += [entry(x, paths), *aliases(x, paths)]
        found[page] = "\n\n".join(blocks) + "\n"
    return found


def write_reference(app):
    folder, made = Path(app.srcdir, "api"), pages()
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.md"):
        stale.unlink()
    for name, text in made.items():
        (folder / f"{name}.md").write_text(text, encoding="utf-8")
    app.reference_pages = [f"api/{name}" for name in made]


def setup(app):
    app.connect("builder-inited", write_reference)
