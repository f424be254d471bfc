"""The core is short, and works with nothing else of minidgl's but `base`."""

import re
import shutil

from tests.test_layout import PACKAGE, python

PROGRAM = """
    import sys
    # An editable install's finder would supply the missing modules from the checkout.
    sys.meta_path[:] = [f for f in sys.meta_path if "__editable__" not in repr(f)]
    import torch
    from minidgl.core import builtins as fn
    from minidgl.core.graph import Graph
    from minidgl.core.layers import GraphConv, SGConv

    torch.manual_seed(0)
    src, dst = (torch.cat([torch.randint(9, (30,)), torch.arange(9)]) for _ in "uv")
    g, x = Graph(src, dst, 9), torch.randn(9, 4, requires_grad=True)
    w = torch.rand(39, requires_grad=True)

    def matrix(weights):
        return torch.zeros(9, 9).index_put((dst, src), weights, accumulate=True)

    def normalised(A):
        return A / (A.sum(1, keepdim=True) * A.sum(0)).sqrt()

    def same(ours, dense, *inputs):
        grads = [torch.autograd.grad(y.square().sum(), inputs) for y in (ours, dense)]
        torch.testing.assert_close((ours, grads[0]), (dense, grads[1]), atol=1e-4, rtol=1e-4)

    A, gcn, sgc = matrix(torch.ones(39)), GraphConv(4, 3), SGConv(4, 3, k=2, cached=True)
    same(gcn(g, x), normalised(A) @ x @ gcn.weight + gcn.bias, x, gcn.weight)
    S = A / (A.sum(1, keepdim=True) * A.sum(1)).sqrt()
    same(sgc(g, x), sgc.fc(S @ S @ x), x, sgc.fc.weight)
    S = normalised(matrix(w))
    same(sgc(g, x, w), sgc.fc(S @ S @ x), x, w)

    def product(nodes):
        return {"o": nodes.mailbox["m"].prod(1)}

    g.ndata["h"] = x
    g.update_all(lambda edges: {"m": (edges.src["h"] - edges.dst["h"]).cos()}, product)
    loop = [(x[src[dst == v]] - x[v]).cos().prod(0) for v in range(9)]
    same(g.ndata["o"], torch.stack(loop), x)
    g.update_all(fn.copy_u("h", "m"), product)
    same(g.ndata["o"], torch.stack([x[src[dst == v]].prod(0) for v in range(9)]), x)
    loaded = {name.split(".")[1] for name in sys.modules if name.startswith("minidgl.")}
    assert loaded == {"base", "core"}
"""


def test_gcn_sgc_and_a_custom_function_need_only_the_core(tmp_path):
    shutil.copytree(PACKAGE / "core", tmp_path / "minidgl/core")
    shutil.copy(PACKAGE / "base.py", tmp_path / "minidgl")
    (tmp_path / "minidgl/__init__.py").touch()
    python(PROGRAM, tmp_path)


def test_the_core_has_at_most_1500_lines():
    files = (PACKAGE / "core").rglob("*.py")
    assert sum(len(path.read_text("utf-8").splitlines()) for path in files) <= 1500


def test_every_hook_is_used_and_plugged_in():
    core = "".join(path.read_text("utf-8") for path in (PACKAGE / "core").glob("*.py"))
    declared = set(re.findall(r"^([a-z]\w+): Hook", core, re.M))
    plugged = re.findall(r"hooks\.(\w+) = ", (PACKAGE / "plugins.py").read_text("utf-8"))
    assert declared == set(plugged) == set(re.findall(r"hooks\.([a-z]\w+)\(", core))
