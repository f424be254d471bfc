"""What packages do with DGL as they are imported, and the small names that they use."""

import dgl
import pytest
import torch

import minidgl


def test_registering_with_an_absent_part_does_nothing():
    from dgl._ffi.function import _init_api
    from dgl._ffi.object import ObjectBase, register_object
    from dgl.distributed import rpc
    from dgl.storages import FeatureStorage, register_storage_wrapper

    class Ask(rpc.Request): ...

    rpc.register_service(990001, Ask, rpc.Response)
    dgl.distributed.register_service(990002, Ask)
    _init_api("mine.capi")

    class Storage(FeatureStorage): ...

    class Thing(ObjectBase): ...

    assert register_storage_wrapper(dict)(Storage) is Storage
    assert register_object(Thing) is register_object("mine.Thing")(Thing) is Thing
    assert dgl.register_func(len) is dgl.register_func("mine")(len) is len
    for use in Ask, dgl.distributed.initialize:
        with pytest.raises(minidgl.DGLError, match="DistDGL"):
            use()


def test_a_constant_is_its_value():
    from dgl.distributed.constants import DEFAULT_ETYPE, DEFAULT_NTYPE
    from dgl.distributed.partition import RESERVED_FIELD_DTYPE

    g = dgl.graph(([0], [1]))
    assert g.ntypes == [DEFAULT_NTYPE] and g.canonical_etypes == [DEFAULT_ETYPE]
    assert RESERVED_FIELD_DTYPE[dgl.NID] is torch.int64 and slice(None) == dgl.base.SLICE_FULL
    assert dgl.distributed.dist_context.INITIALIZED is False


@pytest.mark.parametrize("use", [bool, list, lambda x: x == 1, lambda x: x != 1, lambda x: 1 in x])
def test_a_variable_without_a_value_cannot_be_compared(use):
    from dgl.distributed.role import CUR_ROLE

    with pytest.raises(minidgl.DGLError, match="DistDGL"):
        use(CUR_ROLE)


def test_a_batch_has_its_private_type():
    g = dgl.heterograph({("a", "x", "b"): ([0, 1], [1, 0]), ("bb", "y", "bb"): ([0], [1])})
    g.ndata["h"] = {ntype: torch.ones(2) for ntype in g.ntypes}
    scale = {("a", "x", "b"): 2, ("bb", "y", "bb"): 3}
    for etype in scale:
        g.update_all(
            lambda edges: {"m": edges.src["h"] * scale[edges._etype]},
            lambda nodes: {"s": nodes.mailbox["m"].sum(1) * len(nodes._ntype)},
            etype=etype,
        )
    assert {ntype: x.tolist() for ntype, x in g.ndata["s"].items()} == {"b": [2, 2], "bb": [0, 6]}


@pytest.mark.parametrize(
    ("how", "expected"),
    {
        "sum": [4, 6],
        "mean": [2, 3],
        "max": [3, 4],
        "min": [1, 2],
        "stack": [[1, 3], [4, 2]],
    }.items(),
)
def test_get_aggregate_fn(how, expected):
    aggregate = dgl.nn.pytorch.hetero.get_aggregate_fn(how)
    parts = [torch.tensor([1.0, 4.0]), torch.tensor([3.0, 2.0])]
    assert aggregate(parts, "user").tolist() == expected and aggregate([], "user") is None


def test_dgl_sparse_is_ours():
    import dgl.sparse as dglsp
    from dgl.sparse.matmul import matmul

    assert dglsp is minidgl.sparse and matmul is dglsp.matmul
    assert isinstance(dgl.graph(([0], [1])).adj(), dglsp.SparseMatrix)
