"""The command line: `python -m minidgl COMMAND`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from minidgl.base import DGLError
from minidgl.compat.alias import run
from minidgl.compat.check import check
from minidgl.teaching import demo


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m minidgl", description="Message passing on graphs.")
    commands = parser.add_subparsers(title="commands", required=True)

    about = "train GCN, SGC and a layer made of custom functions"
    command = commands.add_parser("demo", help=about, description=about)
    command.add_argument(
        "--dataset", choices=demo.DATASETS, default="karate", help="default: karate, built in"
    )
    command.set_defaults(run=lambda args: demo.main(args.dataset))

    about = "run a program written for DGL, unedited, on minidgl"
    command = commands.add_parser("run", help=about, description=about)
    command.add_argument("-m", dest="module", action="store_true", help="run a module, not a file")
    command.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")

    about = "list the DGL names in a code base that minidgl lacks, without running it"
    command = commands.add_parser("check", help=about, description=about)
    command.add_argument("paths", nargs="+", type=Path, help="scripts, notebooks or folders")
    command.set_defaults(run=lambda args: sys.exit(0 if check(args.paths) else 1))

    args = parser.parse_args(argv)
    if "program" in args:  # outside the `try`, so that its errors keep their traceback
        return run(args.program, args.module)
    try:
        args.run(args)
    except DGLError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
