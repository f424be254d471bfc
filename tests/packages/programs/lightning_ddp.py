"""Train on two ranks with Lightning's defaults: `lightning_ddp.py nodes|graphs FILE`.

Each rank saves the samples that it saw in each epoch, and its last weights.
"""

import sys

import dgl
import lightning
import torch
from dgl.dataloading import DataLoader, GraphDataLoader, MultiLayerFullNeighborSampler
from dgl.nn import SAGEConv


def made_up(nodes):
    g = dgl.graph(tuple(torch.randint(nodes, (2, 4 * nodes))), num_nodes=nodes)
    g.ndata["x"] = torch.randn(nodes, 3)
    return g


class Model(lightning.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.layer, self.seen = kind, SAGEConv(3, 1, "mean"), [[], []]
        self.g, self.graphs = made_up(40), [(made_up(6), i) for i in range(40)]

    def train_dataloader(self):
        if self.kind == "graphs":
            return GraphDataLoader(self.graphs, batch_size=5, shuffle=True)
        sampler = MultiLayerFullNeighborSampler(1)
        return DataLoader(self.g, self.g.nodes(), sampler, batch_size=5, shuffle=True, use_ddp=True)

    def training_step(self, batch, index):
        g, ids = batch if self.kind == "graphs" else (batch[2][0], batch[1])
        self.seen[self.current_epoch] += ids.tolist()
        loss = self.layer(g, g.srcdata["x"]).square().mean()
        self.log("loss", loss, batch_size=5)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Model(sys.argv[1])
    trainer = lightning.Trainer(
        max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", logger=False
    )
    trainer.fit(model)
    result = {"seen": model.seen, "weights": model.state_dict(), "by": type(model.g).__module__}
    torch.save(result, f"{sys.argv[2]}{trainer.global_rank}")
