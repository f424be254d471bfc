"""Imported as `dgl`, this puts minidgl in its own place."""

import sys
from pathlib import Path

if __name__ == "dgl":
    sys.path.append(str(Path(__file__).parents[3]))  # minidgl may be a checkout, not installed
    import minidgl

    del sys.modules["dgl"]
    minidgl.alias_as_dgl()
