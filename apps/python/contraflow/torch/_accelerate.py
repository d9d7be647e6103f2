"""Puts the ops into a model."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from torch import nn

from .. import ops
from .._errors import UsageError
from . import _layers
from ._replacing import Forward, original, suits

Part: TypeAlias = Literal["attention", "loss", "linear", "norm", "activation", "delta_rule"]

# The families whose classes are known to compute what our forward methods do, by their folder in
# transformers.models. Each says whether the gain of its RMSNorm is 1 + weight.
UNIT_OFFSETS = {
    **dict.fromkeys(["gemma", "gemma2", "gemma3", "recurrent_gemma", "qwen3_5"], True),
    **dict.fromkeys(["gemma4", "llama", "mistral", "smollm3", "phi3", "granite"], False),
    **dict.fromkeys(["qwen2", "qwen3", "lfm2", "gpt2", "bert"], False),
}
# Their configs' model_type, without the other towers of multimodal models.
TEXT_MODELS = UNIT_OFFSETS.keys() - {"gemma3", "gemma4", "qwen3_5"}
TEXT_MODELS |= {"gemma3_text", "gemma4_text", "qwen3_5_text"}


@dataclass
class Report:
    """What `accelerate` has done. Print it for a summary."""

    replaced: dict[str, Part] = field(default_factory=dict)  # by the names of the modules
    left_alone: dict[str, str] = field(default_factory=dict)  # with the class, or the reason

    def __str__(self) -> str:
        def counted(kinds: Collection[str]) -> str:
            return "; ".join(f"{n} x {kind}" for kind, n in Counter(kinds).items()) or "nothing"

        replaced, left_alone = counted(self.replaced.values()), counted(self.left_alone.values())
        return f"replaced: {replaced}\nleft alone: {left_alone}"


def accelerate(
    model: nn.Module, *, precision: ops.Precision = "f32", skip: Collection[Part] = ()
) -> Report:
    """Makes a transformers, PEFT or plain PyTorch model run on our ops, in place.

    Its parameters, their names and what it saves stay as they are. `precision` is that of the
    linear layers and the head, as in `linear`. `skip` names parts to leave alone. In training mode,
    a causal language model that is given labels returns no logits, unless "loss" is skipped.
    """
    if precision not in get_args(ops.Precision):
        raise UsageError(f"accelerate: '{precision}' is none of {get_args(ops.Precision)}")
    if isinstance(skip, str) or not set(skip) <= set(get_args(Part)):
        raise UsageError(f"accelerate: skip must be a list among {get_args(Part)}, not {skip!r}")
    report = Report()
    for name, module in model.named_modules():
        if isinstance(vars(module).get("forward"), Forward):
            del module.forward
        if ".lora_" in f".{name}":  # an adapter goes with its layer, and is never rounded to int8
            continue
        kind = type(module).__name__
        part, method, setting = _method_for(module, precision) or (None, original, None)
        if part is None:
            if _does_work(module):
                report.left_alone[name] = kind
        elif part in skip:
            report.left_alone[name] = f"{part}, as asked"
        elif "forward" in vars(module):
            report.left_alone[name] = f"{kind}, whose forward method was already replaced"
        elif not all(map(suits, module.parameters(recurse=False))):
            report.left_alone[name] = f"{kind}, whose weights are quantised, float64 or off the CPU"
        else:
            module.forward = Forward(method, module, setting)
            report.replaced[name] = part
    _set_attention(model, "attention" in skip, report)
    return report


def _family_of(module: nn.Module) -> str | None:
    package, _, family = type(module).__module__.rpartition(".")[0].rpartition(".")
    return family if package == "transformers.models" and family in UNIT_OFFSETS else None


def _is_text_model(module: Any) -> bool:
    return (
        _family_of(module) is not None
        and getattr(getattr(module, "config", None), "model_type", None) in TEXT_MODELS
    )


def _is_causal_lm(module: nn.Module) -> bool:
    return "lm_head" in module._modules and hasattr(module, "loss_function")


def _does_work(module: nn.Module) -> bool:
    """Whether it is worth a line in the report."""
    if isinstance(module, nn.Dropout | nn.Identity | nn.ModuleDict | nn.ModuleList):
        return False
    owns_weights = any(True for _ in module.parameters(recurse=False))
    return owns_weights or not module._modules or _is_causal_lm(module)


def _method_for(module: Any, precision: ops.Precision) -> tuple[Part, Any, Any] | None:
    """The part, the function that replaces the module's forward method, and its setting."""
    kind, home = type(module).__name__, type(module).__module__
    if type(module) is nn.Linear or (kind, home) == ("Conv1D", "transformers.pytorch_utils"):
        return "linear", _layers.linear_forward, precision
    if (kind, home) == ("Linear", "peft.tuners.lora.layer"):
        return "linear", _layers.lora_forward, precision
    if type(module) is nn.LayerNorm and module.weight is not None and module.weight.dim() == 1:
        return "norm", _layers.layer_norm_forward, None
    if (function := _layers.activation_of(module)) is not None:
        return "activation", _layers.activation_forward, function
    family = _family_of(module)
    if family is None:
        return None
    if kind.endswith("RMSNorm"):
        return "norm", _layers.rms_norm_forward, UNIT_OFFSETS[family]
    if kind.endswith("RMSNormGated"):
        return "norm", _layers.gated_norm_forward, None
    if kind.endswith("GatedDeltaNet") and module.activation == "silu":
        return "delta_rule", _layers.delta_net_forward, None
    if kind.upper().endswith("MLP") and _layers.gate_of(module) is not None:
        return "activation", _layers.gated_mlp_forward, None
    if _is_causal_lm(module) and _is_text_model(module) and "DoubleHeads" not in kind:
        from . import _model_loss  # it needs transformers

        return (
            ("loss", _model_loss.causal_lm_forward, precision)
            if _model_loss.can_fuse(module)
            else None
        )
    return None


def _set_attention(model: Any, skips: bool, report: Report) -> None:
    for module in model.modules():
        if not skips and _is_text_model(module):
            from . import _model_attention  # it needs transformers

            _model_attention.choose_for(module)
    for name, module in model.named_modules():
        kind = type(module).__name__
        if not kind.endswith("Attention") or any(
            type(m).__name__.endswith("Attention") for m in module.children()
        ):
            continue
        if getattr(getattr(module, "config", None), "_attn_implementation", None) == "contraflow":
            report.replaced[name] = "attention"
        else:
            report.left_alone[name] = "attention, as asked" if skips else kind
