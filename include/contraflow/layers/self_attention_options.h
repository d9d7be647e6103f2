// The options of layers/self_attention.h. A config needs them without the layer.

#ifndef CONTRAFLOW_LAYERS_SELF_ATTENTION_OPTIONS_H_
#define CONTRAFLOW_LAYERS_SELF_ATTENTION_OPTIONS_H_

#include <cmath>
#include <cstddef>
#include <optional>

#include "contraflow/core/error.h"
#include "contraflow/core/rope_options.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/norm_kind.h"

namespace contraflow {

struct SelfAttentionOptions {
  size_t hidden = 0;
  size_t heads = 1;
  size_t kv_heads = 1;  // does not follow `heads`; make them equal for multi-head attention
  size_t head_size = 0;
  // As in AttentionOptions.
  bool causal = true;
  float scale = 0;
  size_t window = 0;
  float softcap = 0;

  std::optional<RopeOptions> rope = {};      // its head size is filled in
  std::optional<NormOptions> qk_norms = {};  // over each head, before the rotation
  bool fused_qkv = false;                    // one projection instead of three
  bool qkv_bias = false;
  bool output_bias = false;
  float attention_dropout = 0;
  float output_dropout = 0;
  float deviation = 0.02f;
  float output_deviation = 0.02f;
  LoraOptions lora = {};  // unlike in a Model, the base weights are trained until frozen

  // With `rope`: a sequence that reaches position `long_from` turns by these instead, all through.
  std::optional<RopeFrequencies> long_rope = {};
  size_t long_from = 0;
  // These four need `qk_norms`.
  bool gated_output = false;  // each head of q_proj is followed by a sigmoid gate for its result
  bool value_norm = false;    // RMSNorm without a gain, over each head
  bool values_from_keys = false;  // they are k_proj's result too; it needs `value_norm`
  bool borrows_keys = false;      // and values, from another layer: see SharedKeyValues
};

// GPT's causal self-attention, for a model of `layers` layers.
inline SelfAttentionOptions GptAttentionOptions(size_t hidden, size_t heads, size_t layers,
                                                float dropout = 0) {
  detail::Require(heads > 0 && hidden % heads == 0 && layers > 0, "GptAttentionOptions: ", hidden,
                  " columns are not ", heads, " whole heads, or there are no layers");
  return {.hidden = hidden,
          .heads = heads,
          .kv_heads = heads,
          .head_size = hidden / heads,
          .fused_qkv = true,
          .qkv_bias = true,
          .output_bias = true,
          .attention_dropout = dropout,
          .output_dropout = dropout,
          .output_deviation = 0.02f / std::sqrt(2 * static_cast<float>(layers))};
}

}  // namespace contraflow

#endif  // CONTRAFLOW_LAYERS_SELF_ATTENTION_OPTIONS_H_
