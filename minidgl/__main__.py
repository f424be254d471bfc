"""The command line: `python -m minidgl COMMAND`."""

import argparse
import sys
from collections.abc import Sequence

from minidgl import demo
from minidgl.errors import DGLError


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m minidgl", description="Message passing on graphs.")
    commands = parser.add_subparsers(title="commands", required=True)

    about = "train GCN, SGC and a layer made of custom functions"
    command = commands.add_parser("demo", help=about, description=about)
    command.add_argument(
        "--dataset", choices=demo.DATASETS, default="karate", help="default: karate, built in"
    )
    command.set_defaults(run=lambda args: demo.main(args.dataset))

    args = parser.parse_args(argv)
    try:
        args.run(args)
    except DGLError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
