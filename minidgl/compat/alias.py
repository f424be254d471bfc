"""Answer to the name `dgl`, when asked to."""

import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from minidgl.base import DGLError

DGL_VERSION = "1.1.3"  # the release whose behaviour we follow; programs branch on it
_SHIM = str(Path(__file__).with_name("shim"))


def alias_as_dgl() -> None:
    """Make `import dgl`, and every import below it, give minidgl from now on.

    This holds in the workers that `multiprocessing` starts too. Call it before the first
    `import dgl`; calling it again does nothing.
    """
    if (known := sys.modules.get("dgl")) is not None:
        if vars(known).get("_is_minidgl"):
            return
        raise DGLError(
            f"dgl has been imported already, from {vars(known).get('__file__')}, and its graphs "
            "do not mix with minidgl's. Call minidgl.alias_as_dgl() before any `import dgl`."
        )
    minidgl = sys.modules["minidgl"]
    # Only the top is a new module, so that it can have a version of its own.
    dgl = module_from_spec(ModuleSpec("dgl", None, is_package=True))
    vars(dgl).update({name: x for name, x in vars(minidgl).items() if not name.startswith("_")})
    vars(dgl).update(
        __version__=DGL_VERSION,
        __file__=minidgl.__file__,
        __getattr__=lambda name: getattr(minidgl, name),
        _is_minidgl=True,
    )
    below: dict[str, Any] = {
        name.removeprefix("mini"): module
        for name, module in sys.modules.copy().items()
        if name.startswith("minidgl.")
    }
    sys.modules.update(below, dgl=dgl)
    if _SHIM not in sys.path:
        sys.path.insert(0, _SHIM)  # a spawned worker is handed this list, and little else


def run(command: Sequence[str], module: bool = False) -> None:
    """Run a script or a module, and its arguments, with the alias in it and its subprocesses."""
    if not command:
        sys.exit("error: give a script, as in `python -m minidgl run train.py --epochs 10`.")
    target = command[0]
    if not (find_spec(target.partition(".")[0]) if module else os.path.exists(target)):
        sys.exit(f"error: there is no {'module' if module else 'file'} {target!r} to run.")
    if not module:
        # Where Python puts the script's folder, `python -m minidgl` has put the current one.
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(target).resolve().parent)]
    alias_as_dgl()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SHIM, os.getenv("PYTHONPATH")]))
    sys.argv = list(command)
    if module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(target), run_name="__main__")
