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

  constexpr const char* Fault(const Config& c) const {
    return local && c.window == 0 ? "local attention needs a window" : nullptr;
  }

  SelfAttentionOptions Options(const Config& c, const LoraOptions& lora) const {
    SelfAttentionOptions options = {.hidden = c.hidden,
                                    .heads = c.heads,
                                    .kv_heads = c.kv_heads,
                                    .head_size = c.head_size,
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
                                    .lora = lora};
    if (!c.learned_positions)
      options.rope =
          RopeOptions{.rotated_size = c.rotated_size, .frequencies = local ? c.local_rope : c.rope};
    if (c.qk_norms) options.qk_norms = NormOptions{.kind = c.norm, .epsilon = c.norm_epsilon};
    return options;
  }

  static Cache MakeCache(const Config& c, const CacheShape& shape) {
    return {shape, c.kv_heads * c.head_size};
  }

  static constexpr const char* kProductWeights[] = {"self_attn.*_proj*.weight"};

  // 12 x head size for each query-key pair that the mask lets through.
  double MixingFlops(const Config& c, size_t length) const {
    const auto tokens = static_cast<double>(length);
    const auto reach = static_cast<double>(local ? std::min(c.window, length) : length);
    const double pairs = reach * (reach + 1) / 2 + (tokens - reach) * reach;
    return 12 * static_cast<double>(c.heads * c.head_size) * pairs;
  }

  bool local = false;
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_MIXERS_ATTENTION_H_
