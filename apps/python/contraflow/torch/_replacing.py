"""How a module gets a forward method of ours, and when that must give way to its class's own.

Ours look at their module at each call. So a model may still be converted, moved, merged, hooked or
given other adapters afterwards.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from ._support import is_forward_mode

TYPES = (torch.float32, torch.bfloat16, torch.float16)


class Forward(functools.partial[Any]):
    """A function with its module and one setting. A copy of the module binds it anew."""

    @property
    def __signature__(self) -> inspect.Signature:
        # transformers reads from it which inputs a model takes.
        module = self.args[0]
        return inspect.signature(type(module).forward.__get__(module))


def original(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def suits(tensor: Any) -> bool:
    """Whether our ops can take it now. Quantised and distributed tensors are of other classes."""
    if is_forward_mode() or torch._C._are_functorch_transforms_active():
        return False
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
        return False
    return tensor.is_cpu and tensor.dtype in TYPES and tensor.dim() > 0


def is_unobserved(module: Any) -> bool:
    """Whether nobody would miss a call of it."""
    own = module._forward_hooks or module._forward_pre_hooks
    own = own or module._backward_hooks or module._backward_pre_hooks
    shared = hooks._global_forward_hooks or hooks._global_forward_pre_hooks
    shared = shared or hooks._global_backward_hooks or hooks._global_backward_pre_hooks
    forward = module.__dict__.get("forward")
    return not (own or shared) and (forward is None or isinstance(forward, Forward))


def for_plain_calls(method: Callable[..., Tensor | None]) -> Callable[..., Any]:
    """`method` gets only tensors that suit, by position. It may still decline, with None."""
    count = len(inspect.signature(method).parameters) - 2

    @functools.wraps(method)
    def forward(module: Any, setting: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == count and not kwargs and all(suits(x) for x in args)
        result = method(module, setting, *args) if is_plain else None
        return original(module, *args, **kwargs) if result is None else result

    return forward
