"""The command line: `python -m minidgl COMMAND`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from minidgl.base import DGLError
from minidgl.runtime.imports import optional, required


def _part(name: str) -> ModuleType:
    """The module that a command needs. The other commands work without it."""
    return required(f"minidgl.{name}", "error: this", SystemExit)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m minidgl", description="Message passing on graphs.")
    commands = parser.add_subparsers(title="commands", required=True)

    about = "train GCN, SGC and a layer made of custom functions"
    command = commands.add_parser("demo", help=about, description=about)
    choices = getattr(optional("minidgl.teaching.demo"), "DATASETS", None)
    about = "default: karate, built in"
    command.add_argument("--dataset", choices=choices, default="karate", help=about)
    command.set_defaults(run=lambda args: _part("teaching.demo").main(args.dataset))

    about = "run a program written for DGL, unedited, on minidgl"
    command = commands.add_parser("run", help=about, description=about)
    command.add_argument("-m", dest="module", action="store_true", help="run a module, not a file")
    command.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")

    about = "list the DGL names in a code base that minidgl lacks, without running it"
    command = commands.add_parser("check", help=about, description=about)
    command.add_argument("paths", nargs="+", type=Path, help="scripts, notebooks or folders")
    command.set_defaults(
        run=lambda args: sys.exit(int(not _part("compat.check").check(args.paths)))
    )

    args = parser.parse_args(argv)
    if "program" in args:  # outside the `try`, so that its errors keep their traceback
        return _part("compat.alias").run(args.program, args.module)
    try:
        args.run(args)
    except DGLError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
