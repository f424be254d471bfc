"""A custom reducer under `torch.export`, where there are no degrees to make buckets of."""

import torch

from minidgl.base import DGLError
from minidgl.compiler import primitives
from minidgl.compiler.ir import ordered
from minidgl.compiler.reduction import Reduction
from minidgl.compiler.tape import PerBucket, Step, Tape
from minidgl.compiler.tracer.message import MessageTrace
from minidgl.core import messages
from minidgl.core.reference import aligned
from minidgl.core.udf import Fields, MessageFn, NodeFn, Selection
from minidgl.record import Call, name_of
from minidgl.structure.traced_topology import Traced

# Arithmetic on the degree is exported as it is. A test of it must hold for all of these.
_DEGREES = [*range(1, 2**16), *[2**power for power in range(16, 32)]]


def update_all(on: Selection, message: MessageFn, reduce: NodeFn, call: Call) -> Fields:
    """The messages as they are written, and the reducer as passes over them."""
    sent, old = messages.apply_edges(on, message, call), on.topology
    on = on._replace(topology=Traced(old.src, old.dst, old.num_src, old.num_dst))
    trace = MessageTrace(on, call)
    return _Exported(on, trace, trace.adopt(sent), reduce).run()


class _Exported(Reduction):
    """Whatever would need a real bucket raises."""

    too_many = "an exported program needs np.log and the like, not math"

    def bucket_sizes(self) -> tuple[list[int], list[int]]:
        return _DEGREES, _DEGREES

    def most_runs(self) -> int:
        return 0

    def can_compute(self, numbers: PerBucket) -> bool:
        return numbers.formula is not None

    def can_run(self, step: Step | None) -> bool:
        """No dropout, selection or RNN."""
        ops = ordered([step.values[0].definition]) if step and step.values else []
        funcs = {getattr(op.attr, "func", None) for op in ops}
        return step is not None and not funcs & {primitives.window, primitives.recurrent}

    def _messages(self) -> tuple:
        raise DGLError(
            f"The reducer {name_of(self.reduce)!r} cannot be exported, because it needs degree "
            f"buckets.\n{self.message.call.stops[-1]}"
        )

    def fused(self, tape: Tape, outputs: dict[str, int]) -> Fields:
        frame, reached, fields = self.on.dst, self.on.topology.degrees("v") > 0, {}
        for name, x in super().fused(tape, outputs).items():
            others = frame.initial(name, x, 0, frame.rows) if frame.initializers else 0
            fields[name] = torch.where(aligned(reached, x.dim()), x, others).to(x.dtype)
        return fields
