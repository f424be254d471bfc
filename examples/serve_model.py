"""Score graphs with the model that `export_model.py` wrote, where minidgl is not installed.

python examples/serve_model.py FOLDER
"""

import argparse
from pathlib import Path

import onnxruntime
import torch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compile", action="store_true", help="run AOTInductor's build too")
    args = parser.parse_args()

    program = torch.export.load(args.folder / "model.pt2").module()
    session = onnxruntime.InferenceSession(args.folder / "model.onnx")
    servers = {
        "torch": lambda inputs: program(*inputs.values()),
        "ONNX Runtime": lambda inputs: torch.from_numpy(
            session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
        ),
    }
    if args.compile:
        from torch._inductor import aoti_load_package

        compiled = aoti_load_package(str(args.folder / "compiled.pt2"))
        servers["AOTInductor"] = lambda inputs: compiled(*inputs.values())

    for inputs, expected in torch.load(args.folder / "requests.pt"):
        for name, serve in servers.items():
            torch.testing.assert_close(serve(inputs), expected, atol=1e-4, rtol=1e-4)
            print(f"{name} agrees on {len(expected)} graphs of {len(inputs['src'])} edges in all")


if __name__ == "__main__":
    main()
