"""Attention."""

from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._errors import UsageError
from ._support import (
    autocast,
    blank_gradients,
    custom_op,
    gradients_through,
    heads_in_rows,
    new_seed,
    require_shapes,
    rows,
    seed_of,
    spread,
    threads,
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = True,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    mask: Tensor | None = None,
    segments: Tensor | None = None,
    key_segments: Tensor | None = None,
) -> Tensor:
    """softmax(scale q k') v, in memory that grows linearly with the length.

    All three, and the result, are [batch, length, heads, size]. k and v may have fewer heads than
    q, and another length; the last query then has the position of the last key.

    `mask` is bool, broadcasts to [batch, queries, keys], and shows the keys where it is True. A
    query that sees no key gives zeros. `segments` is [sequences, 2]: the first row and the length
    of each packed sequence, where rows count on through the batch.
    """
    fits = q.dim() == k.dim() == v.dim() == 4 and k.shape[:3] == v.shape[:3]
    require_shapes("attention", fits and q.shape[::3] == k.shape[::3], q, k, v)
    if mask is not None and mask.dtype != torch.bool:
        raise UsageError(f"attention: the mask must be bool, not {mask.dtype}")
    if mask is not None and segments is not None:
        raise UsageError("attention: give a mask or segments, but not both")
    tensors = (
        autocast(q),
        autocast(k),
        autocast(v),
        mask,
        segments,
        key_segments,
        new_seed(dropout),
    )
    return _attention(*tensors, causal, scale, window, softcap, dropout)[0]


def _options(q: Tensor, k: Tensor, mask: Tensor | None, *others: Any) -> dict[str, Any]:
    segments, key_segments, seed, causal, scale, window, softcap, dropout = others
    return {
        "heads": q.shape[2],
        "mask": None if mask is None else rows(mask.expand(*q.shape[:2], k.shape[1])),
        "segments": segments,
        "key_segments": key_segments,
        "seed": seed_of(seed),
        "causal": causal,
        "scale": scale,
        "window": window,
        "softcap": softcap,
        "dropout": dropout,
    }


@custom_op
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    segments: Tensor | None,
    key_segments: Tensor | None,
    seed: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    options = _options(
        q, k, mask, segments, key_segments, seed, causal, scale, window, softcap, dropout
    )
    out = q.new_empty(*q.shape[:3], v.shape[3])
    with threads():
        _, log_sum_exp = ops.attention(
            *map(heads_in_rows, (q, k, v)), out=out.flatten(2), **options
        )
    return out, log_sum_exp


def _blank_results(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(*q.shape[:3], v.shape[3]), q.new_empty(q.shape[:3], dtype=torch.float32)


@custom_op
def _attention_vjp(
    wanted: list[bool],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    segments: Tensor | None,
    key_segments: Tensor | None,
    seed: Tensor | None,
    out: Tensor,
    log_sum_exp: Tensor,
    dout: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    dropout: float,
) -> list[Tensor]:
    options = _options(
        q, k, mask, segments, key_segments, seed, causal, scale, window, softcap, dropout
    )
    gradients = blank_gradients(wanted, q, k, v)
    dq, dk, dv = spread(wanted, [gradient.flatten(2) for gradient in gradients], False)
    q, k, v, out, dout = map(heads_in_rows, (q, k, v, out, dout))
    with threads():
        ops.attention_vjp(q, k, v, out, rows(log_sum_exp), dout, dq=dq, dk=dk, dv=dv, **options)
    return gradients


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:7], *output)
    ctx.options = inputs[7:]


def _backward(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Any, ...]:
    return gradients_through(_attention_vjp, ctx, 3, *ctx.saved_tensors, dout, *ctx.options)


_attention.register_fake(_blank_results)
_attention_vjp.register_fake(lambda wanted, *inputs: blank_gradients(wanted, *inputs[:3]))
_attention.register_autograd(_backward, setup_context=_keep)
