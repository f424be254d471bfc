"""A force field for copper: PaiNN in custom functions, trained on forces, then run as dynamics.

ASE finds the periodic neighbours, labels the crystals with its EMT potential, and integrates the
motion. Lengths are in Å and energies in eV. The model is that of Schütt, Unke and Gastegger, 2021.

    pip install ase
    python examples/force_field.py
"""

import argparse
import math

import numpy as np
import torch
import torch.nn.functional as F
from ase import units
from ase.build import bulk
from ase.calculators.calculator import Calculator, all_changes
from ase.calculators.emt import EMT
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from torch import nn

import minidgl
from minidgl.dataloading import GraphDataLoader

CUTOFF, WAVES = 4.0, 12


def to_graph(atoms, dtype=torch.float32):
    """An edge to each atom from every periodic image of an atom that lies within the cutoff."""
    dst, src, image = neighbor_list("ijS", atoms, CUTOFF)
    g = minidgl.graph((src, dst), num_nodes=len(atoms))
    g.ndata["element"] = torch.tensor(atoms.numbers)
    g.ndata["position"] = torch.tensor(atoms.positions, dtype=dtype)
    g.edata["image"] = torch.tensor(image, dtype=dtype)  # how many cells away the source is
    g.gdata["cell"] = torch.tensor(atoms.cell.array, dtype=dtype)[None]
    return g


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Interaction(nn.Module):
    """Each atom has scalars `s`, (width,), and vectors `v`, (3, width), which turn with it."""

    def __init__(self, width):
        super().__init__()
        self.register_buffer("waves", torch.arange(1, WAVES + 1) * math.pi / CUTOFF)
        self.phi, self.filter = mlp(width, width, 3 * width), nn.Linear(WAVES, 3 * width)
        self.mix, self.gates = nn.Linear(width, 2 * width, False), mlp(2 * width, width, 3 * width)

    def message(self, edges):
        offset = edges.src["position"] + edges.data["shift"] - edges.dst["position"]
        r = offset.norm(dim=1, keepdim=True)
        fade = 0.5 * (torch.cos(math.pi * r / CUTOFF) + 1)  # so no force jumps at the cutoff
        gates = self.phi(edges.src["s"]) * self.filter(torch.sin(r * self.waves) / r) * fade
        scalar, keep, along = gates.chunk(3, dim=1)
        vector = edges.src["v"] * keep.unsqueeze(1) + (offset / r).unsqueeze(2) * along.unsqueeze(1)
        return {"ds": scalar, "dv": vector}

    def reduce(self, nodes):
        return {"ds": nodes.mailbox["ds"].sum(dim=1), "dv": nodes.mailbox["dv"].sum(dim=1)}

    def update(self, s, v):
        """Mix each atom's scalars and vectors."""
        a, b = self.mix(v).chunk(2, dim=2)
        length = (b.square().sum(dim=1) + 1e-4).sqrt()  # smooth at 0, as in a perfect crystal
        of_v, of_dot, of_s = self.gates(torch.cat([s, length], dim=1)).chunk(3, dim=1)
        return s + of_dot * (a * b).sum(dim=1) + of_s, v + of_v.unsqueeze(1) * a

    def forward(self, g, s, v):
        g.ndata.update(s=s, v=v)
        g.update_all(self.message, self.reduce)
        zero = torch.zeros(())  # a lone atom gets no message, so neither field is made
        return self.update(s + g.ndata.pop("ds", zero), v + g.ndata.pop("dv", zero))


class PaiNN(nn.Module):
    def __init__(self, width=16, depth=2):
        super().__init__()
        self.embedding = nn.Embedding(119, width)
        self.layers = nn.ModuleList(Interaction(width) for _ in range(depth))
        self.readout = mlp(width, width, 1)

    def forward(self, g):
        """The energy of each graph in the batch, and the force on each atom."""
        with g.local_scope(), torch.enable_grad():
            g.ndata["position"] = position = g.ndata["position"].detach().requires_grad_()
            cells = minidgl.broadcast_edges(g, g.gdata["cell"])
            g.edata["shift"] = torch.einsum("ei,eij->ej", g.edata["image"], cells)
            s = self.embedding(g.ndata["element"])
            v = s.new_zeros(len(s), 3, s.shape[1])
            for layer in self.layers:
                s, v = layer(g, s, v)
            g.ndata["energy"] = self.readout(s).squeeze(1)
            energy = minidgl.sum_nodes(g, "energy")
            # Training on forces differentiates this gradient in turn.
            [slope] = torch.autograd.grad(
                energy.sum(), position, create_graph=self.training, materialize_grads=True
            )
            return energy, -slope


class ForceField(Calculator):
    """The model, as ASE's optimisers and integrators take it."""

    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def calculate(self, atoms=None, properties=None, system_changes=all_changes):
        super().calculate(atoms, properties, system_changes)
        energy, forces = self.model(to_graph(self.atoms, self.model.embedding.weight.dtype))
        self.results = {"energy": energy.item(), "forces": forces.double().numpy()}


def crystal(cells=2, spacing=3.6):
    """Copper, with four atoms in each of `cells` ** 3 cubes."""
    return bulk("Cu", a=spacing, cubic=True).repeat(cells)


def labelled(rng):
    """A strained and shaken crystal, with EMT's energy and forces."""
    atoms = crystal(spacing=rng.uniform(3.55, 3.65))
    atoms.rattle(rng.uniform(0.02, 0.15), rng=rng)
    atoms.calc = EMT()
    g = to_graph(atoms)
    g.gdata["energy"] = torch.tensor([atoms.get_potential_energy()], dtype=torch.float32)
    g.ndata["force"] = torch.tensor(atoms.get_forces(), dtype=torch.float32)
    return g


def train(model, graphs, epochs):
    loader = GraphDataLoader(graphs, batch_size=2, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
    model.train()
    for _ in range(epochs):
        for g in loader:
            energy, forces = model(g)
            per_atom = (energy - g.gdata["energy"]) / g.batch_num_nodes()
            loss = F.mse_loss(forces, g.ndata["force"]) + per_atom.square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    model.eval()


def simulate(model, atoms, steps, rng, kelvin=600, femtoseconds=2):
    """Run `atoms` at constant energy. Returns (steps + 1, 2) potential and kinetic energies."""
    spread = np.sqrt(atoms.get_masses() * units.kB * kelvin)[:, None]
    atoms.set_momenta(spread * rng.standard_normal((len(atoms), 3)))
    atoms.calc = ForceField(model)
    motion = VelocityVerlet(atoms, timestep=femtoseconds * units.fs).irun(steps)
    return np.array([(atoms.get_potential_energy(), atoms.get_kinetic_energy()) for _ in motion])


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("--crystals", type=int, default=40, help="to train on")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--steps", type=int, default=200, help="of 2 fs")
    args = parser.parse_args()
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), PaiNN()

    train(model, [labelled(rng) for _ in range(args.crystals)], args.epochs)
    test = minidgl.batch([labelled(rng) for _ in range(10)])
    error, size = F.l1_loss(model(test)[1], test.ndata["force"]), test.ndata["force"].abs().mean()
    print(f"Forces in new crystals: {1e3 * error:.1f} meV/Å off, of {1e3 * size:.0f} on average")

    atoms = crystal()
    energies = 1e3 * simulate(model, atoms, args.steps, rng) / len(atoms)
    kinetic, total = np.ptp(energies[:, 1]), np.ptp(energies.sum(axis=1))
    print(f"Over {args.steps} steps the kinetic energy varies by {kinetic:.1f} meV an atom")
    print(f"and the total by {total:.3f}")


if __name__ == "__main__":
    main()
