"""What users install holds everything, and works away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys, torch, minidgl
assert minidgl.__file__.startswith(sys.argv[1])
g = minidgl.add_self_loop(minidgl.rand_graph(5, 9))
minidgl.explain(minidgl.nn.GraphConv(2, 2), g, torch.ones(5, 2)).save("page.html")
"""


@pytest.mark.slow
def test_an_installed_copy(tmp_path):
    def python(*args):
        env = os.environ | {"PYTHONPATH": str(target)}
        done = subprocess.run([sys.executable, *args], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    if not (ROOT / ".git").exists():
        pytest.skip("installs from a git checkout")
    target = tmp_path / "installed"
    python("-m", "pip", "install", "--no-deps", "--target", target, f"git+{ROOT.as_uri()}")
    assert (target / "minidgl/py.typed").exists()
    assert "SGC" in python("-m", "minidgl", "demo")
    python("-c", PROGRAM, target)
