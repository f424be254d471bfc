# %% [markdown]
# # 3. GCN in four steps
#
# A graph convolutional network (GCN; Kipf and Welling, 2017) gives each node an average of its
# neighbours' features, and multiplies that by learned weights. We reach its formula by starting
# with a plain sum and mending one fault at a time.
#
# From here on, row $v$ of the matrix $A$ marks the nodes that send to $v$. That is the
# transpose of lesson 1's picture, and it makes $AX$ the sum over each node's mailbox.

# %%
import matplotlib.pyplot as plt
import torch
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import record, sparse
from minidgl.nn import GraphConv, SAGEConv
from minidgl.teaching import draw, grade

torch.manual_seed(0)
g = minidgl.graph(([0, 0, 0, 0, 1, 4], [1, 2, 3, 4, 2, 5])).add_reverse_edges()
x = torch.tensor([[8.0], [1.0], [1.0], [1.0], [1.0], [4.0]])  # one feature for each node


def adjacency(g):
    src, dst = g.edges()
    A = torch.zeros(g.num_nodes(), g.num_nodes())
    return A.index_put((dst, src), torch.tensor(1.0), accumulate=True)


def sum_of_senders(g, x):
    with g.local_scope():  # what is stored in here is forgotten afterwards
        g.ndata["h"] = x
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
        return g.ndata["h"]


draw(g, x, title="X: node 0 has 8, node 5 has 4, the rest 1")
plt.show()

# %% [markdown]
# **Step 1: sum the neighbours,** $AX$. The fault is that a node forgets itself: the 8 of node 0 is
# nowhere in its own result.

# %%
A = adjacency(g)
torch.testing.assert_close(sum_of_senders(g, x), A @ x)
print((A @ x).flatten())

# %% [markdown]
# **Step 2: add self-loops,** $\tilde{A}X$ with $\tilde{A} = A + I$. Now the fault is that values
# grow with the degree, and would grow again in every layer.

# %%
g = g.add_self_loop()
A = A + torch.eye(6)
torch.testing.assert_close(sum_of_senders(g, x), A @ x)
print((A @ x).flatten())

# %% [markdown]
# **Step 3: take the mean,** $D^{-1}\tilde{A}X$. $D$ has the degrees $d_v$ on its diagonal. The
# values stay in range. But a hub like node 0, which talks to almost everyone, counts as much as a
# close friend.

# %%
degree = g.in_degrees().float().unsqueeze(1)  # a column, so that it scales rows
mean = A / degree
torch.testing.assert_close(sum_of_senders(g, x) / degree, mean @ x)
print((mean @ x).flatten())

# %% [markdown]
# **Step 4: share the division between both ends,** $SX$ with
#
# $$S = D^{-1/2} \tilde{A} D^{-1/2}$$
#
# An edge $u \to v$ has the weight $1 / \sqrt{d_u d_v}$. Compare column 0 in the last two matrices:
# the hub now speaks more softly.

# %%
S = A / (degree * degree.T).sqrt()
torch.testing.assert_close(sum_of_senders(g, x / degree.sqrt()) / degree.sqrt(), S @ x)
assert (S[1:5, 0] < mean[1:5, 0]).all()

matrices = {"1. A": A - torch.eye(6), "2. self-loops": A, "3. mean": mean, "4. symmetric": S}
axes = plt.subplots(2, 2, figsize=(4.4, 4.7), sharex=True, sharey=True, layout="constrained")[1]
for ax, (title, matrix) in zip(axes.flat, matrices.items()):
    ax.imshow(matrix.numpy(), cmap="Blues", vmin=0, vmax=1.6)
    ax.set(title=title, xticks=range(6), yticks=range(6))
    for v, u in matrix.nonzero().tolist():
        ax.text(u, v, f"{matrix[v, u]:.2g}".lstrip("0"), ha="center", va="center", size=9, c="k")
ax.figure.supxlabel("sender", size=10)
ax.figure.supylabel("receiver", size=10)
plt.show()

# %% [markdown]
# ## One layer, five ways
#
# Add a matrix of weights $W$, and that is a GCN layer: $H = SXW$. A ReLU goes between layers.

# %%
X, W = torch.randn(6, 3), torch.randn(3, 2)


def with_a_dense_matrix(g, X):
    A = adjacency(g)
    d = A.sum(dim=1, keepdim=True)
    return A / (d * d.T).sqrt() @ X @ W


def with_a_loop(g, X):
    H, d = torch.zeros(g.num_nodes(), 2), g.in_degrees()
    for u, v in zip(*g.edges()):
        H[v] += X[u] @ W / (d[u] * d[v]).sqrt()
    return H


def with_custom_functions(g, X):
    def message(edges):
        return {"m": edges.src["h"] / (edges.src["d"] * edges.dst["d"]).sqrt()}

    def reduce(nodes):
        return {"h": nodes.mailbox["m"].sum(dim=1)}

    with g.local_scope():
        g.ndata["h"], g.ndata["d"] = X @ W, g.in_degrees().float().unsqueeze(1)
        g.update_all(message, reduce)
        return g.ndata["h"]


def with_built_ins(g, X):
    norm = g.in_degrees().float().pow(-0.5).unsqueeze(1)
    return norm * sum_of_senders(g, norm * (X @ W))


def with_sparse_matrices(g, X):
    A = g.adj().T  # stores only the edges; transposed, so that a row is a receiver
    D = sparse.diag(A.sum(1)) ** -0.5
    return D @ A @ D @ X @ W


library = GraphConv(3, 2, weight=False, bias=False)(g, X, weight=W)
ways = with_a_dense_matrix, with_a_loop, with_custom_functions, with_built_ins, with_sparse_matrices
for way in ways:
    torch.testing.assert_close(way(g, X), library)
print("All five agree with minidgl.nn.GraphConv.")

# %% [markdown]
# `explain` takes a whole function or model too, followed by its arguments. Look at the Backward
# stage. Training sends gradients along the same edges the other way, and sums them: the backward
# pass is message passing on the reversed graph.

# %%
minidgl.explain(with_custom_functions, g, X, node=4).show()

# %% [markdown]
# ## Matrices are messages
#
# The two views are one computation. Each entry $S_{vu}$ of a sparse matrix is an edge $u \to v$
# with a weight, and the product $SX$ sends $S_{vu} X_u$ along it and sums the mailbox. minidgl runs
# both on the same kernel, as its record of each call shows. In the explanation, `lhs` is the
# sender's row of $X$, and `rhs` is the entry of $S$.

# %%
A = g.adj().T
D = sparse.diag(A.sum(1)) ** -0.5
S = D @ A @ D
product, of_matrices = S @ x, record.last().kernels

g.ndata["x"], g.edata["s"] = x, S.val  # an entry for each edge, in the edges' order
g.update_all(fn.u_mul_e("x", "s", "m"), fn.sum("m", "h"))
print("S @ x ran", of_matrices, "and update_all ran", record.last().kernels)
assert of_matrices == record.last().kernels and torch.equal(product, g.ndata["h"])

minidgl.explain(lambda: S @ x, node=4).show()

# %% [markdown]
# ## Checking a layer
#
# A wrong layer often runs without any error. `check_layer` tries it on many small graphs. For each
# fault it gives a smallest graph that shows it, and a likely cause. This one has two faults.


# %%
def hasty(g, X):
    return sum_of_senders(g.reverse(), X) / g.in_degrees().unsqueeze(1)


report = minidgl.check_layer(hasty, in_feats=3)
print(report)
assert list(report.failures) == ["locality", "finite"]

# %% [markdown]
# ## Exercise
#
# GraphSAGE needs no self-loops, because a node has a matrix of its own. Write its `forward`:
#
# $$h'_v = \text{own}(h_v) + \text{heard}\left(\frac{1}{d_v} \sum_{u \to v} h_u\right)$$


# %%
class Sage(nn.Module):
    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.own = nn.Linear(in_feats, out_feats)
        self.heard = nn.Linear(in_feats, out_feats, bias=False)

    def forward(self, g, h):
        raise NotImplementedError


# %%
def check(answer):
    layer, sage = answer(3, 2), SAGEConv(3, 2, "mean")
    layer(g.clone(), X)
    sage.fc_self, sage.fc_neigh = layer.own, layer.heard  # each matrix has its own job
    minidgl.check_layer(layer, in_feats=3, reference=sage.forward).require()


grade(Sage, check)
