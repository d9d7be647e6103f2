"""Matrix products, and the lookup of rows."""

from typing import Any, NamedTuple

from .. import _native
from ._calling import (
    Array,
    Gradient,
    Integers,
    Like,
    Precision,
    backward,
    empty,
    forward,
    shape_of,
    with_columns,
)


class LowRank(NamedTuple):
    """An adapter, which adds scale dropout(x) a' b' to a product."""

    a: Array  # [rank, in]
    b: Array  # [out, rank]
    scale: float = 1
    dropout: float = 0
    seed: int = 0


def matmul(
    w: Array,
    x: Array,
    bias: Array | None = None,
    *,
    precision: Precision = "f32",
    out: Array | None = None,
) -> Any:
    """x w' + bias, for w [out, in]."""
    inputs = (w, x, bias, None, precision, None)
    return forward(_native.matmul, inputs, out, with_columns(x, shape_of(w)[0]))


def matmul_vjp(
    w: Array,
    x: Array,
    dy: Array,
    *,
    precision: Precision = "f32",
    dw: Gradient = True,
    dbias: Gradient = False,
    dx: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dw, dbias and dx."""
    gradients = ((dw, w), (dbias, Like(w, shape_of(w)[:1])), (False, None), (False, None), (dx, x))
    dw, dbias, _, _, dx = backward(
        _native.matmul_vjp, (w, x, None, None, dy, precision), *gradients
    )
    return dw, dbias, dx


def lora_matmul(
    w: Array,
    adapter: LowRank,
    x: Array,
    bias: Array | None = None,
    *,
    precision: Precision = "f32",
    out: Array | None = None,
) -> tuple[Any, Any]:
    """`matmul` with an adapter. Returns y, and u = dropout(x) a' for the VJP."""
    u = empty(with_columns(x, shape_of(adapter.a)[0], f32=True))
    inputs = (w, x, bias, adapter._asdict(), precision, u)
    return forward(_native.matmul, inputs, out, with_columns(x, shape_of(w)[0])), u


def lora_matmul_vjp(
    w: Array,
    adapter: LowRank,
    x: Array,
    u: Array,
    dy: Array,
    *,
    precision: Precision = "f32",
    dw: Gradient = False,
    dbias: Gradient = False,
    da: Gradient = True,
    db: Gradient = True,
    dx: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dw, dbias, da, db and dx."""
    gradients = (
        (dw, w),
        (dbias, Like(w, shape_of(w)[:1])),
        (da, adapter.a),
        (db, adapter.b),
        (dx, x),
    )
    return backward(_native.matmul_vjp, (w, x, adapter._asdict(), u, dy, precision), *gradients)


def multi_head_matmul(w: Array, x: Array, *, out: Array | None = None) -> Any:
    """The sum over heads of x[head] w[head]', for w [heads, out, in] and x [rows, heads * in]."""
    return forward(_native.multi_head_matmul, (w, x), out, with_columns(x, shape_of(w)[1]))


def multi_head_matmul_vjp(
    w: Array, x: Array, dy: Array, *, dw: Gradient = True, dx: Gradient = True
) -> tuple[Any, ...]:
    """Returns dw and dx."""
    return backward(_native.multi_head_matmul_vjp, (w, x, dy), (dw, w), (dx, x))


def block_diagonal_matmul(
    w: Array, x: Array, bias: Array | None = None, *, out: Array | None = None
) -> Any:
    """The products of `multi_head_matmul` side by side, plus the bias."""
    heads, width = shape_of(w)[:2]
    return forward(_native.block_diagonal_matmul, (w, x, bias), out, with_columns(x, heads * width))


def block_diagonal_matmul_vjp(
    w: Array,
    x: Array,
    dy: Array,
    *,
    dw: Gradient = True,
    dbias: Gradient = False,
    dx: Gradient = True,
) -> tuple[Any, ...]:
    """Returns dw, dbias and dx."""
    gradients = ((dw, w), (dbias, Like(w, shape_of(dy)[-1:])), (dx, x))
    return backward(_native.block_diagonal_matmul_vjp, (w, x, dy), *gradients)


def batched_matmul(
    a: Array, b: Array, *, scale: float = 1, transposed: bool = False, out: Array | None = None
) -> Any:
    """scale a[i] b[i], for a [items, m, k] and b [items, k, n], or [items, n, k] if transposed."""
    like = with_columns(a, shape_of(b)[-2 if transposed else -1])
    return forward(_native.batched_matmul, (a, b, scale, transposed), out, like)


def batched_matmul_vjp(
    a: Array,
    b: Array,
    dy: Array,
    *,
    scale: float = 1,
    transposed: bool = False,
    da: Gradient = True,
    db: Gradient = True,
) -> tuple[Any, ...]:
    """Returns da and db."""
    return backward(_native.batched_matmul_vjp, (a, b, dy, scale, transposed), (da, a), (db, b))


def embedding(table: Array, tokens: Integers, *, scale: float = 1, out: Array | None = None) -> Any:
    """scale table[tokens]."""
    like = Like(table, (*shape_of(tokens), shape_of(table)[-1]))
    return forward(_native.embedding, (table, tokens, scale), out, like)


def embedding_vjp(
    table: Array,
    tokens: Integers,
    dy: Array,
    *,
    scale: float = 1,
    padding_token: int = -1,
    dtable: Gradient = True,
) -> Any:
    """Returns dtable, in which the row of `padding_token` gets nothing."""
    return backward(_native.embedding_vjp, (tokens, dy, scale, padding_token), (dtable, table))[0]
