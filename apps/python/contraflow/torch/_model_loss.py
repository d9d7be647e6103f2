"""The forward method of a causal language model, with its head and its loss fused."""

import dataclasses
from typing import Any

from torch.nn import functional
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_outputs import CausalLMOutputWithPast

from .. import ops
from ._head import IGNORED, head_loss
from ._layers import matrix_of
from ._replacing import is_unobserved, original

OUTPUTS = [field.name for field in dataclasses.fields(CausalLMOutputWithPast)]
CACHING = ("use_cache", "cache", "past_key_values", "position_ids")
SOFTCAPS = {
    "gemma2": "final_logit_softcapping",
    "gemma3_text": "final_logit_softcapping",
    "gemma4_text": "final_logit_softcapping",
    "recurrent_gemma": "logits_soft_cap",
}


def can_fuse(model: Any) -> bool:
    head = model.lm_head
    plain = matrix_of(head) is not None and head.bias is None and is_unobserved(head)
    return plain and model.loss_function is ForCausalLMLoss


def causal_lm_forward(model: Any, precision: ops.Precision, /, *args: Any, **kwargs: Any) -> Any:
    """Only a training step goes without its logits, since an evaluation may measure them."""
    wants_tuple = kwargs.get("return_dict") is False or not model.config.return_dict
    is_usual = len(args) <= 1 and not wants_tuple and kwargs.get("logits_to_keep") is None
    if not (model.training and kwargs.get("labels") is not None and is_usual and can_fuse(model)):
        return original(model, *args, **kwargs)

    labels, targets = kwargs.pop("labels"), kwargs.pop("shift_labels", None)
    ignored, count = kwargs.pop("ignore_index", IGNORED), kwargs.pop("num_items_in_batch", None)
    if targets is None:
        targets = functional.pad(labels[..., 1:], (0, 1), value=ignored)
    # A cache would only take memory. With position_ids, its absence would change the mask.
    if all(kwargs.get(name) is None for name in CACHING):
        kwargs["use_cache"] = False
    outputs = model.base_model(*args, **kwargs)

    config, hidden = model.config, outputs.last_hidden_state
    if config.model_type == "granite":
        hidden = hidden / config.logits_scaling
    has_cap = config.model_type in SOFTCAPS
    loss = head_loss(
        hidden,
        model.lm_head.weight,
        targets,
        softcap=getattr(config, SOFTCAPS[config.model_type]) if has_cap else None,
        ignore_index=ignored,
        reduction="mean" if count is None else "sum",
        precision=precision,
    )
    kept = {name: outputs[name] for name in OUTPUTS if name in outputs}
    return CausalLMOutputWithPast(loss=loss if count is None else loss / count, **kept)
