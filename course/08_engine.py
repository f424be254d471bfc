# %% [markdown]
# # 8. Build your own `update_all`
#
# There is no magic in it. This lesson writes `update_all` in plain torch, in under 50 lines, and
# then opens the real one.
#
# The message step is easy: to give each edge its source's row, index the features by `src`. That
# is called a **gather**. The reduce step is harder, because a mailbox must be one tensor, and nodes
# get different numbers of messages. The way out is to group the nodes by in-degree, into
# **buckets**, and to call the reducer once for each.

# %%
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import matplotlib.pyplot as plt
import torch

import minidgl
import minidgl.function as fn
from minidgl import config, record
from minidgl.core import buckets, engine, messages, reference
from minidgl.teaching import draw, grade, show_source

src, dst = torch.tensor([[0, 1, 3, 2, 4, 0, 5, 1, 2], [2, 2, 2, 3, 3, 1, 4, 5, 5]])
g = minidgl.graph((src, dst))
draw(g, g.in_degrees(), title="Nodes of one in-degree share a bucket")
plt.show()

# %% [markdown]
# ## The whole thing


# %%
def rows(fields, ids):
    return {name: x[ids] for name, x in fields.items()}


def update_all(src, dst, ndata, edata, message, reduce, update=None):
    """The new node fields. `ndata` and `edata` are dicts of tensors."""
    n = len(next(iter(ndata.values())))

    # 1. Message: gather the rows of both ends, and call the function once, on all the edges.
    sent = message(SimpleNamespace(src=rows(ndata, src), dst=rows(ndata, dst), data=edata))

    # 2. Sort the edges by destination. This is lesson 1's CSC.
    edge_ids = dst.argsort(stable=True)
    degrees = dst.bincount(minlength=n)
    starts = degrees.cumsum(dim=0) - degrees

    # 3. Reduce, a bucket at a time. Indexing by a (nodes, degree) table of ids makes the mailbox.
    reduced = {}
    for degree in degrees[degrees > 0].unique().tolist():
        nodes = (degrees == degree).nonzero().flatten()
        table = edge_ids[starts[nodes].unsqueeze(1) + torch.arange(degree)]
        batch = SimpleNamespace(data=rows(ndata, nodes), mailbox=rows(sent, table))
        for name, x in reduce(batch).items():
            if name not in reduced:  # nodes without messages keep these zeros
                reduced[name] = x.new_zeros(n, *x.shape[1:])
            reduced[name][nodes] = x

    # 4. Update: every node, with the reduced fields beside its own.
    return reduced if update is None else update(SimpleNamespace(data=ndata | reduced))


# %% [markdown]
# Try it against the real one, with functions that use everything. Gradients agree too, though we
# wrote no backward pass: autograd knows how to undo indexing.


# %%
def message(edges):
    return {"m": (edges.src["h"] - edges.dst["h"]) * edges.data["w"]}


def reduce(nodes):
    print("  a mailbox of shape", tuple(nodes.mailbox["m"].shape))
    return {"first": nodes.mailbox["m"][:, 0], "total": nodes.mailbox["m"].sum(dim=1)}


def update(nodes):
    return {"h": nodes.data["h"] + nodes.data["first"] * nodes.data["total"]}


torch.manual_seed(0)
h, w = torch.randn(6, 4, requires_grad=True), torch.rand(9, 1)
print("Ours:")
ours = update_all(src, dst, {"h": h}, {"w": w}, message, reduce, update)["h"]
print("minidgl's:")
g.ndata["h"], g.edata["w"] = h, w
g.update_all(message, reduce, update)
theirs = g.ndata["h"]

torch.testing.assert_close(ours, theirs)
torch.testing.assert_close(*(torch.autograd.grad(out.sum(), h) for out in (ours, theirs)))

# %% [markdown]
# ## Now read the real one
#
# `Graph.update_all` hands its edges and fields to this, in `minidgl/core/engine.py`. It makes
# the one choice that ours lacks: a fused kernel for built-ins, lowering for the custom functions
# of lesson 7, or the generic route.

# %%
show_source(engine.update_all)

# %% [markdown]
# The generic route is in `minidgl/core/buckets.py`, and is our version with two savings. It gathers
# a field only when your function reads it. And it sorts the messages once and cuts them into
# buckets, so that the backward pass does not build a whole gradient for every bucket.

# %%
show_source(messages.messages, buckets.reduce_messages, buckets.node_batches)

# %% [markdown]
# ## Down to the arithmetic
#
# The fused route ends in a kernel, and the fast kernels are machine code, into which no debugger
# steps. One switch, `minidgl.config.backend = "reference"`, sends every call down the path that is
# written to be read. Built-ins then end in `minidgl/core/reference.py`. Find its gather and its
# sum.

# %%
show_source(reference.run)

# %% [markdown]
# A breakpoint in that function now fires. This cell stands in for one, and prints the way there.
# With the same switch, custom functions are never lowered, so they take the buckets above.


# %%
def stop_here(*args, **kwargs):
    way.extend(f for f in traceback.extract_stack() if package in Path(f.filename).parents)
    return kernel(*args, **kwargs)


kernel, way, package = reference.run, [], Path(minidgl.__file__).parent
with config.using(backend="reference"):  # the switch, for this block alone
    with mock.patch.object(reference, "run", stop_here):
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
    g.update_all(message, lambda nodes: {"total": nodes.mailbox["m"].sum(dim=1)})

for frame in way:
    print(f"{Path(frame.filename).relative_to(package).as_posix():<22}{frame.name}")
print(f"{'core/reference.py':<22}run")
assert way[0].name == "update_all" and record.last().buckets == 3

# %% [markdown]
# From there, read on in this order. [Architecture](../architecture.md) has the whole map.
#
# | file in `minidgl/` | what it holds |
# | --- | --- |
# | `graph.py` | `ndata`, `edata`, `local_scope` and `update_all` |
# | `core/topology.py` | the edges, with CSR and CSC built on first use |
# | `core/frame.py` | the dicts behind `ndata` and `edata`, which check their number of rows |
# | `core/builtins.py` | the built-ins, each with its plain-torch definition |
# | `core/spmm.py` | gSpMM and gSDDMM |
# | `core/autograd.py` | their backward pass, which is this lesson's exercise |
#
# ## Exercise
#
# A fused kernel must bring its own backward pass. The forward pass is
#
# $$\text{out}_v = \sum_{e \colon u \to v} w_e h_u$$
#
# Given `grad`, the gradient of `out`, return the gradient of `h`. Use one call of this lesson's
# `update_all`, which you get as an argument, and no autograd.


# %%
def backward(update_all, src, dst, w, grad):
    raise NotImplementedError


# %%
def check(answer):
    grad = torch.randn(6, 4)
    out = torch.zeros(6, 4).index_add(0, dst, w * h[src])
    (expected,) = torch.autograd.grad(out, h, grad)
    found = answer(update_all, src, dst, w, grad)
    assert torch.is_tensor(found) and found.shape == h.shape, "Return a tensor shaped like h."
    assert torch.allclose(found, expected, atol=1e-6), (
        "h[u] was used once on each edge out of u, times w. Which way must the gradients travel?"
    )


grade(backward, check)
