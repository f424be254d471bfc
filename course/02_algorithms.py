# %% [markdown]
# # 2. Algorithms as messages
#
# Many graph algorithms are one round of messages, repeated. They need a third function: after
# message and reduce, **update** combines what a node heard with what it already had. Only what
# the update returns is stored.
#
# Our graph is Zachary's karate club: 34 members, with an edge each way between friends.

# %%
import matplotlib.pyplot as plt
import networkx as nx
import torch

import minidgl
import minidgl.function as fn
from minidgl.teaching import draw, draw_influence, grade

club = nx.karate_club_graph()
g = minidgl.from_networkx(club)
n = g.num_nodes()

# %% [markdown]
# ## Shortest paths
#
# At first, only node 16 knows its distance from node 16. In each round, every node offers its
# neighbours its own distance plus the length of the edge, and each keeps the best that it has
# heard. This is the Bellman–Ford algorithm.

# %%
g.edata["length"] = torch.ones(g.num_edges())
g.ndata["distance"] = torch.where(g.nodes() == 16, 0.0, torch.inf)
offer, best = fn.u_add_e("distance", "length", "m"), fn.min("m", "offer")


def keep_shorter(nodes):
    return {"distance": torch.minimum(nodes.data["distance"], nodes.data["offer"])}


for rounds in range(1, 6):
    g.update_all(offer, best, keep_shorter)
    print(f"After round {rounds}, {g.ndata['distance'].isfinite().sum()} nodes have a distance.")

expected = nx.shortest_path_length(club, source=16)
assert g.ndata["distance"].tolist() == [expected[v] for v in range(n)]

# %% [markdown]
# News travels one edge a round. So after k rounds, a node depends only on the nodes within k
# hops of it. The same limit will hold for a neural network with k layers.

# %%
draw_influence(g, node=16, hops=3)
plt.show()

# %% [markdown]
# ## PageRank
#
# Each node shares its rank equally among its outgoing edges. A node's new rank is 85% of what it
# gets, plus an equal part of the other 15%. With $d_u$ for the number of edges out of $u$:
#
# $$r_v \leftarrow 0.85 \sum_{u \to v} \frac{r_u}{d_u} + \frac{0.15}{n}$$


# %%
def share(edges):
    return {"m": edges.src["rank"] / edges.src["out_degree"]}


def damp(nodes):
    return {"rank": 0.85 * nodes.data["received"] + 0.15 / n}


g.ndata["out_degree"] = g.out_degrees().float()
g.ndata["rank"] = torch.full((n,), 1 / n)
for _ in range(60):
    g.update_all(share, fn.sum("m", "received"), damp)

expected = nx.pagerank(club, alpha=0.85, weight=None, tol=1e-10)
torch.testing.assert_close(g.ndata["rank"], torch.tensor([expected[v] for v in range(n)]))
minidgl.explain(g, share, fn.sum("m", "received"), damp, node=4).show()

# %% [markdown]
# ## The Game of Life
#
# A grid is a graph too. Each cell counts the living among its eight neighbours. With 3 it comes
# alive, with 2 it stays as it is, and otherwise it dies. The "glider" below moves one cell down
# and one to the right in four rounds.

# %%
cells = torch.arange(49).reshape(7, 7)
moves = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
neighbours = torch.cat([cells.roll(move, dims=(0, 1)).flatten() for move in moves])
grid = minidgl.graph((neighbours, cells.flatten().repeat(8)))


def live_or_die(nodes):
    count, alive = nodes.data["count"], nodes.data["alive"]
    return {"alive": ((count == 3) | (count == 2) & (alive == 1)).long()}


glider = torch.zeros(7, 7, dtype=torch.long)
glider[[1, 2, 3, 3, 3], [2, 3, 1, 2, 3]] = 1
grid.ndata["alive"] = glider.flatten()
for rounds, ax in enumerate(plt.subplots(1, 5, figsize=(4.4, 1.2), layout="constrained")[1]):
    if rounds:
        grid.update_all(fn.copy_u("alive", "m"), fn.sum("m", "count"), live_or_die)
    ax.imshow(grid.ndata["alive"].reshape(7, 7).numpy(), cmap="Greys")
    ax.set(title=f"round {rounds}", xticks=[], yticks=[])
plt.show()
assert torch.equal(grid.ndata["alive"].reshape(7, 7), glider.roll((1, 1), dims=(0, 1)))

# %% [markdown]
# ## Weisfeiler–Lehman colours
#
# Can nodes tell each other apart by structure alone? Give them all one colour. In each round, a
# node counts the colours of its neighbours, and two nodes keep sharing a colour only if their
# counts match. A sum of one-hot vectors does the counting.


# %%
def recolour(nodes):
    signature = torch.cat([nodes.data["colour"], nodes.data["counts"]], dim=1)
    return {"colour": torch.nn.functional.one_hot(signature.unique(dim=0, return_inverse=True)[1])}


def colours(g, rounds):
    g.ndata["colour"] = torch.ones(g.num_nodes(), 1, dtype=torch.long)
    for _ in range(rounds):
        g.update_all(fn.copy_u("colour", "m"), fn.sum("m", "counts"), recolour)
    return g.ndata["colour"].argmax(dim=1)


nx.set_node_attributes(club, dict.fromkeys(club, "same"), "start")
hashes = nx.weisfeiler_lehman_subgraph_hashes(club, node_attr="start", iterations=3)
ours, theirs = colours(g, 3).tolist(), [hashes[v][-1] for v in range(n)]
assert len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs)))  # the same groups
print(f"The club's {n} members get {len(set(ours))} colours.")

# %% [markdown]
# The colours have a blind spot. In a ring of six and in two triangles, every node has two
# neighbours that look just like itself, so they never differ. No message-passing network can tell
# these nodes apart either, unless their features do.

# %%
shapes = nx.disjoint_union_all([nx.cycle_graph(6), nx.cycle_graph(3), nx.cycle_graph(3)])
rings, tree = minidgl.from_networkx(shapes), minidgl.from_networkx(nx.full_rary_tree(2, 9))
draw(tree, colours(tree, 3), title="Only mirror images share a colour")
draw(rings, colours(rings, 3), title="A ring or a triangle? They cannot tell")
plt.show()
assert len(colours(rings, 10).unique()) == 1

# %% [markdown]
# ## Exercise
#
# Find the connected components of a graph in which every edge has its opposite: label each node
# with the smallest id that it can reach. Start from `g.nodes()`, the ids. Mind the node without
# edges: the reducer gives it 0, which is not its label.


# %%
def components(g):
    raise NotImplementedError


# %%
def check(answer):
    pieces = nx.empty_graph(10)
    pieces.add_edges_from([(0, 7), (7, 3), (3, 8), (8, 9), (1, 4), (4, 6), (2, 6)])
    expected = [min(nx.node_connected_component(pieces, v)) for v in range(10)]
    found = answer(minidgl.from_networkx(pieces))
    assert torch.is_tensor(found), "Return a tensor, such as a field of g.ndata."
    assert found.tolist() == expected, f"Expected {expected}, got {found.tolist()}."


grade(components, check)
