"""Attention and the recurrences.

They take [rows, width], which is one sequence unless `segments` says otherwise, or
[batch, length, width], which is a sequence for each item.
"""

from typing import Any, TypedDict, Unpack

from .. import _native
from .._errors import UsageError
from ._calling import (
    Array,
    Gradient,
    Like,
    Segments,
    backward,
    empty,
    forward,
    shape_of,
    with_columns,
)


class AttentionOptions(TypedDict, total=False):
    causal: bool
    scale: float | None
    window: int | None
    softcap: float | None
    dropout: float
    seed: int
    segments: Segments | None
    key_segments: Segments | None
    mask: Array | None


class GatedDeltaOptions(TypedDict, total=False):
    key_heads: int | None
    scale: float | None
    normalize: bool
    epsilon: float
    segments: Segments | None


def _sequences(x: Array, segments: Segments | None) -> Segments | None:
    shape = shape_of(x)
    if len(shape) not in (2, 3):
        raise UsageError(f"expected [rows, width] or [batch, length, width], not {list(shape)}")
    if segments is not None or len(shape) == 2:
        return segments
    return [(item * shape[1], shape[1]) for item in range(shape[0])]


def _attention_options(q: Array, k: Array, heads: int, given: AttentionOptions) -> dict[str, Any]:
    options = {**given, "heads": heads, "segments": _sequences(q, given.get("segments"))}
    if given.get("segments") is None:
        options["key_segments"] = _sequences(k, given.get("key_segments"))
    return options


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    heads: int,
    out: Array | None = None,
    **options: Unpack[AttentionOptions],
) -> tuple[Any, Any]:
    """Returns softmax(scale q k') v for each head, and log_sum_exp for the VJP.

    The heads lie side by side in each row. It is causal by default.
    """
    width = shape_of(q)[-1] * shape_of(v)[-1] // max(shape_of(k)[-1], 1)
    log_sum_exp = empty(with_columns(q, heads, f32=True))
    inputs = (q, k, v, _attention_options(q, k, heads, options), log_sum_exp)
    return forward(_native.attention, inputs, out, with_columns(q, width)), log_sum_exp


def attention_vjp(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    log_sum_exp: Array,
    dout: Array,
    *,
    heads: int,
    dq: Gradient = True,
    dk: Gradient = True,
    dv: Gradient = True,
    **options: Unpack[AttentionOptions],
) -> tuple[Any, ...]:
    """Returns dq, dk and dv."""
    inputs = (q, k, v, out, log_sum_exp, dout, _attention_options(q, k, heads, options))
    return backward(_native.attention_vjp, inputs, (dq, q), (dk, k), (dv, v))


def gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    beta: Array,
    *,
    out: Array | None = None,
    **options: Unpack[GatedDeltaOptions],
) -> Any:
    """The linear attention of Qwen3.5. `log_decay` and `beta` have a column for each head."""
    options["segments"] = _sequences(v, options.get("segments"))
    return forward(_native.gated_delta_rule, (q, k, v, log_decay, beta, options), out, v)


def gated_delta_rule_vjp(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    beta: Array,
    dy: Array,
    *,
    dq: Gradient = True,
    dk: Gradient = True,
    dv: Gradient = True,
    dlog_decay: Gradient = True,
    dbeta: Gradient = True,
    **options: Unpack[GatedDeltaOptions],
) -> tuple[Any, ...]:
    """Returns dq, dk, dv, dlog_decay and dbeta."""
    options["segments"] = _sequences(v, options.get("segments"))
    gradients = ((dq, q), (dk, k), (dv, v), (dlog_decay, log_decay), (dbeta, beta))
    return backward(
        _native.gated_delta_rule_vjp, (q, k, v, log_decay, beta, dy, options), *gradients
    )


def causal_convolution(
    w: Array,
    x: Array,
    bias: Array | None = None,
    *,
    segments: Segments | None = None,
    out: Array | None = None,
) -> Any:
    """Over time in each channel, for w [taps, channels]."""
    return forward(_native.causal_convolution, (w, x, bias, _sequences(x, segments)), out, x)


def causal_convolution_vjp(
    w: Array,
    x: Array,
    dy: Array,
    *,
    segments: Segments | None = None,
    dw: Gradient = True,
    dbias: Gradient = False,
    dx: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dw, dbias and dx."""
    gradients = ((dw, w), (dbias, Like(w, shape_of(w)[-1:])), (dx, x))
    return backward(_native.causal_convolution_vjp, (w, x, dy, _sequences(x, segments)), *gradients)


def rg_lru(
    decay: Array,
    x: Array,
    input_gate: Array,
    recurrence_gate: Array,
    *,
    segments: Segments | None = None,
    out: Array | None = None,
) -> Any:
    """The gated linear recurrence of RecurrentGemma. Its VJP takes the result."""
    inputs = (decay, x, input_gate, recurrence_gate, _sequences(x, segments))
    return forward(_native.rg_lru, inputs, out, x)


def rg_lru_vjp(
    decay: Array,
    x: Array,
    input_gate: Array,
    recurrence_gate: Array,
    h: Array,
    dh: Array,
    *,
    segments: Segments | None = None,
    sqrt_slope_limit: float | None = None,
    ddecay: Gradient = True,
    dx: Gradient = True,
    dinput_gate: Gradient = True,
    drecurrence_gate: Gradient = True,
) -> tuple[Any, ...]:
    """Returns ddecay, dx, dinput_gate and drecurrence_gate."""
    inputs = (
        decay,
        x,
        input_gate,
        recurrence_gate,
        h,
        dh,
        _sequences(x, segments),
        sqrt_slope_limit,
    )
    gates = ((dinput_gate, input_gate), (drecurrence_gate, recurrence_gate))
    return backward(_native.rg_lru_vjp, inputs, (ddecay, decay), (dx, x), *gates)
