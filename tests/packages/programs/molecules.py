"""Every model of dgllife, at its default size, on graphs from its own featurisers.

Each case gives a model, its samples, and the call that batches some of them and scores them.
"""

import tempfile
from pathlib import Path

import dgl
import numpy as np
import torch
from dgllife import model as zoo
from dgllife import utils
from dgllife.data import JTVAECollator, JTVAEDataset
from dgllife.model.model_zoo.gatv2_predictor import GATv2Predictor
from rdkit import Chem
from rdkit.Chem import AllChem

SMILES = [
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(C)Cc1ccc(cc1)C(C)C(=O)O",
    "CN1CCC[C@H]1c1cccnc1",
    "CC(C)NCC(O)COc1cccc2ccccc12",
    "CN1C(=O)CN=C(c2ccccc2)c2cc(Cl)ccc12",
    "OC(=O)c1cn(C2CC2)c2cc(N3CCNCC3)c(F)cc2c1=O",
    "CNCCC(Oc1ccc(cc1)C(F)(F)F)c1ccccc1",
    "CC(=O)CC(c1ccccc1)c1c(O)c2ccccc2oc1=O",
    "COc1ccc2[nH]c(nc2c1)S(=O)Cc1ncc(C)c(OC)c1C",
    "Cc1ccc(cc1Nc1nccc(n1)-c1cccnc1)NC(=O)c1ccc(CN2CCN(C)CC2)cc1",
    "CC1(C)SC2C(NC(=O)Cc3ccccc3)C(=O)N2C1C(=O)O",
]
ATOMS, BONDS = 74, 12  # the widths of the canonical features


def bonded(loops=False, atoms=None, bonds=None):
    atoms = atoms or utils.CanonicalAtomFeaturizer()
    bonds = bonds or utils.CanonicalBondFeaturizer(self_loop=loops)
    return [utils.smiles_to_bigraph(smiles, loops, atoms, bonds) for smiles in SMILES]


def complete(atoms=None, bonds=None):
    return [utils.smiles_to_complete_graph(smiles, True, atoms, bonds) for smiles in SMILES]


def placed(smiles, shift=0.0):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=1)
    mol = Chem.RemoveHs(mol)
    return mol, mol.GetConformer().GetPositions() + shift


def spatial():
    """Complete graphs with atomic numbers and distances, as for the Alchemy data set."""
    graphs = []
    for mol, at in map(placed, SMILES):
        g = utils.mol_to_complete_graph(mol, canonical_atom_order=False)
        u, v = g.edges()
        g.ndata["h"] = torch.tensor([atom.GetAtomicNum() for atom in mol.GetAtoms()])
        g.edata["e"] = torch.tensor(np.linalg.norm(at[u] - at[v], axis=1, keepdims=True)).float()
        graphs.append(g)
    return graphs


def on_atoms(model, graphs):
    g = dgl.batch(graphs)
    return model(g, g.ndata["h"])


def on_both(model, graphs):
    g = dgl.batch(graphs)
    return model(g, g.ndata["h"], g.edata["e"])


def GCNPredictor():
    return zoo.GCNPredictor(ATOMS), bonded(loops=True), on_atoms


def GATPredictor():
    return zoo.GATPredictor(ATOMS), bonded(loops=True), on_atoms


def GATv2():
    model = GATv2Predictor(ATOMS, [32, 32], [4, 4], agg_modes=["flatten", "mean"])
    return model, bonded(loops=True), on_atoms


def NFPredictor():
    return zoo.NFPredictor(ATOMS), bonded(), on_atoms


def GraphSAGE():
    model = zoo.GraphSAGE(ATOMS, [32] * 4, aggregator_type=["mean", "gcn", "pool", "lstm"])
    return model, bonded(), on_atoms


def AttentiveFPPredictor():
    return zoo.AttentiveFPPredictor(ATOMS, BONDS), bonded(), on_both


def MPNNPredictor():
    return zoo.MPNNPredictor(ATOMS, BONDS), bonded(), on_both


def WeavePredictor():
    graphs = complete(utils.WeaveAtomFeaturizer(), utils.WeaveEdgeFeaturizer())
    return zoo.WeavePredictor(27, 12), graphs, on_both


def PAGTNPredictor():
    atoms, bonds = utils.PAGTNAtomFeaturizer(), utils.PAGTNEdgeFeaturizer(max_length=3)
    model = zoo.PAGTNPredictor(atoms.feat_size(), 64, 32, bonds.feat_size(), nheads=2)
    return model, complete(atoms, bonds), on_both


def SchNetPredictor():
    return zoo.SchNetPredictor(), spatial(), on_both


def MGCNPredictor():
    return zoo.MGCNPredictor(), spatial(), on_both


def GINPredictor():
    def call(model, graphs):
        g = dgl.batch(graphs)
        atoms = [g.ndata["atomic_number"], g.ndata["chirality_type"]]
        return model(g, atoms, [g.edata["bond_type"], g.edata["bond_direction_type"]])

    graphs = bonded(True, utils.PretrainAtomFeaturizer(), utils.PretrainBondFeaturizer())
    return zoo.GINPredictor([120, 3], [6, 3], readout="attention"), graphs, call


def GNNOGBPredictor(kind="gcn"):
    def call(model, graphs):
        g = dgl.batch(graphs)
        return model(g, g.ndata["h"].argmax(1), g.edata["e"])

    return zoo.GNNOGBPredictor(BONDS, ATOMS, gnn_type=kind), bonded(), call


def GNNOGBPredictor_gin():
    return GNNOGBPredictor("gin")


def WLNReactionCenter():
    def call(model, samples):
        g, pairs = map(dgl.batch, zip(*samples))
        return model(g, pairs, g.ndata["h"], g.edata["e"], pairs.edata["e"])[0]

    pairs = complete(None, utils.WeaveEdgeFeaturizer())
    return zoo.WLNReactionCenter(ATOMS, BONDS, 12), list(zip(bonded(), pairs)), call


def WLNReactionRanking():
    def call(model, graphs):
        g = dgl.batch(graphs)
        products = dgl.batch([dgl.remove_edges(x, [i, i + 1]) for x in graphs for i in (0, 4)])
        sides = [x for g in (g, products) for x in (g, g.ndata["h"], g.edata["e"])]
        return model(*sides, torch.zeros(products.batch_size, 1), [2] * len(graphs))

    return zoo.WLNReactionRanking(ATOMS, BONDS), bonded(), call


def complexes(build, **options):
    """Each molecule beside the largest, which stands in for a protein."""
    protein, there = placed(SMILES[-2], shift=2.0)
    return [build(mol, protein, at, there, **options) for mol, at in map(placed, SMILES[:4])]


def ACNN():
    graphs = complexes(utils.ACNN_graph_construction_and_featurization, max_num_ligand_atoms=16)
    model = zoo.ACNN(features_to_use=torch.tensor([6.0, 7.0, 8.0]))
    return model, graphs, lambda model, graphs: model(dgl.batch(graphs))


def PotentialNet():
    samples = complexes(utils.PN_graph_construction_and_featurization)
    model = zoo.PotentialNet(44, 48, 48, 48, 9, 2, 1, [48, 24], [0.25] * 3)
    return model, samples, lambda model, samples: model(*map(dgl.batch, zip(*samples)))


def DGMG():
    def call(model, samples):
        return [model(actions=actions, compute_log_prob=True) for actions in samples]

    kinds = Chem.rdchem.BondType
    model = zoo.DGMG(["C", "N", "O"], [kinds.SINGLE, kinds.DOUBLE, kinds.AROMATIC])
    mols = map(Chem.MolFromSmiles, SMILES[:2])
    samples = [model.env.get_decision_sequence(m, list(range(m.GetNumAtoms()))) for m in mols]
    return model, samples, call


def JTNNVAE():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "molecules.txt")).write_text("\n".join(SMILES[:5]), "utf-8")
        words = utils.JTVAEVocab(file)
        samples = list(JTVAEDataset(file, words))
    model = zoo.JTNNVAE(words, hidden_size=64, latent_size=16, depth=3)
    return model, samples, lambda model, samples: model(*JTVAECollator()(samples), beta=0.1)[0]


CASES = [
    *(GCNPredictor, GATPredictor, GATv2, NFPredictor, GraphSAGE, AttentiveFPPredictor),
    *(MPNNPredictor, WeavePredictor, PAGTNPredictor, SchNetPredictor, MGCNPredictor, GINPredictor),
    *(GNNOGBPredictor, GNNOGBPredictor_gin, WLNReactionCenter, WLNReactionRanking),
    *(ACNN, PotentialNet, DGMG, JTNNVAE),
]
