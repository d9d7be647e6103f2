"""The gated delta rule."""

from torch import Tensor

from .. import ops
from ._support import (
    blank_gradients,
    custom_op,
    heads_in_rows,
    register_vjp,
    require_shapes,
    rows,
    spread,
    threads,
)


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    *,
    scale: float | None = None,
    normalize: bool = True,
    epsilon: float = 1e-6,
    segments: Tensor | None = None,
) -> Tensor:
    """The linear attention of Qwen3.5.

    q, k, v and the result are [batch, length, heads, size], where q and k may have fewer heads.
    `log_decay` and `beta` are [batch, length, heads]. `segments` is as in `attention`.
    """
    fits = q.dim() == 4 and q.shape == k.shape and q.shape[:2] == v.shape[:2]
    fits = fits and v.shape[:-1] == beta.shape == log_decay.shape
    require_shapes("gated_delta_rule", fits, q, k, v, log_decay, beta)
    return _gated_delta_rule(q, k, v, log_decay, beta, segments, scale, normalize, epsilon)


@custom_op
def _gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    segments: Tensor | None,
    scale: float | None,
    normalize: bool,
    epsilon: float,
) -> Tensor:
    y = v.new_empty(v.shape)
    with threads():
        ops.gated_delta_rule(
            heads_in_rows(q),
            heads_in_rows(k),
            heads_in_rows(v),
            rows(log_decay),
            rows(beta),
            out=y.flatten(2),
            key_heads=k.shape[2],
            segments=segments,
            scale=scale,
            normalize=normalize,
            epsilon=epsilon,
        )
    return y


@custom_op
def _gated_delta_rule_vjp(
    wanted: list[bool],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    segments: Tensor | None,
    dy: Tensor,
    scale: float | None,
    normalize: bool,
    epsilon: float,
) -> list[Tensor]:
    gradients = blank_gradients(wanted, q, k, v, log_decay, beta)
    places = spread(wanted, [gradient.flatten(2) for gradient in gradients], False)
    with threads():
        ops.gated_delta_rule_vjp(
            *map(heads_in_rows, (q, k, v, log_decay, beta, dy)),
            **dict(zip(("dq", "dk", "dv", "dlog_decay", "dbeta"), places, strict=True)),
            key_heads=k.shape[2],
            segments=segments,
            scale=scale,
            normalize=normalize,
            epsilon=epsilon,
        )
    return gradients


_gated_delta_rule.register_fake(lambda q, k, v, *_: v.new_empty(v.shape))
register_vjp(_gated_delta_rule, _gated_delta_rule_vjp, tensors=6, differentiable=5)
