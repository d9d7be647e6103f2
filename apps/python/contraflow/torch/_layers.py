"""Forward methods for the modules of PyTorch, transformers and PEFT."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from ._delta_rule import gated_delta_rule
from ._linear import Adapter, linear
from ._replacing import for_plain_calls, is_unobserved, original, suits
from ._rows import activate, gated_activate, layer_norm, rms_norm

# PyTorch reaches this matrix unit, and our kernels do not.
HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))

ACTIVATIONS: dict[str, ops.Activation] = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu_erf",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu_squared",
}


def activation_of(module: Any) -> ops.Activation | None:
    known = type(module).__module__ in ("transformers.activations", "torch.nn.modules.activation")
    in_place = getattr(module, "inplace", False)
    return ACTIVATIONS.get(type(module).__name__) if known and not in_place else None


def gate_of(mlp: Any) -> ops.Activation | None:
    """None unless the MLP is gated, by a function that can be fused."""
    if hasattr(mlp, "w1"):
        return "silu"
    if not hasattr(mlp, "gate_up_proj") and not hasattr(mlp, "gate_proj"):
        return None
    module = mlp.activation_fn if hasattr(mlp, "gate_up_proj") else mlp.act_fn
    function = activation_of(module)
    return function if function is not None and is_unobserved(module) else None


def matrix_of(module: Any) -> Tensor | None:
    """The weight [out, in] of a plain linear layer."""
    transposed = type(module).__name__ == "Conv1D"
    if (type(module) is not nn.Linear and not transposed) or not suits(module.weight):
        return None
    return module.weight.t() if transposed else module.weight


def is_faster_in_pytorch(x: Tensor, precision: ops.Precision) -> bool:
    in_bf16 = x.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
    return HAS_AMX and in_bf16 and precision != "int8"


@for_plain_calls
def linear_forward(module: Any, precision: ops.Precision, x: Tensor) -> Tensor | None:
    weight = matrix_of(module)
    if weight is None or is_faster_in_pytorch(x, precision):
        return None
    return linear(x, weight, module.bias, precision=precision)


def _adapter_of(module: Any) -> Adapter | None:
    """None unless PEFT's layer has one plain adapter at work."""
    names = module.active_adapters
    if module.disable_adapters or module.merged or len(names) != 1:
        return None
    name = names[0]
    if name not in module.lora_A or name in module.lora_variant:
        return None
    a, b, dropout = module.lora_A[name], module.lora_B[name], module.lora_dropout[name]
    plain = matrix_of(a) is not None and matrix_of(b) is not None and b.bias is None
    if not plain or not all(is_unobserved(part) for part in (a, b, dropout, module.base_layer)):
        return None
    rate = dropout.p if isinstance(dropout, nn.Dropout) and dropout.training else 0.0
    return Adapter(a.weight, b.weight, module.scaling[name], rate)


@for_plain_calls
def lora_forward(module: Any, precision: ops.Precision, x: Tensor) -> Tensor | None:
    weight, adapter = matrix_of(module.base_layer), _adapter_of(module)
    if weight is None or adapter is None or is_faster_in_pytorch(x, precision):
        return None
    return linear(x, weight, module.base_layer.bias, precision=precision, adapter=adapter)


@for_plain_calls
def rms_norm_forward(module: Any, unit_offset: bool, x: Tensor) -> Tensor:
    epsilon = module.eps if hasattr(module, "eps") else module.variance_epsilon
    weight = module.weight if hasattr(module, "weight") else x.new_ones(x.shape[-1])
    return rms_norm(x, weight, epsilon, unit_offset=unit_offset)


@for_plain_calls
def gated_norm_forward(module: Any, _: None, x: Tensor, gate: Tensor) -> Tensor:
    normed = rms_norm(x, module.weight, module.variance_epsilon)
    return gated_activate(gate.to(x.dtype), normed, "silu")


@for_plain_calls
def layer_norm_forward(module: Any, _: None, x: Tensor) -> Tensor:
    return layer_norm(x, module.weight, module.bias, module.eps)


@for_plain_calls
def activation_forward(module: Any, function: ops.Activation, x: Tensor) -> Tensor:
    return activate(x, function)


@for_plain_calls
def gated_mlp_forward(module: Any, _: None, x: Tensor) -> Tensor | None:
    function = gate_of(module)
    if function is None:
        return None
    if hasattr(module, "w1"):
        return module.w2(gated_activate(module.w1(x), module.w3(x), function))
    if hasattr(module, "gate_up_proj"):
        gate, up = module.gate_up_proj(x).chunk(2, -1)
    else:
        gate, up = module.gate_proj(x), module.up_proj(x)
    return module.down_proj(gated_activate(gate, up, function))


def delta_net_forward(
    module: Any, _: None, /, hidden_states: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """transformers calls its rule through a global name, which would change it for every model."""
    others = ("cache", "cache_params", "cu_seq_lens_q", "seq_idx")
    if args or any(kwargs.get(name) is not None for name in others) or not suits(hidden_states):
        return original(module, hidden_states, *args, **kwargs)
    padding = kwargs.get("attention_mask")
    x = (
        hidden_states
        if padding is None
        else hidden_states * padding[..., None].to(hidden_states.dtype)
    )

    filtered = module.conv1d(module.in_proj_qkv(x).mT)[..., : x.shape[1]].mT
    q, k, v = activate(filtered, "silu").split(
        [module.key_dim, module.key_dim, module.value_dim], -1
    )
    step = functional.softplus(module.in_proj_a(x).float() + module.dt_bias)
    mixed = gated_delta_rule(
        q.unflatten(-1, (module.num_k_heads, -1)),
        k.unflatten(-1, (module.num_k_heads, -1)),
        v.unflatten(-1, (module.num_v_heads, -1)),
        log_decay=-module.A_log.float().exp() * step,
        beta=module.in_proj_b(x).sigmoid(),
    )
    return module.out_proj(module.norm(mixed, module.in_proj_z(x).view_as(mixed)).flatten(2))
