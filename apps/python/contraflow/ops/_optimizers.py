"""The updates of torch.optim, in place, on contiguous arrays of f32."""

from typing import TypedDict, Unpack

from .. import _native
from ._calling import Array, call


class _Rates(TypedDict, total=False):
    learning_rate: float
    weight_decay: float
    gradient_scale: float


class AdamWOptions(_Rates, total=False):
    beta1: float
    beta2: float
    epsilon: float


class SgdOptions(_Rates, total=False):
    momentum: float


def adamw_update(
    value: Array,
    gradient: Array,
    first_moment: Array,
    second_moment: Array,
    *,
    step: int,
    **options: Unpack[AdamWOptions],
) -> None:
    """The moments start as zeros, and `step` counts from 1."""
    call(
        _native.adamw_update,
        value,
        gradient,
        first_moment,
        second_moment,
        {**options, "step": step},
    )


def sgd_update(
    value: Array, gradient: Array, velocity: Array | None = None, **options: Unpack[SgdOptions]
) -> None:
    """A momentum needs a `velocity`, which starts as zeros."""
    call(_native.sgd_update, value, gradient, velocity, options)
