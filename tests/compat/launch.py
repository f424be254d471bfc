"""Start the programs in programs/, on real DGL or on minidgl."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

STYLES = ["today", "in_2020"]
# Test accuracy on Cora, as reported for DGL's own example programs.
PUBLISHED = {"gcn": 81.0, "sgc": 81.9, "gat": 82.1, "sage": 83.3, "appnp": 83.7, "lp": 69.2}


def cora_files():
    return list(Path(os.environ.get("MINIDGL_DATA", ""), "planetoid").glob("ind.cora.*"))


def dgl_environment(folder):
    """Put Cora where DGL would unpack it. Its server is that folder, so it cannot download."""
    server = Path(folder).as_uri()
    tag = hashlib.sha1(f"{server}/dataset/cora_v2.zip".encode()).hexdigest()[:8]
    raw = Path(folder, f"cora_v2_{tag}")
    raw.mkdir(exist_ok=True)
    for file in cora_files():
        shutil.copyfile(file, raw / file.name.replace("cora", "cora_v2"))
    return {"DGL_DOWNLOAD_DIR": str(folder), "DGL_REPO": server, "DGLBACKEND": "pytorch"}


def launch(style, *args, on_dgl=None):
    """Each model's accuracy, and the norm of its last scores. `on_dgl` is a `dgl_environment`."""
    script = Path(__file__).with_name("programs") / f"{style}.py"
    done = subprocess.run(
        [sys.executable, *([] if on_dgl else ["-m", "minidgl", "run"]), script, *args],
        env=os.environ | (on_dgl or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = re.findall(r"(\w+): accuracy (\S+), last norm (\S+)", done.stdout)
    return {name: (float(accuracy), float(norm)) for name, accuracy, norm in found}
