"""The quicker bodies are off on the reference path, and on a device they seldom wait."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import minidgl
from minidgl import nn
from tests.nn.cases import CORE, EVERY, arguments, build


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("edge", "theta"),
        ("gated types", "linears.1"),
        ("rgcn", "linear_r"),
        ("hgt", "relation_msg.0"),
    ],
)
def test_only_on_the_reference_path_do_the_products_run_on_the_edges(name, part, monkeypatch):
    case, rows = (EVERY | CORE)[name], []
    kind = case.graphs[0]
    layer, g, args = case.make(nn), build(minidgl, kind), arguments(case, kind)
    watched = layer.get_submodule(part)
    forward = type(watched).forward

    def counting(module, x, *rest):  # a hook would turn the second body off by itself
        if module is watched:
            rows.append(len(x))
        return forward(module, x, *rest)

    monkeypatch.setattr(type(watched), "forward", counting)
    layer(g, *args)
    assert g.num_edges() not in rows
    with minidgl.config.using(backend="reference"):
        layer(g, *args)
    assert g.num_edges() in rows


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the simulator would stand beside CUDA")
def test_on_a_device_warm_typed_layers_wait_once_and_no_layer_makes_float64():
    command = [sys.executable, "-m", "tests.nn.on_simulator"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
