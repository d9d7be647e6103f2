"""From the rows of each sequence to one row. `x` is [rows, width]."""

from typing import Any

from .. import _native
from ._calling import Array, Gradient, Like, Segments, backward, empty, forward, shape_of


def _pooled(segments: Segments, x: Array) -> Like:
    return Like(x, (shape_of(segments)[0], shape_of(x)[-1]))


def segment_sum(segments: Segments, x: Array, *, out: Array | None = None) -> Any:
    return forward(_native.segment_sum, (segments, x), out, _pooled(segments, x))


def segment_sum_vjp(segments: Segments, x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.segment_sum_vjp, (segments, dy), (dx, x))[0]


def segment_mean(segments: Segments, x: Array, *, out: Array | None = None) -> Any:
    return forward(_native.segment_mean, (segments, x), out, _pooled(segments, x))


def segment_mean_vjp(segments: Segments, x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.segment_mean_vjp, (segments, dy), (dx, x))[0]


def segment_max(segments: Segments, x: Array, *, out: Array | None = None) -> Any:
    return forward(_native.segment_max, (segments, x), out, _pooled(segments, x))


def segment_max_vjp(segments: Segments, x: Array, dy: Array, *, dx: Gradient = True) -> Any:
    return backward(_native.segment_max_vjp, (segments, x, dy), (dx, x))[0]


def additive_pooling(
    segments: Segments,
    v: Array,
    keys: Array,
    queries: Array,
    values: Array,
    *,
    out: Array | None = None,
) -> tuple[Any, Any]:
    """Returns each sequence's weighted values, and the weights: softmax(v . tanh(keys + query))."""
    weights = empty(Like(keys, shape_of(keys)[:1], f32=True))
    inputs = (segments, v, keys, queries, values, weights)
    return forward(_native.additive_pooling, inputs, out, _pooled(segments, values)), weights


def additive_pooling_vjp(
    segments: Segments,
    v: Array,
    keys: Array,
    queries: Array,
    values: Array,
    weights: Array,
    dcontext: Array,
    *,
    dv: Gradient = True,
    dkeys: Gradient = True,
    dqueries: Gradient = True,
    dvalues: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dv, dkeys, dqueries and dvalues."""
    inputs = (segments, v, keys, queries, values, weights, dcontext)
    gradients = ((dv, v), (dkeys, keys), (dqueries, queries), (dvalues, values))
    return backward(_native.additive_pooling_vjp, inputs, *gradients)
