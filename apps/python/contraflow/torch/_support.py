"""What the custom ops share: PyTorch's threads, layouts, and gradients that may be unwanted."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native, ops
from .._errors import UsageError


class _OpenMpContext(ops.Context):
    """Has no threads of its own if PyTorch's OpenMP can be reached."""

    def __init__(self, threads: int) -> None:
        # This searches the libraries that PyTorch has linked.
        parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
        address = None if parallel is None else ctypes.cast(parallel, ctypes.c_void_p).value
        self._session = _native.Session(threads, "", address or 0)


_context_of = functools.cache(_OpenMpContext)


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def threads() -> ops.Context:
    """Every op enters it."""
    if is_forward_mode():  # PyTorch would take the tangents of a custom op for zero
        raise UsageError("our ops have no forward-mode derivatives")
    return _context_of(torch.get_num_threads())


def custom_op(function: Callable[..., Any]) -> Any:
    """Registers `_name` as `torch.ops.contraflow.name`."""
    name = f"contraflow::{function.__name__.removeprefix('_')}"
    return torch.library.custom_op(name, function, mutates_args=(), device_types="cpu")


def require_shapes(op: str, condition: bool, *tensors: Tensor) -> None:
    """For what the kernels cannot check, since they see only rows and columns."""
    if not condition:
        shapes = ", ".join(str(list(x.shape)) for x in tensors)
        raise UsageError(f"{op}: these shapes do not fit together: {shapes}")


def rows(x: Tensor) -> Tensor:
    """`x` itself if the kernels can read it where it lies, and else a copy."""
    if x.is_contiguous():
        return x
    strides = [
        (size, stride) for size, stride in zip(x.shape[:-1], x.stride(), strict=False) if size != 1
    ]
    nested = all(
        outer[1] == inner[0] * inner[1] for outer, inner in zip(strides, strides[1:], strict=False)
    )
    even = x.stride(-1) == 1 and nested and strides[-1][1] >= x.shape[-1]
    return x if even else x.contiguous()


def heads_in_rows(x: Tensor) -> Tensor:
    """From [batch, length, heads, size] to [batch, length, heads * size]."""
    return rows(x.flatten(2))


def weights(w: Tensor) -> Tensor:
    """The same for a matrix, which the kernels can also read transposed."""
    return w if w.is_contiguous() or w.t().is_contiguous() else rows(w)


def autocast(x: Tensor) -> Tensor:
    """The input of a product, in the type that PyTorch's own would take it in."""
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


def new_seed(dropout: float) -> Tensor | None:
    """From PyTorch's generator, so that manual_seed and gradient checkpointing hold."""
    return torch.randint(2**62, (), device="cpu") if dropout else None


def seed_of(seed: Tensor | None) -> int:
    return 0 if seed is None else int(seed)


def blank_gradients(wanted: Sequence[bool], *inputs: Any) -> list[Tensor]:
    """A custom op cannot return None, so a VJP returns only the gradients that are wanted."""
    return [x.new_empty(x.shape) for x, wants in zip(inputs, wanted, strict=True) if wants]


def spread(wanted: Sequence[bool], gradients: Sequence[Tensor], absent: Any = None) -> list[Any]:
    """Puts those back in their places."""
    left = iter(gradients)
    return [next(left) if wants else absent for wants in wanted]


def gradients_through(vjp: Any, ctx: Any, count: int, *arguments: Any) -> tuple[Any, ...]:
    """What autograd expects of an op whose first `count` inputs have gradients."""
    wanted = list(ctx.needs_input_grad[:count])
    others = [None] * (len(ctx.needs_input_grad) - count)
    return (*spread(wanted, vjp(wanted, *arguments)), *others)


def register_vjp(op: Any, vjp: Any, *, tensors: int, differentiable: int) -> None:
    """For an op with one result, whose VJP takes its first `tensors` inputs, dy and the others."""

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensors])
        ctx.options = inputs[tensors:]

    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        return gradients_through(vjp, ctx, differentiable, *ctx.saved_tensors, dy, *ctx.options)

    vjp.register_fake(lambda wanted, *inputs: blank_gradients(wanted, *inputs[:differentiable]))
    op.register_autograd(backward, setup_context=keep)
