// Self-attention as the mixer of a block, over the whole sequence or over a window.

#ifndef CONTRAFLOW_MODEL_MIXERS_ATTENTION_H_
#define CONTRAFLOW_MODEL_MIXERS_ATTENTION_H_

#include <algorithm>
#include <cstddef>

#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/self_attention_options.h"
#include "contraflow/model/architecture.h"

namespace contraflow {

class SelfAttention;

namespace detail {

struct AttentionMixer {
  using Layer = SelfAttention;
  using Cache = KeyValueCache;
  static constexpr const char* kName = "self_attn";
  static constexpr const char* kStage = "attention";

  constexpr AttentionMixer(const Config& c, size_t layer)
      : local(c.mixers[layer] == Mixer::kLocalAttention),
        rotates(!c.learned_positions && !c.without_rope[layer]),
        borrows(BorrowsKeys(c, layer)),
        head_size(local || c.global_head_size == 0 ? c.head_size : c.global_head_size),
        kv_heads(local || c.global_kv_heads == 0 ? c.kv_heads : c.global_kv_heads) {}

  constexpr const char* Fault(const Config& c) const {
    if (local && c.window == 0) return "local attention needs a window";
    if (c.heads % kv_heads != 0) return "heads must be a multiple of global_kv_heads";
    if (rotates && (c.rotated_size != 0 ? c.rotated_size > head_size : head_size % 2 != 0))
      return "RoPE needs an even part of global_head_size";
    if (!c.qk_norms && (c.gated_attention || c.value_norms || borrows))
      return "gated_attention, value_norms and shared_kv_layers need qk_norms";
    if (c.global_values_from_keys && !c.value_norms)
      return "global_values_from_keys needs value_norms";
    if (borrows &&
        LenderOfKeys(c, local ? Mixer::kLocalAttention : Mixer::kGlobalAttention) == c.layers)
      return "a layer that shares keys and values needs an earlier one of its kind that has them";
    return nullptr;
  }

  SelfAttentionOptions Options(const Config& c, const LoraOptions& lora) const {
    SelfAttentionOptions options = {.hidden = c.hidden,
                                    .heads = c.heads,
                                    .kv_heads = kv_heads,
                                    .head_size = head_size,
                                    .causal = !c.bidirectional,
                                    .scale = c.attention_scale,
                                    .window = local ? c.window : 0,
                                    .softcap = c.attention_softcap,
                                    .fused_qkv = c.fused_qkv,
                                    .qkv_bias = c.qkv_bias,
                                    .output_bias = c.attention_output_bias,
                                    .attention_dropout = c.attention_dropout,
                                    .output_dropout = c.residual_dropout,
                                    .deviation = c.initial_deviation,
                                    .output_deviation = OutputDeviation(c),
                                    .lora = lora,
                                    .long_from = c.short_context,
                                    .gated_output = c.gated_attention,
                                    .value_norm = c.value_norms,
                                    .values_from_keys = c.global_values_from_keys && !local,
                                    .borrows_keys = borrows};
    if (c.short_context != 0) options.long_rope = c.long_rope;
    if (rotates)
      options.rope =
          RopeOptions{.rotated_size = c.rotated_size, .frequencies = local ? c.local_rope : c.rope};
    if (c.qk_norms) options.qk_norms = NormOptions{.kind = c.norm, .epsilon = c.norm_epsilon};
    return options;
  }

  Cache MakeCache(const Config& c, const CacheShape& shape) const {
    return {shape, borrows ? 0 : kv_heads * head_size, local ? c.window : 0};
  }

  static constexpr const char* kProductWeights[] = {"self_attn.*_proj*.weight"};

  // 12 x head size for each query-key pair that the mask lets through.
  double MixingFlops(const Config& c, size_t length) const {
    const auto tokens = static_cast<double>(length);
    const auto reach = static_cast<double>(local ? std::min(c.window, length) : length);
    const double pairs = reach * (reach + 1) / 2 + (tokens - reach) * reach;
    return 12 * static_cast<double>(c.heads * head_size) *
           (c.bidirectional ? 2 * pairs - tokens : pairs);
  }

  bool local, rotates, borrows;
  size_t head_size, kv_heads;
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MIXERS_ATTENTION_H_
