"""`backend` and `multiprocessing`."""

import numpy as np
import pytest
import torch

from minidgl import backend
from tests.compat.test_alias import succeeds

X = torch.tensor([[3.0, 1.0, 2.0], [0.5, 4.0, 9.0], [7.0, 6.0, 1.0]])
IDS, CPU = torch.tensor([2, 0]), torch.device("cpu")
UNARY = (
    "asnumpy clone context dtype exp inverse is_tensor ndim rand_shuffle reduce_max reduce_mean "
    "reduce_min reduce_sum shape softmax sqrt tensor unique zerocopy_to_numpy zeros_like"
)
CALLS = [
    *((name, X) for name in UNARY.split()),
    *((name, X, 1) for name in ("cumsum", "max", "mean", "min", "squeeze", "sum", "unsqueeze")),
    *((name, X, X.T) for name in ("allclose", "equal", "floor_div")),
    *((name, [X, X], 1) for name in ("cat", "stack")),
    *((name, X, 2, 1, False) for name in ("topk", "argtopk")),
    *((name, (2, 1), torch.int32, CPU) for name in ("zeros", "ones")),
    *(("tensor", x) for x in (3, [1.5], [X[0, 0], X[1, 1]], np.arange(3))),
    *(
        ("logical_not", X > 2),
        ("logical_and", X > 2, X < 7),
        ("boolean_mask", X, np.array([1, 0, 1])),
    ),
    *(("argsort", X, 0, True), ("sort_1d", IDS), ("nonzero_1d", IDS), ("unique", IDS, True, True)),
    *(("arange", 1, 4), ("full_1d", 2, 7, torch.int32, CPU), ("cpu",), ("device_type", "cpu")),
    *(("as_scalar", IDS[:1]), ("astype", X, torch.int8), ("copy_to", X, CPU), ("clamp", X, 2, 5)),
    *(("gather_row", X, IDS.int()), ("scatter_row", X, IDS, X[:2]), ("slice_axis", X, 1, 1, 3)),
    *(("repeat", X, 2, 0), ("reshape", X, (-1,)), ("split", X, [1, 2], 0), ("swapaxes", X, 0, 1)),
    *(("pad_packed_tensor", X, [1, 2], -1, 3), ("pack_padded_tensor", X, [1, 3, 2])),
    *((name, (2, 3), torch.float32, CPU, 2, 9) for name in ("randint", "uniform")),
    ("zerocopy_from_numpy", X.numpy()),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_tensor_helper_gives_dgls_result(call, dgl):
    name, *args = call
    results = []
    for module in backend, dgl.backend:
        torch.manual_seed(0)
        results.append(getattr(module, name)(*args))
    ours, theirs = results
    if isinstance(theirs, torch.Tensor | np.ndarray | tuple):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        assert ours == theirs


def test_padding_keeps_empty_runs_in_place():
    padded = backend.pad_packed_tensor(torch.tensor([1, 2, 3]), [0, 1, 0, 2], 9)
    assert padded.tolist() == [[9, 9], [1, 9], [9, 9], [2, 3]]
    assert backend.pack_padded_tensor(padded, [0, 1, 0, 2]).tolist() == [1, 2, 3]


@pytest.mark.skipif(torch.multiprocessing.get_all_start_methods()[0] != "fork", reason="needs fork")
def test_a_forked_process_can_use_threads_and_reports_failure():
    succeeds("""
        import torch
        import minidgl.multiprocessing as mp
        from minidgl.multiprocessing import Queue, spawn

        torch.set_num_threads(2)
        torch.ones(2**22).sum()
        queue = Queue()
        works = mp.Process(target=lambda: queue.put(int(torch.ones(2**22).sum())), daemon=True)
        fails = mp.Process(target=lambda: 1 / 0)
        works.start(), fails.start()
        assert queue.get(timeout=60) == 2**22
        works.join(), fails.join()
        assert (works.exitcode, fails.exitcode) == (0, 1)
    """)
