// A model's architecture as plain data. It can be a template argument. The defaults are Gemma's.

#ifndef CONTRAFLOW_MODEL_ARCHITECTURE_H_
#define CONTRAFLOW_MODEL_ARCHITECTURE_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "contraflow/core/activation.h"
#include "contraflow/core/rope_frequencies.h"
#include "contraflow/core/tokens.h"
#include "contraflow/layers/norm_kind.h"

namespace contraflow {

inline constexpr size_t kMaxLayers = 256;
inline constexpr size_t kMaxDimension = size_t{1} << 24;

// What mixes tokens in a layer.
enum class Mixer : uint8_t {
  kGlobalAttention,
  kLocalAttention,
  kRecurrent,
  kGatedDelta,
  kShortConvolution
};

using Mixers = std::array<Mixer, kMaxLayers>;

constexpr Mixers RepeatMixers(std::initializer_list<Mixer> pattern) {
  Mixers mixers = {};
  for (size_t i = 0; i < kMaxLayers && pattern.size() != 0; ++i)
    mixers[i] = pattern.begin()[i % pattern.size()];
  return mixers;
}

enum class EmbeddingScale : uint8_t {
  kNone,
  kSqrtHidden,
  kSqrtHiddenInBf16,  // rounded, as transformers does for RecurrentGemma
};

struct Config {
  size_t vocabulary = 0;
  size_t hidden = 0;
  size_t intermediate = 0;  // the MLP's width
  size_t layers = 0;
  size_t heads = 0;
  size_t kv_heads = 1;  // does not follow `heads`; make them equal for multi-head attention
  size_t head_size = 0;
  size_t max_positions = 8192;  // a hard limit only with learned positions

  EmbeddingScale embedding_scale = EmbeddingScale::kSqrtHidden;
  bool learned_positions = false;  // instead of RoPE
  Token padding_token = -1;        // its row gets no gradient from the lookup; -1: none
  bool tied_head = true;
  float final_softcap = 0;  // 0: none

  NormKind norm = NormKind::kRMSUnitOffset;
  float norm_epsilon = 1e-6f;
  bool post_norms = false;  // also normalise each branch's output
  bool qk_norms = false;

  Activation activation = Activation::kGeluTanh;
  bool gated_mlp = true;
  bool mlp_bias = false;

  Mixers mixers = {};
  size_t window = 0;  // of local attention, including the query itself
  RopeFrequencies rope = {};
  RopeFrequencies local_rope = {};
  size_t rotated_size = 0;    // the first part of each head that RoPE turns; 0: all
  float attention_scale = 0;  // 0: 1 / sqrt(head_size)
  float attention_softcap = 0;
  bool fused_qkv = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;

  size_t recurrent_width = 0;  // its gates have `heads` blocks
  size_t convolution_width = 4;
  float sqrt_slope_limit = 0;  // transformers clips this derivative in the RG-LRU at 1000; 0: exact

  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;

  float initial_deviation = 0.02f;
  bool depth_scaled_outputs = false;  // branch outputs start at deviation / sqrt(2 layers)

  float embedding_multiplier = 1;  // beside `embedding_scale`
  float residual_multiplier = 1;   // of the mixer's and the MLP's output
  float logit_divisor = 1;         // divides the final hidden states, and so the logits
  bool fused_gate_up = false;      // the MLP's first two projections are one

  std::array<bool, kMaxLayers> without_rope = {};  // by layer
  size_t short_context = 0;  // a longer sequence takes `long_rope` in every layer; 0: none does
  RopeFrequencies long_rope = {};
  size_t global_head_size = 0;  // of global attention, if it differs from `head_size`
  size_t global_kv_heads = 0;   // the same for `kv_heads`
  // These need `qk_norms`.
  bool gated_attention = false;  // as `gated_output` in SelfAttentionOptions
  bool value_norms = false;
  bool global_values_from_keys = false;  // it needs `value_norms`

  // The last so many layers use the keys and values of the last other layer of their kind.
  size_t shared_kv_layers = 0;
  size_t shared_intermediate = 0;  // the MLP's width in those layers, if it differs
  size_t per_layer_size = 0;       // of an embedding that each layer has for itself; 0: none
  bool layer_scalars = false;      // a number multiplies each layer's output; it starts frozen

  // Of the gated delta rule. Both it and the short convolution have `convolution_width` taps.
  size_t delta_heads = 0;
  size_t delta_key_heads = 0;
  size_t delta_key_size = 0;
  size_t delta_value_size = 0;
  bool convolution_bias = false;  // of a short convolution and its projections

  // Of encoders.
  bool bidirectional = false;  // each token sees its whole sequence, so it cannot decode
  bool norms_last = false;     // they follow the embedding and each sum, and none is at the end
  size_t token_types = 0;      // rows of a further embedding, of which every token takes the first
  bool pooler = false;         // a linear layer and tanh, between the first token and a classifier
  float pooler_dropout = 0;

  bool operator==(const Config&) const = default;
};

namespace detail {

constexpr bool IsAttention(Mixer mixer) {
  return mixer == Mixer::kGlobalAttention || mixer == Mixer::kLocalAttention;
}

constexpr bool BorrowsKeys(const Config& c, size_t layer) {
  return layer + c.shared_kv_layers >= c.layers;
}

constexpr size_t MlpWidth(const Config& c, size_t layer) {
  return c.shared_intermediate != 0 && BorrowsKeys(c, layer) ? c.shared_intermediate
                                                             : c.intermediate;
}

// The layer whose keys and values those of the kind `mixer` borrow; `c.layers` if there is none.
constexpr size_t LenderOfKeys(const Config& c, Mixer mixer) {
  size_t lender = c.layers;
  for (size_t i = 0; !BorrowsKeys(c, i); ++i) {
    if (c.mixers[i] == mixer) lender = i;
  }
  return lender;
}

// Of the starting weights of each branch's last projection.
inline float OutputDeviation(const Config& c) {
  if (!c.depth_scaled_outputs) return c.initial_deviation;
  return c.initial_deviation / std::sqrt(2 * static_cast<float>(c.layers));
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_ARCHITECTURE_H_
