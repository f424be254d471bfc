"""A custom reducer under `torch.export`, where there are no degrees to make buckets of."""

from math import nan

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import messages
from minidgl.core.udf import Fields, MessageFn, NodeFn, Selection
from minidgl.lowering.effects import Effects
from minidgl.lowering.fuser import Fuser
from minidgl.lowering.lazy import Node
from minidgl.lowering.reducers import Reduction
from minidgl.lowering.rules import on_edges
from minidgl.lowering.trace import Trace
from minidgl.record import Call, name_of
from minidgl.structure.frame_edits import initial
from minidgl.structure.traced_topology import Traced

DEGREES = 2**16  # a function of the degree becomes a table of this many numbers


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """The messages as they are written, and the reducer as passes over them."""
    sent, old = messages.apply_edges(on, message, call), on.topology
    on = on._replace(topology=Traced(old.src, old.dst, old.num_src, old.num_dst))
    fuser = Fuser(on.topology, call)
    trace = Trace(fuser, Effects(old.device))
    nodes = {name: on_edges(trace, x) for name, x in sent.items()}
    for node in nodes.values():
        node.lower = lambda node: fuser.term("e", node.tensors[0])
    # Every degree has a bucket, and only the first has a size.
    buckets = list(range(1, DEGREES + 1)), [2, *[nan] * (DEGREES - 1)]
    return _Exported(on, dict(nodes), reduce, fuser, buckets).run()  # type: ignore[arg-type]


class _Exported(Reduction):
    """Whatever would need a real bucket raises."""

    @property
    def batches(self) -> list:
        raise DGLError(
            f"The reducer {name_of(self.reduce)!r} cannot be exported, because it needs degree "
            f"buckets.\n{self.fuser.call.stops[-1]}"
        )

    def _generic(self) -> Fields:
        return self.batches  # type: ignore[return-value]

    def _ask(self, first: object) -> None:
        self.runs[0].trace.stop(
            "an exported program needs np.log and the like, not math", self.reduce
        )

    def _for_all_nodes(self, name: str, node: Node, alone: bool) -> Tensor:
        x, frame = node.term().operands[0].full, self.on.dst
        reached = (self.on.topology.degrees("v") > 0).view(-1, *[1] * len(node.shape))
        others = (
            initial(frame, name, x, 0, frame.rows) if frame.initializers else torch.zeros_like(x)
        )
        return torch.where(reached, x, others)
