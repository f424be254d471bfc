"""`minidgl.sparse` against dense matrices."""

import copy
import operator
import pickle

import pytest
import torch
from torch import tensor
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import minidgl
import minidgl.function as fn
from minidgl import DGLError, sparse

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rand(*shape):
    return (torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_()


def random(rows=5, columns=6, nnz=12, size=(), repeats=False):
    """A matrix in random order. With `repeats`, half of its entries stand twice."""
    places = torch.randperm(rows * columns)[:nnz]
    places = torch.cat([places, places[::2]]) if repeats else places
    val = rand(len(places), *size)
    return sparse.from_coo(places // columns, places % columns, val, (rows, columns))


def dense(A):
    out = torch.zeros(*A.shape, *A.val.shape[1:], dtype=A.dtype)
    return out.index_put((A.row.long(), A.col.long()), A.val, accumulate=True)


def agrees(function, reference, *inputs):
    """`function` of the inputs is `reference` of their dense forms, and has the right gradients."""

    def of_values(*values):
        pairs = zip(inputs, values)
        out = function(*[v if torch.is_tensor(x) else sparse.val_like(x, v) for x, v in pairs])
        return out if torch.is_tensor(out) else out.to_dense()

    values = [x if torch.is_tensor(x) else x.val for x in inputs]
    expected = reference(*[x if torch.is_tensor(x) else dense(x) for x in inputs])
    assert_close(of_values(*values), expected)
    assert gradcheck(of_values, values, fast_mode=True)
    assert gradgradcheck(of_values, values, fast_mode=True)


kinds = pytest.mark.parametrize(("size", "repeats"), [((), False), ((), True), ((2,), True)])


@kinds
def test_formats(size, repeats):
    A = random(size=size, repeats=repeats)
    agrees(lambda A: A.T, lambda A: A.transpose(0, 1), A)
    agrees(lambda A: A.coalesce(), lambda A: A, A)
    assert A.has_duplicate() == repeats and not A.coalesce().has_duplicate()
    assert A.coalesce().indices().T.tolist() == sorted(map(list, set(zip(*A.indices().tolist()))))
    for make, (indptr, indices, order) in (sparse.from_csr, A.csr()), (sparse.from_csc, A.csc()):
        assert_close(make(indptr, indices, A.val[order], A.shape).to_dense(), dense(A))
    for layout in "coo", "csr", "csc":
        x = getattr(sparse, f"to_torch_sparse_{layout}")(A)
        assert x.layout is getattr(torch, f"sparse_{layout}")
        assert_close(x.detach().to_dense(), dense(A))
        assert_close(sparse.from_torch_sparse(x).to_dense(), dense(A))
    for other in copy.deepcopy(A), pickle.loads(pickle.dumps(A)), A.float().double():
        assert_close(other.to_dense(), dense(A))


def test_gradients_pass_through_torchs_tensors():
    A, weights = random(repeats=True), torch.randn(5, 6)
    for layout in "coo", "csr", "csc":
        convert = getattr(sparse, f"to_torch_sparse_{layout}")
        total = (sparse.from_torch_sparse(convert(A)).to_dense() * weights).sum()
        assert_close(torch.autograd.grad(total, A.val)[0], weights[A.row, A.col].double())


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul])
@kinds
def test_arithmetic(op, size, repeats):
    A, B = random(size=size, repeats=repeats), random(size=size, repeats=repeats)
    D = sparse.diag(rand(5, *size), (5, 6))
    for pair in (
        (A, B),
        (A, sparse.val_like(A, rand(A.nnz, *size))),
        (D, A),
        (D, sparse.diag(rand(5, *size), (5, 6))),
    ):
        agrees(op, op, *pair)
        assert not op(*pair).has_duplicate()
    assert op(D, sparse.diag(D.val, D.shape)).is_diag()


def test_division_keeps_the_order_of_the_entries():
    A, order = random(), torch.randperm(12)
    B = sparse.spmatrix(A.indices()[:, order], rand(12), A.shape)
    assert (A / B).indices().equal(A.indices())
    assert_close((A / B).to_dense(), (dense(A) / dense(B)).nan_to_num())
    assert_close((A / A).val, torch.ones_like(A.val))


@pytest.mark.parametrize("x", [2, 2.5, tensor(2.5)])
def test_numbers_act_on_the_values(x):
    A = random()
    for found, val in (A * x, A.val * x), (x * A, A.val * x), (A / x, A.val / x), (A**x, A.val**x):
        assert found.pattern is A.pattern and found.val.equal(val)
    for op in operator.add, operator.sub, lambda A, x: x + A, lambda A, x: x / A:
        with pytest.raises(TypeError):
            op(A, x)


@pytest.mark.parametrize("shape", [(5, 1), (1, 6), (6,)])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "truediv"])
def test_broadcasting(shape, op):
    def reference(A, v):
        return getattr(operator, op)(A, v[..., None]) * (A != 0)

    agrees(lambda A, v: sparse.sp_broadcast_v(A, v, op), reference, random(size=(2,)), rand(*shape))


@pytest.mark.parametrize("repeats", [False, True])
def test_products_with_dense_matrices(repeats):
    A, heads = random(repeats=repeats), random(size=(2,), repeats=repeats)
    agrees(operator.matmul, operator.matmul, A, rand(6))
    agrees(operator.matmul, operator.matmul, A, rand(6, 3))
    agrees(sparse.bspmm, lambda *x: torch.einsum("lmk,mnk->lnk", *x), heads, rand(6, 3, 2))
    agrees(sparse.sddmm, lambda A, X, Y: A * (X @ Y), A, rand(5, 3), rand(3, 6))
    agrees(sparse.sddmm, lambda A, x, y: A * x.outer(y), A, rand(5), rand(6))
    for B, formula in (A, "ln,lmk,mnk->lnk"), (heads, "lnk,lmk,mnk->lnk"):
        inputs = B, rand(5, 3, 2), rand(3, 6, 2)
        agrees(sparse.bsddmm, lambda *x, f=formula: torch.einsum(f, *x), *inputs)


def test_products_of_sparse_matrices():
    A, square = random(), sparse.diag(rand(6))
    wide, tall = sparse.diag(rand(3), (3, 5)), sparse.diag(rand(4), (6, 4))
    for pair in (A, random(6, 4)), (A, A.T), (A, square), (square, A.T), (wide, A), (A, tall):
        agrees(operator.matmul, operator.matmul, *pair)
    assert (A @ square).pattern is A.pattern and (square @ square.inv()).is_diag()
    agrees(operator.matmul, operator.matmul, random(repeats=True), square)
    for pair in (wide, wide.T), (wide.T, wide), (square, tall):
        agrees(operator.matmul, operator.matmul, *pair)
        assert (pair[0] @ pair[1]).is_diag()


def test_a_product_keeps_entries_that_cancel():
    A = sparse.from_coo([0, 0], [0, 1], tensor([1, -1]))
    C = A @ sparse.from_coo([0, 1], [0, 0], tensor([1, 1]))
    assert C.val.tolist() == [0] and C.dtype is torch.int64


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_product_and_its_gradients(threads, monkeypatch):
    monkeypatch.setattr(minidgl.runtime.threads, "count", lambda: threads)
    A, B = random(300, 200, 4000), random(200, 250, 3000)
    found, expected = (A @ B).to_dense(), dense(A) @ dense(B)
    assert_close(found, expected)
    grads = [torch.autograd.grad(x.square().sum(), [A.val, B.val]) for x in (found, expected)]
    assert_close(*grads)


@pytest.mark.parametrize("dim", [None, 0, 1])
@pytest.mark.parametrize("name", ["sum", "smax", "smin", "smean", "sprod"])
def test_reductions_see_only_stored_entries(name, dim):
    A = random(nnz=5, size=(2,), repeats=True) * -1
    plain = getattr(torch, {"sum": "sum", "smax": "amax", "smin": "amin"}.get(name, name[1:]))
    if dim is None:
        expected = plain(A.val, 0)
    else:
        groups = [A.val[A.indices()[1 - dim] == i] for i in range(A.shape[1 - dim])]
        expected = torch.stack([plain(x, 0) if len(x) else x.sum(0) for x in groups])
    agrees(lambda A: getattr(sparse, name)(A, dim), lambda _: expected, A)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmax(dim):
    def reference(A):
        return A.masked_fill(A == 0, -torch.inf).softmax(dim % 2).nan_to_num()

    agrees(lambda A: A.softmax(dim), reference, random(nnz=7, size=(2,)))


@pytest.mark.parametrize("dim", [0, 1])
def test_parts(dim):
    A, ids = random(nnz=4, size=(2,), repeats=True), tensor([4, 0, 0, 2])
    agrees(lambda A: A.index_select(dim, ids), lambda A: A.index_select(dim, ids), A)
    agrees(lambda A: A.range_select(dim, slice(1, 4)), lambda A: A.narrow(dim, 1, 3), A)
    kept = list(dict.fromkeys([4, 0, 2, *sorted(A.indices()[dim].tolist())]))
    assert A.compact(dim, ids)[1].tolist() == kept
    assert A.compact(dim)[1].equal(A.indices()[dim].unique())
    agrees(lambda A: A.compact(dim, ids)[0], lambda A: A.index_select(dim, tensor(kept)), A)


def test_sampling():
    A = random(nnz=20)
    counts = torch.bincount(A.row, minlength=5)
    for B in A.sample(0, 2), A.T.sample(1, 2).T:
        assert torch.bincount(B.row, minlength=5).equal(counts.clamp(max=2))
        assert B.val.equal(dense(A)[B.row, B.col]) and not B.has_duplicate()
    weighted = sparse.from_coo([0, 0, 0], [0, 1, 2], tensor([1.0, 0.0, 3.0]))
    drawn = weighted.sample(0, 4000, replace=True, bias=True).col
    assert_close(drawn.bincount() / 4000, tensor([0.25, 0, 0.75]), atol=0.04, rtol=0)


def test_no_entries():
    A = sparse.from_coo([], [], shape=(3, 3))
    for B in A + A.T, A * A.T, A @ A, A.softmax(), A.sample(0, 2), A / A.T, A.coalesce():
        assert B.nnz == 0 and B.to_dense().equal(torch.zeros(3, 3))
    assert (A @ torch.ones(3)).equal(torch.zeros(3)) and A.compact(0)[0].shape == (0, 3)


def test_changing_indices_in_place_does_not_reach_the_matrix():
    indices = tensor([[0, 1], [1, 0]])
    A = sparse.spmatrix(indices)
    indices += 7
    A.row.zero_()
    assert A.indices().tolist() == [[0, 1], [1, 0]]


def test_torchs_tensors_share_their_memory_both_ways():
    dense_matrix = dense(random()).detach()
    for layout, index in ("coo", "indices"), ("csr", "col_indices"), ("csc", "row_indices"):
        x = dense_matrix.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
        back = getattr(sparse, f"to_torch_sparse_{layout}")(sparse.from_torch_sparse(x))
        for name in index, "values":
            name = "_" * (layout == "coo") + name
            assert getattr(back, name)().data_ptr() == getattr(x, name)().data_ptr()


def test_a_star_brings_the_public_names_alone():
    assert len(sparse.__all__) == 37 and not {"torch", "ops", "Pattern"} & {*sparse.__all__}


def test_default_values_can_be_changed_and_trained():
    A = sparse.from_coo([0, 1], [1, 0])
    transposed = A.T
    A.val.mul_(3).requires_grad_()
    (transposed @ tensor([1.0, 2.0])).sum().backward()
    assert transposed.val.tolist() == [3, 3] and A.val.grad.tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("product", "whole"), [(operator.matmul, False), (sparse.spmm, True)])
def test_attention_compiles(product, whole):
    A, x = random(6, 6), rand(6, 6)  # square, so that swapped operands would pass the checks

    def attend(x):
        return product(sparse.sddmm(A, x, x.T).softmax(), x)

    expected = attend(x)
    assert_close(torch.compile(attend, backend="eager", fullgraph=whole)(x), expected)


def test_repr():
    assert repr(sparse.identity((2, 3), 1)).splitlines() == [
        "SparseMatrix(indices=tensor([[0, 1],",
        "                             [0, 1]]),",
        "             values=tensor([[1.],",
        "                            [1.]]),",
        "             shape=(2, 3), nnz=2, val_size=(1,))",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: A @ torch.ones(5, 2), r"\(5, 6\).*\(5, 2\)"),
        (lambda A: A @ torch.ones(6, 2, 2), r"\(5, 6\).*\(6, 2, 2\)"),
        (lambda A: A @ random(7, 3), r"\(5, 6\).*\(7, 3\)"),
        (lambda A: A + A.T, r"\(5, 6\).*\(6, 5\)"),
        (lambda A: A * random(size=(2,)), r"\(5, 6\).*\(2,\)"),
        (lambda A: A / random(), "same places"),
        (lambda A: A @ random(6, 3, repeats=True), "B.coalesce"),
        (lambda A: sparse.sddmm(A, rand(5, 2), rand(6, 2)), r"\(5, 2\).*\(6, 2\).*\(5, 6\)"),
        (lambda A: sparse.sp_add_v(A, rand(5)), r"\(5,\).*\(5, 6\)"),
        (lambda A: sparse.val_like(A, rand(3)), r"\(3,\).*\(12,\)"),
        (lambda A: sparse.spmatrix(A.indices(), shape=(2, 2)), r"\(2, 2\).*\(5, 6\)"),
        (lambda A: sparse.spmatrix(A.indices().T), r"\(2, nnz\).*\(12, 2\)"),
        (lambda A: sparse.from_coo([-1], [0]), "ids start at 0"),
        (lambda A: sparse.from_csr([0, 2, 1], [0]), "indptr must rise"),
        (lambda A: sparse.from_csc([0, 1], [0], shape=(1, 3)), r"\(2,\).*\(1, 3\)"),
        (lambda A: sparse.diag(rand(3), (2, 2)), r"\(3,\).*\(2, 2\)"),
        (lambda A: sparse.from_torch_sparse(rand(2, 2)), "layout"),
        (lambda A: sparse.matmul(rand(2, 5), A), "A must be a SparseMatrix"),
        (lambda A: A.index_select(0, [5]), "only 5 rows"),
        (lambda A: sparse.sum(input=A.val), "input must be a SparseMatrix, but is a Tensor"),
        (lambda A: sparse.softmax(A.val), "input must be a SparseMatrix"),
        (lambda A: A @ sparse.to_torch_sparse_coo(A.T), "X must be a dense tensor"),
        (lambda A: A.sum(2), "dim=2"),
        (lambda A: A.inv(), "square diag"),
    ],
)
def test_errors(call, message):
    with pytest.raises(DGLError, match=message):
        call(random(nnz=12))


class TestOfGraphs:
    @pytest.fixture
    def g(self):
        return minidgl.graph(([0, 0, 1, 2, 0], [1, 2, 2, 2, 1]))

    def test_the_adjacency_matrix_passes_messages(self, g):
        g.ndata["x"], g.edata["w"] = torch.randn(3, 4), torch.randn(5)
        for message, weights in (fn.copy_u("x", "m"), None), (fn.u_mul_e("x", "w", "m"), "w"):
            with minidgl.record.calls() as calls:
                g.update_all(message, fn.sum("m", "h"))
                assert (g.adj(eweight_name=weights).T @ g.ndata["x"]).equal(g.ndata["h"])
            assert str(calls[0]) == str(calls[1])
        assert g.adj().T.pattern.reverse is g.topology

    def test_explain_shows_the_messages(self, g):
        A = sparse.val_like(g.adj(), torch.randn(5))
        assert "u_mul_e_sum" in str(minidgl.explain(lambda x: A @ x, torch.randn(3, 2)))
        assert "copy_u_sum" in str(minidgl.explain(lambda x: g.adj().T @ x, torch.randn(3, 2)))

    def test_torchs_products_take_it_and_the_rest_says_what_to_do(self, g):
        A, x = g.adj(), torch.randn(3, 2)
        for product in torch.sparse.mm, torch.spmm, torch.mm, torch.matmul:
            assert_close(product(A, x), dense(A) @ x)
        assert_close(torch.sparse.mm(A, g.adj_external()).to_dense(), dense(A) @ dense(A))
        with pytest.raises(AttributeError, match="adj_external"):
            A.values()
        with pytest.raises(TypeError, match="adj_external"):
            torch.cat([A, A])

    def test_incidence(self, g):
        out, into = (torch.eye(3)[ids].T for ids in g.edges())
        for kind, expected in ("in", into), ("out", out), ("both", into - out):
            assert g.inc(kind).to_dense().equal(expected)
        assert g.inc("both").nnz == 8
        pairs = minidgl.heterograph({("a", "r", "b"): ([0, 1], [1, 0])})
        with pytest.raises(DGLError, match="same nodes"):
            pairs.inc("both")

    def test_networkx_of_several_types(self):
        g = minidgl.heterograph({("a", "r", "b"): ([1], [0]), ("b", "s", "b"): ([0], [0])})
        g.nodes["b"].data["x"] = tensor([7])
        found = g.to_networkx(["x"], eid_attr="eid")
        assert dict(found.nodes) == {
            0: {"ntype": "a"},
            1: {"ntype": "a"},
            2: {"ntype": "b", "x": 7},
        }
        assert list(found.edges(data=True)) == [
            (1, 2, {"eid": 0, "etype": ("a", "r", "b")}),
            (2, 2, {"eid": 1, "etype": ("b", "s", "b")}),
        ]
        with pytest.raises(DGLError, match="'y'"):
            g.to_networkx(["y"])
