"""Save what each case of a program gives, or its traceback: `results.py PROGRAM FILE [FIRST]`.

The weights come from FIRST, the file of an earlier run. A seed would not do: matgl puts its
layers in a set, whose order changes from run to run.
"""

import sys
import traceback
from importlib import import_module

import dgl
import torch


def results(case, first):
    torch.manual_seed(0)
    if isinstance(made := case(), dict):
        return made
    model, samples, call = made
    if isinstance(first, dict):
        weights = {name[7:]: x for name, x in first.items() if name.startswith("weight ")}
        model.load_state_dict(weights)
    found = {f"weight {name}": x.clone() for name, x in model.state_dict().items()}
    torch.manual_seed(1)
    outputs = call(model, samples)
    outputs = [outputs] if torch.is_tensor(outputs) else outputs
    sum((x * torch.randn(x.shape)).sum() for x in outputs).backward()
    found |= {f"output {i}": x.detach() for i, x in enumerate(outputs)}
    grads = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return found | {f"gradient {name}": x for name, x in grads.items()}


if __name__ == "__main__":
    program, file, *earlier = sys.argv[1:]
    first = torch.load(*earlier) if earlier else {}
    found = {"by": dgl.DGLGraph.__module__}
    for case in import_module(program).CASES:
        try:
            found[case.__name__] = results(case, first.get(case.__name__))
        except Exception:
            found[case.__name__] = traceback.format_exc()
    torch.save(found, file)
