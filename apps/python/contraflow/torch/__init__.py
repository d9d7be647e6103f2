"""The kernels as PyTorch ops with autograd, and `accelerate`, which puts them into a model.

They run on PyTorch's own threads, take tensors of any strides, and follow CPU autocast.
"""

from ._accelerate import Part, Report, accelerate
from ._attention import attention
from ._delta_rule import gated_delta_rule
from ._head import head_loss
from ._linear import Adapter, linear
from ._rows import activate, gated_activate, layer_norm, rms_norm

__all__ = [
    "Adapter",
    "Part",
    "Report",
    "accelerate",
    "activate",
    "attention",
    "gated_activate",
    "gated_delta_rule",
    "head_loss",
    "layer_norm",
    "linear",
    "rms_norm",
]
