// A small model of each family, in sizes that leave a tail in every vector, and what the tests need
// to compare two runs.

#ifndef CONTRAFLOW_TESTS_MODEL_SMALL_MODELS_H_
#define CONTRAFLOW_TESTS_MODEL_SMALL_MODELS_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "contraflow/model/model.h"
#include "tests/layers/scramble.h"
#include "tests/support/contexts.h"
#include "tests/support/expect.h"

namespace contraflow::test {

inline constexpr double kModelTolerance = 1e-4;

// The softcaps are low, so that they bend values of this size.
inline std::map<std::string, Config> SmallFamilies() {
  const Config gemma = {.vocabulary = 37,
                        .hidden = 22,
                        .intermediate = 27,
                        .layers = 2,
                        .heads = 4,
                        .kv_heads = 2,
                        .head_size = 6};
  const Mixers alternating = RepeatMixers({Mixer::kLocalAttention, Mixer::kGlobalAttention});

  Config gemma2 = gemma;
  gemma2.post_norms = true;
  gemma2.mixers = alternating;
  gemma2.window = 5;
  gemma2.attention_scale = 0.3f;
  Config gemma3 = gemma2;
  gemma2.attention_softcap = 2;
  gemma2.final_softcap = 3;
  gemma3.qk_norms = true;
  gemma3.kv_heads = 1;
  gemma3.rope = {.base = 1000, .factor = 8};
  gemma3.local_rope = {.base = 50};

  Config griffin = gemma;
  griffin.layers = 3;
  griffin.mixers = RepeatMixers({Mixer::kRecurrent, Mixer::kRecurrent, Mixer::kLocalAttention});
  griffin.window = 5;
  griffin.embedding_scale = EmbeddingScale::kSqrtHiddenInBf16;
  griffin.recurrent_width = 20;
  griffin.rotated_size = 4;
  griffin.mlp_bias = griffin.attention_output_bias = true;
  griffin.final_softcap = 3;

  Config llama = gemma;
  llama.embedding_scale = EmbeddingScale::kNone;
  llama.norm = NormKind::kRMS;
  llama.activation = Activation::kSilu;
  llama.tied_head = false;
  Config qwen2 = llama;
  Config qwen3 = llama;
  llama.rope = {.base = 100, .factor = 4, .original_length = 48};
  qwen2.qkv_bias = true;
  qwen2.mixers = alternating;
  qwen2.window = 4;
  qwen3.qk_norms = qwen3.tied_head = true;

  Config gpt2 = gemma;
  gpt2.hidden = 21;
  gpt2.heads = gpt2.kv_heads = 3;
  gpt2.head_size = 7;
  gpt2.max_positions = 401;
  gpt2.embedding_scale = EmbeddingScale::kNone;
  gpt2.norm = NormKind::kLayer;
  gpt2.gated_mlp = false;
  gpt2.learned_positions = gpt2.fused_qkv = gpt2.depth_scaled_outputs = true;
  gpt2.qkv_bias = gpt2.attention_output_bias = gpt2.mlp_bias = true;

  Config mistral = qwen3;
  mistral.qk_norms = false;
  mistral.mixers = RepeatMixers({Mixer::kLocalAttention});
  mistral.window = 3;
  mistral.local_rope = {
      .base = 100, .factor = 4, .original_length = 16, .blend = RopeBlend::kYarn, .gain = 1.1};

  Config smollm3 = llama;
  smollm3.without_rope[1] = true;

  Config phi3 = llama;
  phi3.fused_qkv = phi3.fused_gate_up = true;
  phi3.rotated_size = 4;
  phi3.short_context = 8;
  phi3.rope = {.base = 100, .gain = 1.2, .divisors = {1, 1.5f}};
  phi3.long_rope = {.base = 100, .gain = 1.2, .divisors = {2, 7}};

  Config granite = llama;
  granite.embedding_multiplier = 3;
  granite.residual_multiplier = 0.6f;
  granite.logit_divisor = 1.5f;
  granite.attention_scale = 0.3f;

  Config lfm2 = qwen3;
  lfm2.mixers = RepeatMixers({Mixer::kShortConvolution, Mixer::kGlobalAttention});
  lfm2.convolution_width = 3;
  lfm2.convolution_bias = true;

  Config qwen3_5 = qwen3;
  qwen3_5.norm = NormKind::kRMSUnitOffset;
  qwen3_5.mixers = RepeatMixers({Mixer::kGatedDelta, Mixer::kGlobalAttention});
  qwen3_5.gated_attention = true;
  qwen3_5.rotated_size = 2;
  qwen3_5.delta_heads = 6;
  qwen3_5.delta_key_heads = 3;
  qwen3_5.delta_key_size = 7;
  qwen3_5.delta_value_size = 9;

  Config gemma4 = gemma3;
  gemma4.layers = 4;
  gemma4.norm = NormKind::kRMS;
  gemma4.rope = {.base = 1000, .turned_share = 0.5};
  gemma4.kv_heads = gemma4.shared_kv_layers = 2;
  gemma4.global_head_size = 10;
  gemma4.global_kv_heads = 1;
  gemma4.value_norms = gemma4.global_values_from_keys = gemma4.layer_scalars = true;
  gemma4.shared_intermediate = 35;
  gemma4.per_layer_size = 13;

  // With the usual epsilon, which the comparisons with transformers have, these magnify all
  // rounding where a norm's input is small. The last scalar would also have no gradient.
  lfm2.norm_epsilon = qwen3_5.norm_epsilon = gemma4.norm_epsilon = 0.1f;

  return {{"mistral", mistral},
          {"smollm3", smollm3},
          {"phi3", phi3},
          {"granite", granite},
          {"lfm2", lfm2},
          {"qwen3_5", qwen3_5},
          {"gemma4", gemma4},
          {"gemma", gemma},
          {"gemma2", gemma2},
          {"gemma3", gemma3},
          {"recurrent_gemma", griffin},
          {"llama", llama},
          {"qwen2", qwen2},
          {"qwen3", qwen3},
          {"gpt2", gpt2}};
}

// It is apart from the others, since it cannot decode. Its keys have no bias, whose gradient would
// be rounding error alone; the comparisons with transformers have it.
inline Config SmallEncoder() {
  Config bert = SmallFamilies().at("gpt2");
  bert.activation = Activation::kGeluErf;
  bert.fused_qkv = bert.qkv_bias = bert.depth_scaled_outputs = false;
  bert.bidirectional = bert.norms_last = true;
  bert.token_types = 2;
  return bert;
}

inline Config Small(const std::string& family) { return SmallFamilies().at(family); }

inline void ForEachFamily(const std::function<void(const Config&)>& check) {
  for (const auto& [name, config] : SmallFamilies()) {
    SCOPED_TRACE(name);
    check(config);
  }
}

inline void ForEachFamilyAndTheEncoder(const std::function<void(const Config&)>& check) {
  ForEachFamily(check);
  SCOPED_TRACE("bert");
  check(SmallEncoder());
}

inline Config WithDropout(Config config) {
  config.embedding_dropout = 0.1f;
  config.attention_dropout = 0.2f;
  config.residual_dropout = 0.15f;
  return config;
}

inline Model<> Scrambled(const Config& config, const ModelOptions& options = {}) {
  Model<> model(config, options);
  Scramble(model.parameters());
  return model;
}

inline std::vector<Token> RandomTokens(size_t count, uint64_t seed) {
  std::vector<Token> tokens(count);
  for (size_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>(Random(seed).Below(i, 37));
  return tokens;
}

// A sequence depends on its length alone. Every fifth target is ignored.
inline Batch BatchOf(const std::vector<size_t>& lengths = {13, 1, 7}) {
  Batch batch;
  for (const size_t length : lengths) {
    std::vector<Token> targets = RandomTokens(length, 1000 + length);
    for (size_t i = 4; i < length; i += 5) targets[i] = kIgnore;
    batch.Add(RandomTokens(length, length), targets);
  }
  return batch;
}

inline Outcome Differentiate(Context& ctx, AnyModel& model, const Batch& batch,
                             const PassOptions& pass = {}) {
  model.parameters().ClearGradients();
  const Loss loss = model.LossAndGradient(ctx, batch, pass);
  Outcome outcome = GradientsOf(model.parameters());
  outcome["loss"] = Values(1, 1, {loss.sum});
  return outcome;
}

// A tolerance of 0 asks for the same bits.
inline AssertionResult Agree(const Outcome& actual, const Outcome& expected, double tolerance = 0) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << actual.size() << " tensors instead of " << expected.size();
  }
  for (const auto& [name, values] : expected) {
    AssertionResult result = tolerance == 0 ? SameBits(actual.at(name), values)
                                            : Near(actual.at(name), values, tolerance);
    if (!result) return result << ", in " << name;
  }
  return AssertionSuccess();
}

}  // namespace contraflow::test

#endif  // CONTRAFLOW_TESTS_MODEL_SMALL_MODELS_H_
