"""The force field example obeys the physics that it should, and learns."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import minidgl
from tests.conftest import needed


@pytest.fixture(scope="module")
def example():
    needed("ase")
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples/force_field.py"))


@pytest.fixture
def model(example):
    torch.manual_seed(0)
    return example.PaiNN(width=4).double()


@pytest.fixture
def atoms(example, model):
    """A cell narrower than the cutoff, so that atoms see their own images."""
    atoms = example.crystal(cells=1)
    atoms.rattle(0.1)
    atoms.calc = example.ForceField(model)
    return atoms


def test_forces_are_the_slope_of_the_energy(atoms):
    from ase.calculators.fd import calculate_numerical_forces

    assert np.abs(atoms.get_forces()).max() > 1e-3
    assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-7)


def test_repeating_and_turning_the_cell_change_nothing(atoms):
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    other = atoms.repeat((2, 1, 1))
    other.rotate(90, "z", rotate_cell=True)
    other.calc = atoms.calc
    assert_allclose(other.get_potential_energy(), 2 * energy)
    assert_allclose(other.get_forces()[4:], forces[:, [1, 0, 2]] * [-1, 1, 1], atol=1e-10)


def test_each_member_of_a_batch_has_its_own_cell(example, model, atoms):
    lone = example.crystal(1, spacing=20)
    graphs = [example.to_graph(x, torch.float64) for x in (atoms, lone, example.crystal(1, 3.4))]
    alone = tuple(map(torch.cat, zip(*map(model, graphs))))
    torch.testing.assert_close(model(minidgl.batch(graphs)), alone)


def test_dynamics_conserve_energy(example, model, atoms):
    energies = example.simulate(model, atoms, 30, np.random.default_rng(0), femtoseconds=1)
    assert np.ptp(energies.sum(axis=1)) < 1e-3 * np.ptp(energies[:, 1])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_the_benchmark_finds_plain_torchs_forces_and_gradients(example, capsys):
    needed("torch_geometric")
    from benchmarks.force_field import main

    main(["--atoms", "500", "--width", "8"])  # raises if they differ
    assert "training on forces" in capsys.readouterr().out


@pytest.mark.slow
def test_it_learns_the_forces_and_runs(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["force_field.py", "--steps", "50"])
    example.main()
    error, size, _, kinetic, total = map(float, re.findall(r"[\d.]+", capsys.readouterr().out))
    assert error < 0.1 * size and total < 0.01 * kinetic
