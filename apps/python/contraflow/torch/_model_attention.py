"""Our attention behind transformers' AttentionInterface and AttentionMaskInterface."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import prepare_padding_mask, sdpa_mask

from .._errors import UsageError
from ._attention import attention
from ._replacing import suits

NAME = "contraflow"


@dataclass(frozen=True)
class CausalMask:
    """In place of a dense mask, so that the kernel can pass over what is hidden."""

    queries: int
    keys: int
    window: int | None
    padding: Tensor | None  # [batch, 1, keys]
    device: torch.device
    ndim = 4  # `generate` may make the masks beforehand, and models then ask for this

    def dense(self) -> Tensor:
        first = self.keys - self.queries
        shown = torch.ones(self.queries, self.keys, dtype=torch.bool, device=self.device).tril(
            first
        )
        if self.window is not None:
            shown = shown.triu(first - self.window + 1)
        return shown[None, None] if self.padding is None else (shown & self.padding)[:, None]

    def __getitem__(self, index: Any) -> "CausalMask | Tensor":
        """Gemma 4 selects the queries of its last layers, which in training are all."""
        whole = (slice(None), slice(0, None))
        is_whole = isinstance(index, tuple) and all(
            isinstance(part, slice) and part in whole for part in index
        )
        return self if is_whole else self.dense()[index]


def make_mask(
    *, attention_mask: CausalMask | Tensor | None = None, **options: Any
) -> CausalMask | Tensor | None:
    if isinstance(attention_mask, CausalMask):
        return attention_mask
    queries, keys = options["q_length"], options["kv_length"]
    first_query, first_key = options.get("q_offset", 0), options.get("kv_offset", 0)
    # transformers allows that skip only where the mask is causal, but for a window and padding.
    is_causal = options.pop("allow_is_causal_skip", False)
    if (
        not is_causal
        or isinstance(first_query, Tensor)
        or first_query + queries != first_key + keys
    ):
        return sdpa_mask(attention_mask=attention_mask, allow_is_causal_skip=False, **options)
    padding = prepare_padding_mask(attention_mask, keys, first_key)
    is_padded = padding is not None and (torch.compiler.is_compiling() or not padding.all())
    padding = padding[:, None, first_key : first_key + keys] if is_padded else None
    return CausalMask(queries, keys, options.get("local_size"), padding, options["device"])


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: CausalMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if kwargs.get("s_aux") is not None:
        raise UsageError("our attention has no sinks; choose another attn_implementation")
    mask = attention_mask
    is_bias = False
    if mask is not None and not isinstance(mask, CausalMask):
        is_bias = mask.dtype != torch.bool or mask.dim() != 4 or mask.shape[1] != 1
    if is_bias or not suits(query) or kwargs.get("position_bias") is not None:
        if isinstance(mask, CausalMask):
            mask = mask.dense()
        return sdpa_attention_forward(module, query, key, value, mask, dropout, scaling, **kwargs)

    shown: dict[str, Any]
    if isinstance(mask, CausalMask):
        shown = {"causal": True, "window": mask.window, "mask": mask.padding}
    elif mask is not None:
        shown = {"causal": False, "mask": mask[:, 0, :, : key.shape[2]]}
    else:
        causal = kwargs.get("is_causal")
        shown = {"causal": getattr(module, "is_causal", True) if causal is None else causal}
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    return attention(
        q, k, v, scale=scaling, softcap=kwargs.get("softcap"), dropout=dropout, **shown
    ), None


def choose_for(module: Any) -> None:
    """For any module with a config, since a layer that was copied has one of its own."""
    if hasattr(module, "set_attn_implementation"):
        module.set_attn_implementation(NAME)
        module._contraflow_attention = attend  # so that unpickling imports this file
    else:
        module.config._attn_implementation = NAME


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, make_mask)
