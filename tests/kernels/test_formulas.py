"""Random formulas, at awkward widths, on the compiled kernels and on the reference kernel."""

import random

import pytest
import torch

from minidgl.core import reference
from minidgl.core.formula import ONE, ZERO, Plan
from minidgl.kernels import cpu
from tests.reference import awkward_graph


def formula(draw, depth, count):
    def part():
        return formula(draw, draw.randrange(depth), count)

    if depth == 0:
        return draw.choice([*range(count)] * 4 + [ZERO, ONE])
    if draw.random() < 0.45:
        test = draw.choice(["lt", "le", "eq"]), draw.randrange(count), part()
        return "where", test, part(), part()
    if draw.random() < 0.6:
        return draw.choice(["add", "mul", "sub"]), part(), part()
    return draw.choice(["neg", "abs", "tanh", "sigmoid", "sin", "erf"]), part()


def check(plan, shapes):
    topology = awkward_graph(0, num_edges=25).topology
    rows = [(topology.count(place), *shape) for place, shape in zip(plan.places, shapes)]
    operands = [torch.randn(shape, dtype=plan.dtype) for shape in rows]
    found = (kernel.run(plan, topology, operands, True)[0] for kernel in (cpu, reference))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [17, 33, 65])
def test_a_choice_in_a_last_lane_of_its_own(width):
    relu = "where", ("le", ("add", 0, 1), ZERO), ZERO, ("add", 0, 1)
    plan = Plan(("mul", relu, 2), "uve", "e", "sum", (width,), (width,), torch.float32)
    check(plan, [(width,)] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_formulas(seed):
    draw = random.Random(seed)
    for _ in range(50):
        count, width = draw.randint(1, 3), draw.choice([1, 3, 9, 17, 33, 49, draw.randint(1, 140)])
        shape = draw.choice([(width,), (draw.choice([2, 3, 17]), draw.choice([1, 3, 11]))])
        shapes = [shape, *[tuple(draw.choice([n, n, 1]) for n in shape) for _ in range(count)]]
        places, to = "".join(draw.choices("uveg", k=count)), draw.choice("eeuv")
        reduce = "sum" if to == "e" else draw.choice(["sum", "mean", "max"])
        out = shape if reduce == "max" else shapes[-1]
        dtype = draw.choice([torch.float32, torch.float32, torch.float64])
        check(
            Plan(("mul", formula(draw, 3, count), 0), places, to, reduce, shape, out, dtype), shapes
        )
