"""The second device: CUDA; the simulator, with MINIDGL_SIMULATE=1; or else None."""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else None  # without an index, as users write it
if os.environ.get("MINIDGL_SIMULATE"):
    DEVICE = "sim"
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for deterministic algorithms
if DEVICE != "cuda":
    os.environ["TRITON_INTERPRET"] = "1"
if DEVICE == "sim":
    from tests.gpu import simulator  # noqa: F401
