"""What is printed fits a stream of any encoding, such as a pipe on Windows."""

import io
from contextlib import redirect_stdout

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl.nn import GATConv
from minidgl.teaching import grade


def test_our_own_text_is_ascii():
    g = minidgl.graph(torch.randint(4, (2, 80)).unbind()).add_self_loop()
    assert str(minidgl.explain(GATConv(9, 9, 2), g, torch.randn(4, 9))).isascii()
    report = minidgl.check_layer(lambda g, x: minidgl.ops.copy_u_sum(g.reverse(), x), in_feats=3)
    assert "0->1" in str(report) and str(report).isascii()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-8"])
def test_the_users_text_is_printed_as_far_as_the_stream_allows(encoding):
    def médiane_λ(nodes):
        return {"σ": nodes.mailbox["μ"].median(1).values}

    def broken(g, x):
        raise ValueError("λ → ∞")

    def check(answer):
        raise AssertionError("α is wrong")

    g = minidgl.graph(([0, 1], [1, 1]))
    g.ndata["η"] = torch.ones(2)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stream:
        minidgl.explain(g, fn.copy_u("η", "μ"), médiane_λ, names=["李", "Zoë"]).show()
        print(minidgl.check_layer(broken, in_feats=3))
        grade(None, check)
    stream.seek(0)
    text = stream.read()
    assert ("Zoë" in text) == (encoding != "ascii") and ("李" in text) == (encoding == "utf-8")
    assert ("GREEK SMALL LETTER ALPHA" in text) == (encoding != "utf-8") and "ValueError" in text
