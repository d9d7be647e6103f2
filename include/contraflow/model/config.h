// A model's architecture as plain data. It can be a template argument. The defaults are Gemma's.

#ifndef CONTRAFLOW_MODEL_CONFIG_H_
#define CONTRAFLOW_MODEL_CONFIG_H_

#include <array>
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
enum class Mixer : uint8_t { kGlobalAttention, kLocalAttention, kRecurrent };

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

  bool operator==(const Config&) const = default;
};

// What is wrong with a config, or null.
constexpr const char* ConfigFault(const Config& c) {
  for (const size_t size : {c.vocabulary, c.hidden, c.intermediate, c.heads, c.kv_heads,
                            c.head_size, c.max_positions}) {
    if (size == 0)
      return "vocabulary, hidden, intermediate, heads, kv_heads, head_size and max_positions must "
             "be positive";
  }
  for (const size_t size :
       {c.vocabulary, c.hidden, c.intermediate, c.heads, c.head_size, c.heads * c.head_size,
        c.recurrent_width, c.convolution_width, c.learned_positions ? c.max_positions : 0}) {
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
  for (const float rate : {c.embedding_dropout, c.attention_dropout, c.residual_dropout}) {
    if (!(rate >= 0 && rate < 1)) return "dropout rates must be in [0, 1)";
  }
  for (const float value : {c.final_softcap, c.attention_softcap, c.attention_scale, c.norm_epsilon,
                            c.initial_deviation, c.sqrt_slope_limit}) {
    if (!(value >= 0)) return "softcaps, scales, limits and norm_epsilon must not be negative";
  }
  for (const RopeFrequencies& rope : {c.rope, c.local_rope}) {
    if (!(rope.base > 0 && rope.factor > 0)) return "RoPE's base and factor must be positive";
  }
  for (size_t i = 0; i < c.layers; ++i) {
    if (c.mixers[i] == Mixer::kLocalAttention && c.window == 0)
      return "local attention needs a window";
    if (c.mixers[i] == Mixer::kRecurrent &&
        (c.recurrent_width == 0 || c.recurrent_width % c.heads != 0 || c.convolution_width == 0)) {
      return "recurrent layers need a convolution_width, and a recurrent_width that is a multiple "
             "of heads";
    }
  }
  return nullptr;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_MODEL_CONFIG_H_
