"""What all ops share: the context that they run on, and where their results go."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from .. import _native


class Array(Protocol):
    """An array on the CPU: NumPy's, PyTorch's, or any other that speaks DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class Accumulate(NamedTuple):
    """In place of a gradient's array: the gradient is added to what `array` holds."""

    array: Array


Gradient: TypeAlias = bool | Array | Accumulate
"""Where a gradient goes: to a new array if True, nowhere if False, or into the given one."""

Precision: TypeAlias = Literal["f32", "bf16", "int8"]
Integers: TypeAlias = Sequence[int] | Array
Floats: TypeAlias = Sequence[float] | Array
Segments: TypeAlias = Sequence[tuple[int, int]] | Array
"""The first row and the length of each sequence."""

# The sessions of the `with` statements that are open, innermost last.
_entered: ContextVar[tuple[_native.Session, ...]] = ContextVar("contraflow", default=())


class Context:
    """Threads, scratch memory and a SIMD target, for the ops within `with context:`.

    By default it has a thread for each physical core, and the best target. Calls from several
    Python threads take turns on it.
    """

    def __init__(self, threads: int = 0, target: str = "") -> None:
        self._session = _native.Session(threads, target, 0)

    @property
    def threads(self) -> int:
        return self._session.threads

    @property
    def target(self) -> str:
        return self._session.target

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self._session))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])


@functools.cache
def _default_session() -> _native.Session:
    return _native.Session(0, "", 0)


def call(op: Callable[..., Any], *arguments: Any) -> Any:
    entered = _entered.get()
    return op(entered[-1] if entered else _default_session(), *arguments)


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else np.shape(_as_numpy(array))


def _as_numpy(array: Any) -> Any:
    return np.from_dlpack(array) if hasattr(array, "__dlpack__") else array


class Like(NamedTuple):
    """A result that is of the same library as `model`, but has another shape or type."""

    model: Any
    shape: tuple[int, ...] | None = None
    f32: bool = False


def with_columns(model: Array, columns: int, f32: bool = False) -> Like:
    return Like(model, (*shape_of(model)[:-1], columns), f32)


def empty(like: Array | Like) -> Any:
    """A tensor for a tensor, and otherwise a NumPy array."""
    model, shape, f32 = like if isinstance(like, Like) else Like(like)
    shape = shape_of(model) if shape is None else shape
    if hasattr(model, "new_empty"):
        return model.new_empty(shape, dtype=sys.modules["torch"].float32 if f32 else model.dtype)
    return np.empty(shape, model.dtype if isinstance(model, np.ndarray) and not f32 else np.float32)


def forward(op: Callable[..., Any], inputs: Sequence[Any], out: Array | None, like: Any) -> Any:
    result = empty(like) if out is None else out
    call(op, *inputs, result)
    return result


def destinations(*gradients: tuple[Gradient, Any]) -> list[Any]:
    """Each comes with what it should be like, if it is new."""
    return [
        empty(like) if where is True else None if where is False else where
        for where, like in gradients
    ]


def arrays_of(places: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(place.array if isinstance(place, Accumulate) else place for place in places)


def backward(
    op: Callable[..., Any], inputs: Sequence[Any], *gradients: tuple[Gradient, Any]
) -> tuple[Any, ...]:
    places = destinations(*gradients)
    call(op, *inputs, *places)
    return arrays_of(places)
