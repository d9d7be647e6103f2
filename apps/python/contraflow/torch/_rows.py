"""Norms and activations."""

from typing import Any, cast

import torch
from torch import Tensor

from .. import ops
from ._support import (
    blank_gradients,
    custom_op,
    gradients_through,
    register_vjp,
    require_shapes,
    rows,
    spread,
    threads,
)


def rms_norm(
    x: Tensor, weight: Tensor, epsilon: float = 1e-6, *, unit_offset: bool = False
) -> Tensor:
    """Over the last axis. With `unit_offset` the gain is 1 + weight, as in Gemma."""
    return _rms_norm(x, weight, epsilon, unit_offset)


def layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Over the last axis."""
    return _layer_norm(x, weight, torch.zeros_like(weight) if bias is None else bias, epsilon)[0]


def activate(x: Tensor, function: ops.Activation) -> Tensor:
    """function(x)."""
    return _activate(x, None, function)


def gated_activate(gate: Tensor, up: Tensor, function: ops.Activation = "silu") -> Tensor:
    """function(gate) * up in one pass, which keeps only its inputs for the backward pass."""
    require_shapes("gated_activate", gate.shape == up.shape, gate, up)
    return _activate(gate, up, function)


@custom_op
def _rms_norm(x: Tensor, weight: Tensor, epsilon: float, unit_offset: bool) -> Tensor:
    with threads():
        return ops.rms_norm(rows(weight), rows(x), epsilon=epsilon, unit_offset=unit_offset)


@custom_op
def _rms_norm_vjp(
    wanted: list[bool], x: Tensor, weight: Tensor, dy: Tensor, epsilon: float, unit_offset: bool
) -> list[Tensor]:
    gradients = blank_gradients(wanted, x, weight)
    dx, dw = spread(wanted, gradients, False)
    with threads():
        ops.rms_norm_vjp(
            rows(weight), rows(x), rows(dy), dw=dw, dx=dx, epsilon=epsilon, unit_offset=unit_offset
        )
    return gradients


@custom_op
def _activate(x: Tensor, up: Tensor | None, function: str) -> Tensor:
    f = cast(ops.Activation, function)
    with threads():
        return ops.activate(f, rows(x)) if up is None else ops.gated_activate(f, rows(x), rows(up))


@custom_op
def _activate_vjp(
    wanted: list[bool], x: Tensor, up: Tensor | None, dy: Tensor, function: str
) -> list[Tensor]:
    f = cast(ops.Activation, function)
    gradients = blank_gradients(wanted, x, up)
    dx, dup = spread(wanted, gradients, False)
    with threads():
        if up is None:
            ops.activate_vjp(f, rows(x), rows(dy), dx=dx)
        else:
            ops.gated_activate_vjp(f, rows(x), rows(up), rows(dy), da=dx, db=dup)
    return gradients


_rms_norm.register_fake(lambda x, *_: x.new_empty(x.shape))
_activate.register_fake(lambda x, *_: x.new_empty(x.shape))
register_vjp(_rms_norm, _rms_norm_vjp, tensors=2, differentiable=2)
register_vjp(_activate, _activate_vjp, tensors=2, differentiable=2)


@custom_op
def _layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    with threads():
        return ops.layer_norm(rows(weight), rows(bias), rows(x), epsilon=epsilon)


def _blank_results(x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    mean = x.new_empty(x.shape[:-1].numel(), dtype=torch.float32)
    return x.new_empty(x.shape), mean, torch.empty_like(mean)


@custom_op
def _layer_norm_vjp(
    wanted: list[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    inverse: Tensor,
    dy: Tensor,
) -> list[Tensor]:
    gradients = blank_gradients(wanted, x, weight, bias)
    dx, dgain, dbias = spread(wanted, gradients, False)
    with threads():
        ops.layer_norm_vjp(
            rows(weight), rows(x), mean, inverse, rows(dy), dgain=dgain, dbias=dbias, dx=dx
        )
    return gradients


def _keep_statistics(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[:3], *output[1:])


_layer_norm.register_fake(_blank_results)
_layer_norm_vjp.register_fake(lambda wanted, *inputs: blank_gradients(wanted, *inputs[:3]))
_layer_norm.register_autograd(
    lambda ctx, dy, *_: gradients_through(_layer_norm_vjp, ctx, 3, *ctx.saved_tensors, dy),
    setup_context=_keep_statistics,
)
