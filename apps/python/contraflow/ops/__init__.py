"""The kernels and their VJPs, on NumPy and DLPack arrays, without copies.

Arrays are float32, bfloat16 or float16, in any mix. The last axis counts columns and all others
count rows. Results go to new arrays, unless you pass your own. The ops release the GIL.
"""

from ._calling import Accumulate, Array, Context, Gradient, Precision
from ._losses import (
    CrossEntropyOptions,
    Loss,
    binary_cross_entropy,
    binary_cross_entropy_vjp,
    cross_entropy,
    cross_entropy_vjp,
    head_loss,
    head_loss_vjp,
    kl_divergence,
    kl_divergence_vjp,
    squared_error,
    squared_error_vjp,
    token_losses,
)
from ._optimizers import AdamWOptions, SgdOptions, adamw_update, sgd_update
from ._pooling import (
    additive_pooling,
    additive_pooling_vjp,
    segment_max,
    segment_max_vjp,
    segment_mean,
    segment_mean_vjp,
    segment_sum,
    segment_sum_vjp,
)
from ._products import (
    LowRank,
    batched_matmul,
    batched_matmul_vjp,
    block_diagonal_matmul,
    block_diagonal_matmul_vjp,
    embedding,
    embedding_vjp,
    lora_matmul,
    lora_matmul_vjp,
    matmul,
    matmul_vjp,
    multi_head_matmul,
    multi_head_matmul_vjp,
)
from ._rows import (
    Activation,
    RMSNormOptions,
    RopeOptions,
    SoftmaxOptions,
    activate,
    activate_vjp,
    dropout,
    dropout_vjp,
    gated_activate,
    gated_activate_vjp,
    l2_normalize,
    l2_normalize_vjp,
    layer_norm,
    layer_norm_vjp,
    log_sigmoid,
    log_sigmoid_vjp,
    log_softmax,
    log_softmax_vjp,
    rms_norm,
    rms_norm_vjp,
    rope,
    rope_vjp,
    softcap,
    softcap_vjp,
    softmax,
    softmax_vjp,
)
from ._sequences import (
    AttentionOptions,
    GatedDeltaOptions,
    attention,
    attention_vjp,
    causal_convolution,
    causal_convolution_vjp,
    gated_delta_rule,
    gated_delta_rule_vjp,
    rg_lru,
    rg_lru_vjp,
)

__all__ = [
    "Accumulate", "Activation", "AdamWOptions", "Array", "AttentionOptions", "Context",
    "CrossEntropyOptions", "GatedDeltaOptions", "Gradient", "Loss", "LowRank", "Precision",
    "RMSNormOptions", "RopeOptions", "SgdOptions", "SoftmaxOptions", "activate", "activate_vjp",
    "adamw_update", "additive_pooling", "additive_pooling_vjp", "attention", "attention_vjp",
    "batched_matmul", "batched_matmul_vjp", "binary_cross_entropy", "binary_cross_entropy_vjp",
    "block_diagonal_matmul", "block_diagonal_matmul_vjp", "causal_convolution",
    "causal_convolution_vjp", "cross_entropy", "cross_entropy_vjp", "dropout", "dropout_vjp",
    "embedding", "embedding_vjp", "gated_activate", "gated_activate_vjp", "gated_delta_rule",
    "gated_delta_rule_vjp", "head_loss", "head_loss_vjp", "kl_divergence", "kl_divergence_vjp",
    "l2_normalize", "l2_normalize_vjp", "layer_norm", "layer_norm_vjp", "log_sigmoid",
    "log_sigmoid_vjp", "log_softmax", "log_softmax_vjp", "lora_matmul", "lora_matmul_vjp", "matmul",
    "matmul_vjp", "multi_head_matmul", "multi_head_matmul_vjp", "rg_lru", "rg_lru_vjp", "rms_norm",
    "rms_norm_vjp", "rope", "rope_vjp", "segment_max", "segment_max_vjp", "segment_mean",
    "segment_mean_vjp", "segment_sum", "segment_sum_vjp", "sgd_update", "softcap", "softcap_vjp",
    "softmax", "softmax_vjp", "squared_error", "squared_error_vjp", "token_losses",
]  # fmt: skip
