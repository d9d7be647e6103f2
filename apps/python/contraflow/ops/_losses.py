"""The losses. Each is a sum, and its VJP returns the loss and then the gradients of that sum."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from .. import _native
from ._calling import (
    Array,
    Floats,
    Gradient,
    Integers,
    Like,
    Precision,
    arrays_of,
    call,
    destinations,
    forward,
    shape_of,
)


class Loss(NamedTuple):
    sum: float
    tokens: int  # or whatever else it has counted

    @property
    def mean(self) -> float:
        return self.sum / self.tokens if self.tokens else 0.0


class CrossEntropyOptions(TypedDict, total=False):
    weights: Floats | None
    soft_targets: Array | None
    softcap: float | None


def _loss(
    op: Callable[..., Any], inputs: Sequence[Any], *gradients: tuple[Gradient, Any]
) -> tuple[Any, ...]:
    places = destinations(*gradients)
    return Loss(*call(op, *inputs, *places)), *arrays_of(places)


def cross_entropy(
    logits: Array, targets: Integers | None, **options: Unpack[CrossEntropyOptions]
) -> Loss:
    """Of the rows whose target is not -100. With soft targets, `targets` may be None."""
    return Loss(*call(_native.cross_entropy, logits, targets, options, None))


def cross_entropy_vjp(
    logits: Array,
    targets: Integers | None,
    *,
    dlogits: Gradient = True,
    **options: Unpack[CrossEntropyOptions],
) -> tuple[Any, ...]:
    """Returns the loss and dlogits."""
    return _loss(_native.cross_entropy, (logits, targets, options), (dlogits, logits))


def head_loss(
    w: Array,
    x: Array,
    targets: Integers | None,
    *,
    precision: Precision = "f32",
    **options: Unpack[CrossEntropyOptions],
) -> Loss:
    """The cross-entropy of x w', without ever holding all those logits."""
    return Loss(*call(_native.head_loss, w, x, targets, precision, options, None, None))


def head_loss_vjp(
    w: Array,
    x: Array,
    targets: Integers | None,
    *,
    precision: Precision = "f32",
    dw: Gradient = True,
    dx: Gradient = True,
    **options: Unpack[CrossEntropyOptions],
) -> tuple[Any, ...]:
    """Returns the loss, dw in f32, and dx."""
    inputs = (w, x, targets, precision, options)
    return _loss(_native.head_loss, inputs, (dw, Like(w, f32=True)), (dx, x))


def token_losses(
    w: Array,
    x: Array,
    targets: Integers,
    *,
    precision: Precision = "f32",
    softcap: float | None = None,
    out: Array | None = None,
) -> Any:
    """Each row's term of `head_loss`. Its VJP is `head_loss_vjp`, with dlosses as the weights."""
    like = Like(x, shape_of(x)[:-1] or (1,), f32=True)
    return forward(_native.token_losses, (w, x, targets, precision, softcap), out, like)


def squared_error(x: Array, target: Array, *, weights: Floats | None = None) -> Loss:
    """Counts elements."""
    return Loss(*call(_native.squared_error, x, target, weights, None, None))


def squared_error_vjp(
    x: Array,
    target: Array,
    *,
    weights: Floats | None = None,
    dx: Gradient = True,
    dtarget: Gradient = False,
) -> tuple[Any, ...]:
    """Returns the loss, dx and dtarget."""
    return _loss(_native.squared_error, (x, target, weights), (dx, x), (dtarget, target))


def binary_cross_entropy(logits: Array, target: Array, *, weights: Floats | None = None) -> Loss:
    """Counts elements."""
    return Loss(*call(_native.binary_cross_entropy, logits, target, weights, None, None))


def binary_cross_entropy_vjp(
    logits: Array,
    target: Array,
    *,
    weights: Floats | None = None,
    dlogits: Gradient = True,
    dtarget: Gradient = False,
) -> tuple[Any, ...]:
    """Returns the loss, dlogits and dtarget."""
    inputs = (logits, target, weights)
    return _loss(_native.binary_cross_entropy, inputs, (dlogits, logits), (dtarget, target))


def kl_divergence(logits: Array, target: Array, *, weights: Floats | None = None) -> Loss:
    """From the softmax of each row of `target` to that of `logits`. Counts rows."""
    return Loss(*call(_native.kl_divergence, logits, target, weights, None, None))


def kl_divergence_vjp(
    logits: Array,
    target: Array,
    *,
    weights: Floats | None = None,
    dlogits: Gradient = True,
    dtarget: Gradient = False,
) -> tuple[Any, ...]:
    """Returns the loss, dlogits and dtarget."""
    inputs = (logits, target, weights)
    return _loss(_native.kl_divergence, inputs, (dlogits, logits), (dtarget, target))
