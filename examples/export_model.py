"""Train a model of small graphs, and export it for `serve_model.py`, which needs no minidgl.

python examples/export_model.py FOLDER
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import minidgl
from minidgl.serving import TensorModel, export


class Model(nn.Module):
    """Custom message and reduce functions, a layer of the library, and a readout."""

    def __init__(self, width=16):
        super().__init__()
        self.embed, self.edge = nn.Linear(3, width), nn.Linear(2 * width + 1, width)
        self.conv, self.out = minidgl.nn.SAGEConv(width, width, "mean"), nn.Linear(width, 1)

    def message(self, edges):
        joined = torch.cat([edges.src["h"], edges.dst["h"], edges.data["length"]], dim=1)
        return {"m": self.edge(joined).relu()}

    def reduce(self, nodes):
        return {"h": nodes.data["h"] + nodes.mailbox["m"].sum(dim=1)}

    def forward(self, g):
        with g.local_scope():
            g.ndata["h"] = self.embed(g.ndata["atom"])
            g.update_all(self.message, self.reduce)
            g.ndata["h"] = self.conv(g, g.ndata["h"]).relu()
            return self.out(minidgl.sum_nodes(g, "h")).squeeze(1)


def molecules(count, most=20):
    graphs = []
    for nodes in torch.randint(5, most, (count,)).tolist():
        g = minidgl.add_reverse_edges(minidgl.rand_graph(nodes, nodes))
        g.ndata["atom"], g.edata["length"] = torch.rand(nodes, 3), torch.rand(g.num_edges(), 1)
        graphs.append(g)
    return minidgl.batch(graphs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compile", action="store_true", help="for AOTInductor too; needs C++")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = Model()
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for step in range(201):  # learn each graph's total length
        g = molecules(16)
        loss = (model(g) - minidgl.sum_edges(g, "length").squeeze(1)).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 50 == 0:
            print(f"step {step}: mean error {loss:.2f}")

    fields = {"ndata": ["atom"], "edata": ["length"]}
    program = export(model.eval(), g, ndata=fields["ndata"], edata=fields["edata"])
    torch.export.save(program, args.folder / "model.pt2")
    names = ["src", "dst", "atom", "length", "num_nodes"]
    torch.onnx.export(program, f=args.folder / "model.onnx", input_names=names, verbose=False)
    if args.compile:
        from torch._inductor import aoti_compile_and_package

        aoti_compile_and_package(program, package_path=str(args.folder / "compiled.pt2"))

    # Requests of other sizes, with the answers that the server should give.
    wrapped = TensorModel(model, **fields, batched=True)
    batches = molecules(1), molecules(3, most=300), molecules(100)
    requests = [(dict(zip(names, wrapped.inputs(g))), model(g).detach()) for g in batches]
    torch.save(requests, args.folder / "requests.pt")


if __name__ == "__main__":
    main()
