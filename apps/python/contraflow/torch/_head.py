"""The output head of a language model, fused with its loss."""

from typing import Any, Literal, cast

import torch
from torch import Tensor

from .. import ops
from .._errors import UsageError
from ._support import autocast, custom_op, require_shapes, rows, threads, weights

IGNORED = -100


def head_loss(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    *,
    softcap: float | None = None,
    ignore_index: int = IGNORED,
    reduction: Literal["mean", "sum"] = "mean",
    precision: ops.Precision = "f32",
) -> Tensor:
    """cross_entropy(linear(x, weight), targets) in float32, without ever holding all the logits.

    With a softcap, the logits first become softcap tanh(logits / softcap).
    """
    if reduction not in ("mean", "sum"):
        raise UsageError(f"head_loss: the reduction must be 'mean' or 'sum', not {reduction!r}")
    require_shapes("head_loss", targets.dim() == 1 or targets.shape == x.shape[:-1], x, targets)
    counted = targets != ignore_index
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in (x, weight)]
    # Under another ignore_index, a target of -100 is out of range, and -1 has it refused.
    ids = torch.where(counted, targets.clamp(min=-1), IGNORED)
    total = _head_loss(autocast(x), weight, ids, softcap, precision, wanted)[0]
    return total / counted.sum() if reduction == "mean" else total


def _results(x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    wants_dx, wants_dw = others[-1]
    shapes = ((), x.shape if wants_dx else 0, weight.shape if wants_dw else 0)
    total, dx, dw = (x.new_empty(shape, dtype=torch.float32) for shape in shapes)
    return total, dx, dw


@custom_op
def _head_loss(
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    softcap: float | None,
    precision: str,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the gradients with the loss. Later they would cost the logits a second time."""
    total, dx, dw = _results(x, weight, wanted)
    with threads():
        loss = ops.head_loss_vjp(
            weights(weight),
            rows(x),
            targets,
            precision=cast(ops.Precision, precision),
            softcap=softcap,
            dx=wanted[0] and dx,
            dw=wanted[1] and dw,
        )[0]
    return total.fill_(loss.sum), dx, dw


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, dtotal: Tensor, *_: Any) -> tuple[Any, ...]:
    # The saved gradients count as constants, so a second derivative would silently lack terms.
    if torch.is_grad_enabled():
        raise UsageError("head_loss has no second derivative, so create_graph must be False")
    wanted = ctx.needs_input_grad
    pairs = zip(ctx.saved_tensors, wanted, strict=False)
    return *(gradient * dtotal if wants else None for gradient, wants in pairs), *[None] * 4


_head_loss.register_fake(_results)
_head_loss.register_autograd(_backward, setup_context=_keep)
