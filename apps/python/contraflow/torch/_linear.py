"""The linear op, with an optional LoRA adapter."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .. import ops
from ._support import (
    autocast,
    blank_gradients,
    custom_op,
    gradients_through,
    new_seed,
    rows,
    seed_of,
    spread,
    threads,
    weights,
)


class Adapter(NamedTuple):
    """Adds scale dropout(x) a' b' to a linear layer."""

    a: Tensor  # [rank, in]
    b: Tensor  # [out, rank]
    scale: float = 1.0
    dropout: float = 0.0


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    precision: ops.Precision = "f32",
    adapter: Adapter | None = None,
) -> Tensor:
    """x weight' + bias, in the type of x.

    "f32" takes x as it is, so the products of a bfloat16 x are in bf16. "bf16" and "int8" round
    further, in the backward pass too. The weight is never converted as a whole.
    """
    a, b, scale, dropout = adapter or (None, None, 1.0, 0.0)
    return _linear(autocast(x), weight, bias, a, b, new_seed(dropout), scale, dropout, precision)[0]


def _low_rank(a: Tensor, b: Any, seed: Tensor | None, scale: float, dropout: float) -> ops.LowRank:
    return ops.LowRank(rows(a), rows(b), scale, dropout, seed_of(seed))


@custom_op
def _linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    a: Tensor | None,
    b: Tensor | None,
    seed: Tensor | None,
    scale: float,
    dropout: float,
    precision: str,
) -> tuple[Tensor, Tensor]:
    w, bias = weights(weight), None if bias is None else rows(bias)
    chosen = cast(ops.Precision, precision)
    with threads():
        if a is None:
            return ops.matmul(w, rows(x), bias, precision=chosen), torch.empty(
                0, dtype=torch.float32
            )
        adapter = _low_rank(a, b, seed, scale, dropout)
        return ops.lora_matmul(w, adapter, rows(x), bias, precision=chosen)


def _blank_results(
    x: Tensor, weight: Tensor, bias: Any, a: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    u = x.new_empty(0 if a is None else (*x.shape[:-1], a.shape[0]), dtype=torch.float32)
    return x.new_empty(*x.shape[:-1], weight.shape[0]), u


def _blank_gradients(
    wanted: list[bool], dy: Tensor, x: Tensor | None, weight: Tensor, *others: Any
) -> list[Tensor]:
    dx = [dy.new_empty(*dy.shape[:-1], weight.shape[1])] if wanted[0] else []
    return dx + blank_gradients(wanted[1:], weight, *others[:3])


@custom_op
def _linear_vjp(
    wanted: list[bool],
    dy: Tensor,
    x: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    a: Tensor | None,
    b: Tensor | None,
    seed: Tensor | None,
    u: Tensor,
    scale: float,
    dropout: float,
    precision: str,
) -> list[Tensor]:
    gradients = _blank_gradients(wanted, dy, x, weight, bias, a, b)
    dx, dw, dbias, da, db = spread(wanted, gradients, False)
    # Where x was not kept, only its shape and type are read.
    x = dy.new_empty(*dy.shape[:-1], weight.shape[1]) if x is None else rows(x)
    shared = {"precision": precision, "dw": dw, "dbias": dbias, "dx": dx}
    with threads():
        if a is None:
            ops.matmul_vjp(weights(weight), x, rows(dy), **shared)
        else:
            adapter = _low_rank(a, b, seed, scale, dropout)
            ops.lora_matmul_vjp(weights(weight), adapter, x, u, rows(dy), da=da, db=db, **shared)
    return gradients


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, a = inputs[:4]
    reads_x = weight.requires_grad or (a is not None and a.requires_grad)
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(x if reads_x else None, *inputs[1:6], output[1])
    ctx.options = inputs[6:]


def _backward(ctx: Any, dy: Tensor, _: Tensor) -> tuple[Any, ...]:
    return gradients_through(_linear_vjp, ctx, 5, dy, *ctx.saved_tensors, *ctx.options)


_linear.register_fake(_blank_results)
_linear_vjp.register_fake(_blank_gradients)
_linear.register_autograd(_backward, setup_context=_keep)
