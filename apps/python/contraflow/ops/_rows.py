"""The ops on each element or each row. A VJP with one gradient returns just that."""

import math
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from .. import _native
from ._calling import Array, Gradient, Integers, Like, backward, empty, forward, shape_of

Activation: TypeAlias = Literal[
    "gelu_tanh", "gelu_erf", "silu", "tanh", "sigmoid", "relu", "relu_squared"
]


class RMSNormOptions(TypedDict, total=False):
    epsilon: float
    unit_offset: bool


class SoftmaxOptions(TypedDict, total=False):
    scale: float
    mask: Array | None
    lengths: Integers | None


class RopeOptions(TypedDict, total=False):
    head_size: int
    rotated_size: int
    interleaved: bool
    base: float
    factor: float
    original_length: float
    low_turns: float
    high_turns: float
    blend: Literal["llama3", "yarn", "yarn_unrounded"]
    gain: float
    turned_share: float


def activate(f: Activation, x: Array, *, out: Array | None = None) -> Any:
    """f(x)."""
    return forward(_native.activate, (f, x), out, x)


def activate_vjp(f: Activation, x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.activate_vjp, (f, x, dy), (dx, x))[0]


def gated_activate(f: Activation, a: Array, b: Array, *, out: Array | None = None) -> Any:
    """f(a) b."""
    return forward(_native.gated_activate, (f, a, b), out, a)


def gated_activate_vjp(
    f: Activation, a: Array, b: Array, dy: Array, *, da: Gradient = True, db: Gradient = True
) -> tuple[Any, ...]:
    """Returns da and db."""
    return backward(_native.gated_activate_vjp, (f, a, b, dy), (da, a), (db, b))


def log_sigmoid(x: Array, *, out: Array | None = None) -> Any:
    """log(sigmoid(x))."""
    return forward(_native.log_sigmoid, (x,), out, x)


def log_sigmoid_vjp(x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.log_sigmoid_vjp, (x, dy), (dx, x))[0]


def softcap(cap: float, x: Array, *, out: Array | None = None) -> Any:
    """cap tanh(x / cap)."""
    return forward(_native.softcap, (cap, x), out, x)


def softcap_vjp(cap: float, x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.softcap_vjp, (cap, x, dy), (dx, x))[0]


def dropout(rate: float, seed: int, x: Array, *, out: Array | None = None) -> Any:
    """x / (1 - rate) where the seed's mask keeps it, and else 0."""
    return forward(_native.dropout, (rate, seed, x), out, x)


def dropout_vjp(rate: float, seed: int, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.dropout_vjp, (rate, seed, dy), (dx, dy))[0]


def rms_norm(
    w: Array, x: Array, *, out: Array | None = None, **options: Unpack[RMSNormOptions]
) -> Any:
    """x / sqrt(mean(x^2) + epsilon) times w, or times 1 + w with `unit_offset`."""
    return forward(_native.rms_norm, (w, x, options), out, x)


def rms_norm_vjp(
    w: Array,
    x: Array,
    dy: Array,
    *,
    dw: Gradient = True,
    dx: Gradient = True,
    **options: Unpack[RMSNormOptions],
) -> tuple[Any, ...]:
    """Returns dw and dx."""
    return backward(_native.rms_norm_vjp, (w, x, dy, options), (dw, w), (dx, x))


def layer_norm(
    gain: Array, bias: Array, x: Array, *, epsilon: float = 1e-5, out: Array | None = None
) -> tuple[Any, Any, Any]:
    """Returns y, and each row's mean and inverse deviation for the VJP."""
    of_rows = Like(x, (math.prod(shape_of(x)[:-1]),), f32=True)
    mean, inverse_deviation = empty(of_rows), empty(of_rows)
    y = forward(_native.layer_norm, (gain, bias, x, epsilon, mean, inverse_deviation), out, x)
    return y, mean, inverse_deviation


def layer_norm_vjp(
    gain: Array,
    x: Array,
    mean: Array,
    inverse_deviation: Array,
    dy: Array,
    *,
    dgain: Gradient = True,
    dbias: Gradient = True,
    dx: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dgain, dbias and dx."""
    inputs = (gain, x, mean, inverse_deviation, dy)
    return backward(_native.layer_norm_vjp, inputs, (dgain, gain), (dbias, gain), (dx, x))


def softmax(x: Array, *, out: Array | None = None, **options: Unpack[SoftmaxOptions]) -> Any:
    """Over each row. Its VJP takes the result."""
    return forward(_native.softmax, (x, options), out, x)


def softmax_vjp(
    y: Array, dy: Array, *, dx: Gradient = True, **options: Unpack[SoftmaxOptions]
) -> Any:
    return backward(_native.softmax_vjp, (y, dy, options), (dx, y))[0]


def log_softmax(x: Array, *, out: Array | None = None) -> Any:
    """Over each row. Its VJP takes the result."""
    return forward(_native.log_softmax, (x,), out, x)


def log_softmax_vjp(y: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.log_softmax_vjp, (y, dy), (dx, y))[0]


def l2_normalize(x: Array, *, epsilon: float = 1e-12, out: Array | None = None) -> Any:
    """Each row over its length, or over epsilon if that is more."""
    return forward(_native.l2_normalize, (x, epsilon), out, x)


def l2_normalize_vjp(x: Array, dy: Array, *, epsilon: float = 1e-12, dx: Gradient = True) -> Any:
    return backward(_native.l2_normalize_vjp, (x, dy, epsilon), (dx, x))[0]


def rope(
    positions: Integers, x: Array, *, out: Array | None = None, **options: Unpack[RopeOptions]
) -> Any:
    """Turns the pairs in each head of each row by that row's position."""
    return forward(_native.rope, (positions, x, options), out, x)


def rope_vjp(
    positions: Integers, dy: Array, *, dx: Gradient = True, **options: Unpack[RopeOptions]
) -> Any:
    return backward(_native.rope_vjp, (positions, dy, options), (dx, dy))[0]
