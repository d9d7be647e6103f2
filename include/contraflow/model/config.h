// The Config of model/architecture.h, and what makes one valid.

#ifndef CONTRAFLOW_MODEL_CONFIG_H_
#define CONTRAFLOW_MODEL_CONFIG_H_

#include <cstddef>
#include <initializer_list>

#include "contraflow/model/architecture.h"
#include "contraflow/model/mixers/kinds.h"

namespace contraflow {

// What is wrong with a config, or null.
constexpr const char* ConfigFault(const Config& c) {
  for (const size_t size : {c.vocabulary, c.hidden, c.intermediate, c.heads, c.kv_heads,
                            c.head_size, c.max_positions}) {
    if (size == 0)
      return "vocabulary, hidden, intermediate, heads, kv_heads, head_size and max_positions must "
             "be positive";
  }
  for (const size_t size : {c.vocabulary,
                            c.hidden,
                            c.intermediate,
                            c.heads,
                            c.head_size,
                            c.heads * c.head_size,
                            c.recurrent_width,
                            c.convolution_width,
                            c.global_head_size,
                            c.heads * c.global_head_size,
                            c.shared_intermediate,
                            c.per_layer_size,
                            c.layers * c.per_layer_size,
                            c.token_types,
                            c.delta_heads,
                            c.delta_key_size,
                            c.delta_value_size,
                            c.delta_heads * c.delta_key_size,
                            c.delta_heads * c.delta_value_size,
                            c.learned_positions ? c.max_positions : 0}) {
    if (size > kMaxDimension) return "a dimension exceeds the limit of 16,777,216";
  }
  if (c.layers > kMaxLayers) return "layers exceeds the limit of 256";
  if (c.heads % c.kv_heads != 0) return "heads must be a multiple of kv_heads";
  if (c.rotated_size > c.head_size) return "rotated_size exceeds head_size";
  if (!c.learned_positions && (c.rotated_size != 0 ? c.rotated_size : c.head_size) % 2 != 0)
    return "RoPE needs an even size";
  if (c.fused_qkv && c.qk_norms) return "fused_qkv and qk_norms do not combine";
  if (c.padding_token < -1 || c.padding_token >= static_cast<Token>(c.vocabulary))
    return "padding_token is outside the vocabulary";
  for (const float rate :
       {c.embedding_dropout, c.attention_dropout, c.residual_dropout, c.pooler_dropout}) {
    if (!(rate >= 0 && rate < 1)) return "dropout rates must be in [0, 1)";
  }
  for (const float value : {c.final_softcap, c.attention_softcap, c.attention_scale, c.norm_epsilon,
                            c.initial_deviation, c.sqrt_slope_limit}) {
    if (!(value >= 0)) return "softcaps, scales, limits and norm_epsilon must not be negative";
  }
  for (const RopeFrequencies& rope : {c.rope, c.local_rope, c.long_rope}) {
    if (!(rope.base > 0 && rope.factor > 0)) return "RoPE's base and factor must be positive";
    if (!(rope.gain > 0 && rope.turned_share > 0 && rope.turned_share <= 1))
      return "RoPE's gain must be positive, and its turned_share in (0, 1]";
    for (const float divisor : rope.divisors) {
      if (!(divisor >= 0)) return "RoPE's divisors must not be negative";
    }
  }
  for (const float value : {c.embedding_multiplier, c.residual_multiplier, c.logit_divisor}) {
    if (!(value > 0)) return "multipliers and logit_divisor must be positive";
  }
  if (c.fused_gate_up && !c.gated_mlp) return "fused_gate_up needs gated_mlp";
  if (c.shared_kv_layers > c.layers) return "shared_kv_layers exceeds layers";
  if (c.norms_last &&
      (c.post_norms || c.residual_multiplier != 1 || c.per_layer_size != 0 || c.layer_scalars))
    return "norms_last does not combine with post_norms, residual_multiplier, per_layer_size or "
           "layer_scalars";
  for (size_t i = 0; i < c.layers; ++i) {
    if (!detail::IsAttention(c.mixers[i]) && (c.bidirectional || detail::BorrowsKeys(c, i)))
      return "only attention can be bidirectional, or share keys and values";
    const char* fault = detail::VisitMixer(c, i, [&](auto kind) { return kind.Fault(c); });
    if (fault != nullptr) return fault;
  }
  return nullptr;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_CONFIG_H_
