"""A second device, `sim`, for machines without a GPU. Importing this changes torch for good.

Its tensors are ordinary ones whose memory happens to be the host's, and the CPU's kernels compute
on them. As on CUDA, `.numpy()` and mixed devices raise, and `waits` lists each call that would
make the host wait. Triton's interpreter runs on it. It has no sparse tensors and no generator.
"""

from importlib.util import find_spec

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
aten, DEVICE, waits = torch.ops.aten, torch.device("sim:0"), []
floats = set()  # the name of each operator that has made a float, and its dtype
CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)
storage_at = torch._C._construct_storage_from_data_pointer
VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "set_", "view_as_real"}
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2"}
WAITING |= {"unique_dim", "unique_consecutive"}


def storage_on_device(host):
    storage = storage_at(host.data_ptr(), DEVICE, host.nbytes())
    storage.host = host
    return storage


def storage_on_host(storage):
    if hasattr(storage, "host"):
        return storage.host
    return storage_at(storage.data_ptr(), torch.device("cpu"), storage.nbytes())


def on_device(x, out=None):
    out = torch._C._acc.create_empty_tensor((0,), x.dtype) if out is None else out
    layout = storage_on_device(x.untyped_storage()), x.storage_offset(), x.shape, x.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU, out, *layout)


def on_host(x):
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not isinstance(x, Tensor) or x.is_cpu:
        return x
    layout = storage_on_host(x.untyped_storage()), x.storage_offset(), x.shape, x.stride()
    return torch.empty(0, dtype=x.dtype, device="cpu").set_(*layout)


def kernel(op, *args, **kwargs):
    name = op.overloadpacket.__name__
    if name in VIEWS:
        return op.redispatch(CPU, *args, **kwargs)
    if name == "_copy_from":
        if args[0].device != args[1].device and args[0].numel():
            waits.append(f"copy to {args[1].device.type}")
        on_host(args[1]).copy_(on_host(args[0]))
        return args[1]
    # Only indices and single numbers may come from the host.
    indexes = name in ("index", "_index_put_impl_")
    for x in tree_leaves(((args[0], args[2:]) if indexes else args, kwargs)):
        if isinstance(x, Tensor) and x.is_cpu and x.dim():
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if (
        name in WAITING
        or (name == "repeat_interleave" and kwargs.get("output_size") is None)
        or (indexes and any(i is not None and (i.is_cpu or i.dtype is torch.bool) for i in args[1]))
    ):
        waits.append(name)
    if name == "remainder":  # a number reaches Python bare, which its tensor overload refuses
        op = torch.remainder
    host = tree_map(on_host, (args, kwargs))
    given = {id(h): x for h, x in zip(tree_leaves(host), tree_leaves((args, kwargs)))}

    def returned(h):
        if h.is_floating_point():
            floats.add((name.rstrip("_"), h.dtype))
        x = given.get(id(h))  # an argument that was written to, and perhaps resized
        return x if x is not None and x.shape == h.shape else on_device(h, x)

    return tree_map_only(Tensor, returned, op(*host[0], **host[1]))


def lstm_cell(from_input, from_state, c, input_bias=None, state_bias=None):
    gates = from_input + from_state + (0 if input_bias is None else input_bias + state_bias)
    i, f, new, o = gates.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * new.tanh()
    return o.sigmoid() * c.tanh(), c, gates


def gru_cell(from_input, from_state, h, input_bias=None, state_bias=None):
    a = (from_input + (0 if input_bias is None else input_bias)).chunk(3, 1)
    b = (from_state + (0 if state_bias is None else state_bias)).chunk(3, 1)
    new = (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh()
    return new + (a[1] + b[1]).sigmoid() * (h - new), new


def autocast(op, dtype):
    def cast(x):
        return x.to(dtype) if x.dtype in (torch.float16, torch.float32) else x

    def call(*args, **kwargs):
        with torch.autocast("sim", enabled=False):
            return op(*tree_map_only(Tensor, cast, args), **kwargs)

    return call


everything, some = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
everything.fallback(kernel, "PrivateUse1")
some.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")  # the CPU has neither
some.impl("_thnn_fused_gru_cell", gru_cell, "AutogradPrivateUse1")

# From CUDA's lists in ATen/autocast_mode.h. Unlike the CPU's, they widen sums, powers and softmax.
torch.sim.get_amp_supported_dtype = lambda: [torch.float16]
everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for dtype, names in {
    torch.float16: "linear matmul mm bmm mv addmm einsum prelu",
    torch.float32: "exp expm1 log log1p reciprocal rsqrt pow.Tensor_Scalar softplus layer_norm "
    "cosine_similarity logsumexp softmax.int linalg_vector_norm sum sum.dim_IntList",
}.items():
    for name in names.split():
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        some.impl(op, autocast(op, dtype), "AutocastPrivateUse1")

# Deep copies and unpickling would ask for an allocator, which Python cannot give.
clone = torch.UntypedStorage.clone
torch.UntypedStorage.clone = lambda storage: (
    storage_on_device(clone(storage_on_host(storage)))
    if storage.device == DEVICE
    else clone(storage)
)
torch.serialization.register_package(
    0, lambda _: None, lambda host, where: storage_on_device(host) if "sim" in where else None
)

if find_spec("triton"):
    from triton.runtime.interpreter import GridExecutor

    def launch(executor, *args, interpret=GridExecutor.__call__, **kwargs):
        if any(isinstance(x, Tensor) and x.is_cpu for x in tree_leaves(args)) != args[0].is_cpu:
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        return interpret(executor, *tree_map(on_host, args), **kwargs)

    GridExecutor.__call__ = launch
