"""Trains transformers on CPUs.

The functions here are the trainer. `contraflow.ops` has the kernels for NumPy and DLPack arrays,
and `contraflow.torch` has them for PyTorch.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import ContraflowWarning, Error, StopTraining, UsageError
from ._listener import Step
from ._trainer import Result, classify, embed, evaluate, export, generate, merge, train

if TYPE_CHECKING:
    from . import ops as ops
    from . import torch as torch

__version__: str = _native.version
__all__ = [
    "ContraflowWarning",
    "Error",
    "Result",
    "Step",
    "StopTraining",
    "UsageError",
    "classify",
    "cmake_prefix",
    "embed",
    "evaluate",
    "export",
    "generate",
    "merge",
    "targets",
    "train",
]


def targets() -> list[str]:
    """The SIMD targets that run on this CPU, best first."""
    return _native.targets()


def cmake_prefix() -> Path:
    """Where the C++ library is installed: the folder to add to CMAKE_PREFIX_PATH."""
    return Path(_native.__file__).parent


def __getattr__(name: str) -> Any:
    # These load NumPy and PyTorch, which the trainer does without.
    if name in ("ops", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
