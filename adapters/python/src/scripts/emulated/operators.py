"""Runs PyTorch's own CUDA operators on the CPU, over the emulated card's memory. Their kernels have no PTX."""

import contextlib
import functools
import warnings
from collections.abc import Iterator

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ..hooks import Object
from . import library, logs_operators

# These have CUDA versions that launch no kernel.
NATIVE = set(
    "_efficientzerotensor _local_scalar_dense _pin_memory _reshape_alias as_strided as_strided_ empty empty_strided "
    "is_pinned is_set_to record_stream resize_ set_ unfold view view_as_complex view_as_real _fused_sdp_choice "
    "_use_cudnn_ctc_loss".split()
)
# These have one version for all devices, which goes on to a kernel or to cuDNN by itself.
SHARED = ["copy_", "convolution", "convolution_backward", "_convolution"]

# Keeps the registrations alive.
registrations: list[torch.library.Library] = []


def run_on_cpu(_: Object) -> None:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    names = [name.removeprefix("aten::") for name in registered if name.startswith("aten::")]
    registrations.append(aten := torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in [name for name in names if name.partition(".")[0] not in NATIVE] + SHARED:
            # This goes past the list of Python's registrations, so that a library may still replace ours.
            aten.m.impl(name, "CUDA", functools.partial(run, name), False)  # type: ignore[union-attr]
    # Dynamo must not trace these functions when compiled code calls an operator eagerly.
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(run.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))
    # PyTorch then takes its plain formulas, which have versions for the CPU.
    torch.backends.cudnn.enabled = False
    for switch in ["flash", "mem_efficient", "cudnn"]:
        getattr(torch.backends.cuda, f"enable_{switch}_sdp")(False)


@functools.cache
def operator(name: str) -> OpOverload:
    packet, _, overload = name.partition(".")
    found: OpOverload = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return found


def run(name: str, *args: Object, **kwargs: Object) -> Object:
    try:
        results = compute(name, args, kwargs)
    except NotImplementedError as error:
        library.lacks(f"the emulator cannot run `aten::{name}` on the CPU: {str(error).splitlines()[0]}".encode())
        raise
    is_transfer = name == "copy_" and not all(x.is_cuda for x in args[:2])
    if logs_operators() and not is_transfer:
        library.ran_on_cpu(name.partition(".")[0].encode())
    return results


def compute(name: str, args: Object, kwargs: Object) -> Object:
    op = operator(name)
    tensors = [x for x in tree_leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
    is_mixed = any(not x.is_cuda and x.dim() for x in tensors)
    if is_mixed and (torch.Tag.pointwise in op.tags or name.endswith("mm")):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU") or widens(name, args):
        return decomposed(op, args, kwargs)

    # A result's tensor may have to grow, so it gets memory of its own.
    outputs = tree_leaves([kwargs.get(parameter.name) for parameter in op._schema.arguments if parameter.is_out])
    twins = {
        id(x): on_host(x).clone() if any(x is out for out in outputs) else on_host(x) for x in tensors if x.is_cuda
    }

    def moved(value: Object) -> Object:
        if isinstance(value, torch.Generator | torch.device):
            return torch.device("cpu") if isinstance(value, torch.device) else None
        return twins.get(id(value), value)

    with random_state_for(op, [args, kwargs]), torch._C._DisableAutocast():
        results = accepting(op, args)(*tree_map(moved, args), **tree_map(moved, kwargs))
    if "convolution" in name and not torch.backends.cudnn.enabled:
        # Only cuDNN keeps the channels last, and Inductor relies on that.
        results = tree_map_only(torch.Tensor, torch.Tensor.contiguous, results)
    for out in (out for out in outputs if id(out) in twins):
        if out.shape != twins[id(out)].shape:
            out.resize_(0).resize_(twins[id(out)].shape)
        on_host(out).copy_(twins[id(out)])
    originals = {id(twins.get(id(x), x)): x for x in tensors}
    return tree_map(lambda value: originals[id(value)] if id(value) in originals else on_device(value), results)


def accepting(op: OpOverload, args: Object) -> Object:
    """The dispatcher gives a number where PyTorch had wrapped one in a tensor, which another overload takes."""
    pairs = zip(op._schema.arguments, args, strict=False)
    is_unwrapped = (str(parameter.type) == "Tensor" and isinstance(x, int | float | complex) for parameter, x in pairs)
    return op.overloadpacket if any(is_unwrapped) else op


def widens(name: str, args: Object) -> bool:
    """True for the forms of softmax that take f16 and give f32, which only CUDA has."""
    is_forward = name in ("_softmax", "_log_softmax")
    return args[2] if is_forward else name.endswith("softmax_backward_data") and args[0].dtype != args[3]


def decomposed(op: OpOverload, args: Object, kwargs: Object) -> Object:
    from torch._decomp import decomposition_table

    if op._schema.overload_name == "dtype" and op.__name__.partition(".")[0] in ("mm", "bmm"):
        return op.overloadpacket(args[0].to(args[2]), args[1].to(args[2]))
    if op not in decomposition_table:
        raise NotImplementedError(f"`{op.name()}` has only a CUDA kernel, which has no PTX")
    return decomposition_table[op](*args, **kwargs)


def on_host(x: torch.Tensor) -> torch.Tensor:
    """A tensor on the CPU that shares the memory of `x`."""
    storage = x.untyped_storage()
    if x.numel() == 0:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu")
    address = library.host_address(storage.data_ptr(), storage.nbytes())
    if not address:
        raise RuntimeError("a CUDA tensor has no memory on the emulated card")
    shared = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), storage.nbytes())
    twin = torch.empty(0, dtype=x.dtype, device="cpu").set_(shared, x.storage_offset(), x.shape, x.stride())
    torch._C._set_conj(twin, x.is_conj())
    torch._C._set_neg(twin, x.is_neg())
    return twin


def on_device(value: Object) -> Object:
    if not isinstance(value, torch.Tensor):
        return value
    result = torch.empty_like(value, device="cuda")
    on_host(result).copy_(value)
    return result


@contextlib.contextmanager
def random_state_for(op: OpOverload, arguments: Object) -> Iterator[None]:
    """Draws random numbers from the state of CUDA's generator, and leaves that of the CPU's as it is."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    given = (x for x in tree_leaves(arguments) if isinstance(x, torch.Generator))
    generator = next(given, torch.cuda.default_generators[0])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())))
        # Offsets are multiples of 4.
        generator.set_offset(generator.get_offset() + 4)
        yield
