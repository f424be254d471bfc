# %% [markdown]
# # 1. Graphs as arrays, and a first message
#
# A graph is a number of **nodes**, counted from 0, and a list of **edges**. Each edge points
# from a **source** node to a **destination** node, so two lists say it all: edge 0 goes from
# `src[0]` to `dst[0]`, edge 1 from `src[1]` to `dst[1]`, and so on.

# %%
import matplotlib.pyplot as plt
import torch

import minidgl
import minidgl.function as fn
from minidgl.teaching import draw, draw_formats, grade

src = [0, 1, 3, 2, 4, 2, 0]
dst = [2, 2, 2, 3, 3, 4, 1]
g = minidgl.graph((src, dst))
print(g.num_nodes(), "nodes and", g.num_edges(), "edges")

# %% [markdown]
# ## Four ways to write down the same edges
#
# The **adjacency matrix** has a 1 in row `u`, column `v` for each edge u → v. It is mostly
# zeros, so we store only the ones. The two lists above are the **COO** ("coordinate") format.
# **CSR** sorts the edges by source and **CSC** by destination, and an array `indptr` says where
# each node's group of edges begins. Follow one edge's colour through the picture.

# %%
draw_formats(g)
plt.show()

# %% [markdown]
# Message passing keeps asking one question: who sends to this node? CSC answers with one slice.

# %%
indptr, senders, edge_ids = g.adj_tensors("csc")
print("Node 2 hears from", senders[indptr[2] : indptr[3]].tolist())

# %% [markdown]
# ## A first message
#
# Nodes carry **features**: tensors with a row for each node, kept by name in `g.ndata`. (Edges
# have theirs in `g.edata`.) Message passing makes new features from old ones in two steps:
#
# 1. **Message.** Each edge makes a value from what it can see: its source, its destination, itself.
# 2. **Reduce.** Each node finds the values of its incoming edges in its **mailbox**, and combines
#    them into one.
#
# If every node sends a 1 and adds up what it gets, it has counted its incoming edges, which is
# its **in-degree**.

# %%
g.ndata["one"] = torch.ones(g.num_nodes())


def message(edges):
    return {"m": edges.src["one"]}  # one value for each edge


def reduce(nodes):
    return {"degree": nodes.mailbox["m"].sum(dim=1)}  # the mailbox is (nodes, messages)


g.update_all(message, reduce)
print(g.ndata["degree"])
assert torch.equal(g.ndata["degree"], g.in_degrees().float())

draw(g, "degree")
plt.show()

# %% [markdown]
# Neither function has a loop. `message` gets all the edges at once, and `reduce` gets many nodes
# at once: `dim=0` of the mailbox counts nodes, and `dim=1` counts each node's messages. A node
# that gets no message, like node 0, gets 0.
#
# `explain` shows what such a call does, with its real numbers. Click a node, and step through
# the stages. (Backward, and the route under the picture, can wait until lessons 3 and 7.)

# %%
minidgl.explain(g, message, reduce, node=2).show()

# %% [markdown]
# Copying and summing are so common that they are built in. Read this as: copy the field `one` of
# the source `u` into a message `m`, then sum the messages `m` into a field `count`.

# %%
g.update_all(fn.copy_u("one", "m"), fn.sum("m", "count"))
assert torch.equal(g.ndata["count"], g.ndata["degree"])

# %% [markdown]
# ## Exercise
#
# Each node has an age. Return, for each node, the greatest age among the nodes that send to it.
# Store `age` in `g.ndata`, and call `update_all` once.


# %%
def oldest_sender(g, age):
    raise NotImplementedError


# %%
def check(answer):
    found = answer(minidgl.graph((src, dst)), torch.tensor([30.0, 20.0, 50.0, 60.0, 10.0]))
    expected = torch.tensor([0.0, 30.0, 60.0, 50.0, 50.0])
    assert torch.is_tensor(found), "Return a tensor, such as a field of g.ndata."
    assert torch.equal(found, expected), f"Expected {expected.tolist()}, got {found.tolist()}."


grade(oldest_sender, check)
