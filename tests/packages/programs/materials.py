"""The models of ALIGNN and matgl, with forces and stresses, on shaken crystals."""

import dgl
import numpy as np
import torch
from alignn.graphs import Graph
from alignn.models import alignn, alignn_atomwise
from jarvis.core.atoms import Atoms
from matgl import models
from matgl.apps.pes import Potential
from matgl.ext.pymatgen import Structure2Graph
from pymatgen.core import Lattice, Structure

ELEMENTS = ("Li", "O", "F", "Na", "Mg", "Cl", "K")
SALTS = [("Na", "Cl", 5.64), ("Mg", "O", 4.21), ("Li", "F", 4.03), ("K", "Cl", 6.29)]


def crystals():
    """Cells of rock salt, with each atom moved a little, so that the forces are not zero."""
    random = np.random.default_rng(0)
    corners = np.array([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
    for metal, other, side in SALTS:
        at = np.concatenate([corners, corners + 0.5]) + random.normal(0, 0.02, (8, 3))
        yield Structure(Lattice.cubic(side), [metal] * 4 + [other] * 4, at % 1)


def with_line_graphs():
    for cell in crystals():
        atoms = Atoms(cell.lattice.matrix, cell.frac_coords, [x.symbol for x in cell.species])
        yield *Graph.atom_dgl_multigraph(atoms), torch.tensor(cell.lattice.matrix).float()


def alignn_batch(samples):
    graphs, lines, lattices = zip(*samples)
    return dgl.batch(graphs), dgl.batch(lines), torch.stack(lattices)


def ALIGNN():
    model = alignn.ALIGNN(alignn.ALIGNNConfig(name="alignn"))
    return model, list(with_line_graphs()), lambda model, samples: model(alignn_batch(samples))


def ALIGNN_forces():
    def call(model, samples):
        result = model(alignn_batch(samples))
        return [result[name] for name in ("out", "grad", "stresses")]

    config = alignn_atomwise.ALIGNNAtomWiseConfig(
        name="alignn_atomwise", atom_input_features=92, stresswise_weight=0.1
    )
    return alignn_atomwise.ALIGNNAtomWise(config), list(with_line_graphs()), call


def potential(model, **options):
    def call(model, samples):
        graphs, lattices, _ = zip(*samples)
        return model(dgl.batch(graphs), torch.cat(lattices))[:3]

    converter = Structure2Graph(ELEMENTS, model.cutoff)
    return Potential(model, **options), list(map(converter.get_graph, crystals())), call


def M3GNet():
    return potential(models.M3GNet(ELEMENTS, is_intensive=False))


def TensorNet():
    return potential(models.TensorNet(ELEMENTS, is_intensive=False))


def CHGNet():
    return potential(models.CHGNet(ELEMENTS))


def SO3Net():
    return potential(models.SO3Net(ELEMENTS, is_intensive=False, target_property="atomwise"))


def MEGNet():
    def call(model, samples):
        return model(dgl.batch(samples), torch.zeros(len(samples), 2))

    graphs = []
    for g, lattice, _ in map(Structure2Graph(ELEMENTS, 4.0).get_graph, crystals()):
        g.edata["pbc_offshift"] = g.edata["pbc_offset"] @ lattice[0]
        g.ndata["pos"] = g.ndata["frac_coords"] @ lattice[0]
        graphs.append(g)
    return models.MEGNet(element_types=ELEMENTS), graphs, call


CASES = [ALIGNN, ALIGNN_forces, M3GNet, MEGNet, TensorNet, CHGNet, SO3Net]
