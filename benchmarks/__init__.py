"""Checks minidgl against DGL and PyG, then times all three. Run `python -m benchmarks --help`."""

import os
import warnings

os.environ.setdefault("DGLBACKEND", "pytorch")
warnings.filterwarnings("ignore", "Sparse (CS[RC] tensor support|invariant checks)")

HEADS = 4  # wherever a case has attention heads
