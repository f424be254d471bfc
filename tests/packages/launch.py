"""Start a program in the environment that holds the packages, on real DGL or under the alias."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
FOLDER = Path(os.environ.get("MINIDGL_PACKAGES", ROOT / ".venv-packages")).absolute()
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def launch(script, *args, alias, cwd=ROOT, timeout=900):
    """Run `script` to its end, and return what it printed."""
    env = os.environ | {
        "PYTHONPATH": str(ROOT),
        "PYTHONHASHSEED": "0",  # dgllife numbers a vocabulary in the order of a set
        "DGLBACKEND": "pytorch",
        "MATGL_BACKEND": "DGL",
    }
    command = [PYTHON, *(["-m", "minidgl", "run"] if alias else []), script, *args]
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-4000:]
    return done.stdout.decode()
