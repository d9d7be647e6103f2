"""Keeps a float64 model of transformers in float64.

Its norms, softmax and recurrences cast to float32, and those roundings differ from one CPU to
another. They would count as our error.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def widened(argument: object) -> object:
    return torch.float64 if argument is torch.float32 else argument


class Float64ForFloat32(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.float:
            function = torch.Tensor.double
        keywords = {name: widened(value) for name, value in (kwargs or {}).items()}
        return function(*map(widened, args), **keywords)


def without_narrowing(model: Any) -> AbstractContextManager[object]:
    return Float64ForFloat32() if model.dtype is torch.float64 else nullcontext()
