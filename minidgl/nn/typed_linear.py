"""Linear layers with a weight for each type of row."""

import torch
from torch import Tensor, nn

from minidgl.base import DGLError, check_option
from minidgl.nn.input_checks import check_count
from minidgl.nn.layer import RELU_GAIN, Layer
from minidgl.nn.second_body import all_finite, can_read_values, may_skip
from minidgl.ops.typed_products import Segments, by_kinds
from minidgl.structure.ids import as_kinds

__all__ = ["TypedLinear", "WeightBasis"]

WIDE = 64  # the width up to which a product is quicker with the zeros between blocks than without


class TypedLinear(Layer):
    """yᵢ = xᵢ W[tᵢ], with a matrix for each of `num_types` types t.

    With `regularizer="basis"`, each matrix is a learnt mix of `num_bases` shared ones. With
    `"bdd"`, it is block-diagonal, of `num_bases` blocks.

    >>> import torch
    >>> TypedLinear(4, 2, num_types=3)(torch.ones(5, 4), torch.tensor([0, 2, 1, 0, 2])).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_size: int,
        out_size: int,
        num_types: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
    ) -> None:
        super().__init__()
        check_option("regularizer", regularizer, (None, "basis", "bdd"))
        check_count("num_types", num_types, 1)
        self.in_size, self.out_size, self.num_types = in_size, out_size, num_types
        self.regularizer, self.num_bases = regularizer, num_bases
        num_bases = num_types if regularizer is None else check_count("num_bases", num_bases, 1)
        if regularizer == "bdd":
            if in_size % num_bases or out_size % num_bases:
                raise DGLError(
                    f"For regularizer='bdd', num_bases={num_bases} must divide both sizes, "
                    f"{in_size} and {out_size}."
                )
            self.submat_in, self.submat_out = in_size // num_bases, out_size // num_bases
            self.W = nn.Parameter(torch.empty(num_types, in_size * self.submat_out))
        else:
            self.W = nn.Parameter(torch.empty(num_bases, in_size, out_size))
        if regularizer == "basis":
            self.coeff = nn.Parameter(torch.empty(num_types, num_bases))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Weights uniform within 1 / √(their inputs), and Glorot coefficients scaled for ReLU."""
        bound = (self.submat_in if self.regularizer == "bdd" else self.in_size) ** -0.5
        nn.init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            nn.init.xavier_uniform_(self.coeff, RELU_GAIN)

    def get_weight(self) -> Tensor:
        """`(num_types, in_size, out_size)`; for `bdd`, a row with all the blocks of each type."""
        return torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W

    def matrices(self, x: Tensor) -> Tensor:
        """The weights as `ops.gather_mm` takes them, for `x` as `rows_for` shapes it."""
        if self.regularizer != "bdd":
            return self.get_weight()
        return widened(self.get_weight().unflatten(1, (-1, self.submat_in, self.submat_out)), x)

    def forward(self, x: Tensor, x_type: Tensor | Segments, sorted_by_type: bool = False) -> Tensor:
        """`(rows, in_size)` and `(rows,)` to `(rows, out_size)`. `sorted_by_type` is not needed."""
        if x.dim() != 2 or x.shape[1] != self.in_size:
            raise DGLError(
                f"x has shape {tuple(x.shape)}, but needs (rows, {self.in_size}), as in_size says."
            )
        if not isinstance(x_type, Segments):
            x_type = as_kinds(x_type, "x_type", x.shape[0], x.device)
        weight = self.matrices(x)
        return by_kinds(rows_for(weight, x), weight, x_type, "x_type").flatten(1)


class WeightBasis(Layer):
    """`num_outputs` tensors of one `shape`, each a learnt mix of `num_bases` shared ones.

    >>> WeightBasis((4, 2), num_bases=3, num_outputs=10)().shape
    torch.Size([10, 4, 2])
    """

    def __init__(self, shape: tuple[int, ...], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        check_count("num_bases", num_bases, 1)
        self.shape, self.num_bases, self.num_outputs = shape, num_bases, num_outputs
        self.weight = nn.Parameter(torch.empty(num_bases, *shape))
        self.w_comp = nn.Parameter(torch.empty(num_outputs, num_bases))
        for weight in self.weight, self.w_comp:
            nn.init.xavier_uniform_(weight, RELU_GAIN)

    def forward(self) -> Tensor:
        """`(num_outputs, *shape)`."""
        return torch.tensordot(self.w_comp, self.weight, 1)


def widened(blocks: Tensor, x: Tensor) -> Tensor:
    """The same block-diagonal matrices, `(types, blocks, in, out)`, in fewer and larger blocks.

    If only one block is left, its axis goes. The zeros between blocks would spread an infinity in
    their input `x`, so that is looked at first, which only the CPU can do without a wait.
    """
    types, count, rows, columns = blocks.shape
    fit = WIDE // max(rows, columns) if x.is_cpu and can_read_values() and may_skip([]) else 1
    joined = max([n for n in range(1, fit + 1) if count % n == 0], default=1)
    if joined > 1 and all_finite([x]):
        blocks = blocks.reshape(types, count // joined, joined, rows, columns)
        blocks = torch.diag_embed(blocks.movedim(2, -1), dim1=2, dim2=4)
        blocks = blocks.reshape(types, count // joined, joined * rows, joined * columns)
    return blocks[:, 0] if blocks.shape[1] == 1 else blocks


def rows_for(weight: Tensor, x: Tensor) -> Tensor:
    """`x` with its rows cut to suit the blocks of `weight`."""
    return x.reshape(x.shape[0], *weight.shape[1:-1])
