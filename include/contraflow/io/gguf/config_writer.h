// From a Config to the keys of a GGUF file. llama.cpp fixes much that config.json leaves open, so
// the keys are read back, and a model that would come out as another is refused.

#ifndef CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_
#define CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/config_reader.h"
#include "contraflow/io/gguf/header_writer.h"

namespace contraflow::detail {

// The first period that gives the model's layers. If none does, reading back finds the difference.
inline size_t GlobalPeriod(const Family& family, const Config& config, size_t usual) {
  const auto fits = [&](size_t period) {
    for (size_t i = 0; i < config.layers; ++i) {
      if (config.mixers[i] != MixerInPeriod(family, i, period)) return false;
    }
    return true;
  };
  for (size_t period = 1; !fits(usual) && period <= config.layers + 1; ++period) {
    if (fits(period)) return period;
  }
  return usual;
}

inline void WriteGgufConfig(const GgufArchitecture& architecture, const Config& c,
                            GgufHeaderWriter& header) {
  const Family& family = *TextFamilyNamed(architecture.model_type);
  const Settings settings(family, Json::object(), "");
  const bool has_two_head_sizes = settings.Has("global_head_dim");
  const auto key = [&](std::string_view name) { return Concat(architecture.name, ".", name); };
  const auto set_size = [&](std::string_view name, size_t size) {
    header.Set(key(name), static_cast<uint32_t>(size));
  };
  // A list only if the layers differ.
  const auto set_by_layer = [&](std::string_view name, size_t usual, const auto& of_layer) {
    std::vector<int32_t> sizes(c.layers);
    for (size_t i = 0; i < c.layers; ++i) sizes[i] = static_cast<int32_t>(of_layer(i));
    if (std::cmp_equal(std::ranges::count(sizes, static_cast<int32_t>(usual)), c.layers))
      return set_size(name, usual);
    header.Set(key(name), sizes);
  };
  set_size("vocab_size", c.vocabulary);
  set_size("context_length", c.max_positions);
  set_size("embedding_length", c.hidden);
  set_size("block_count", c.layers);
  set_size("attention.head_count", c.heads);
  set_by_layer("feed_forward_length", c.intermediate, [&](size_t i) { return MlpWidth(c, i); });
  set_by_layer("attention.head_count_kv", c.kv_heads, [&](size_t i) {
    return c.mixers[i] == Mixer::kShortConvolution ? 0 : AttentionMixer(c, i).kv_heads;
  });
  for (const std::string_view length : {"attention.key_length", "attention.value_length"}) {
    set_size(length, c.global_head_size != 0 ? c.global_head_size : c.head_size);
    if (has_two_head_sizes) set_size(Concat(length, "_swa"), c.head_size);
  }
  header.Set(key(GgufEpsilonKey(c)), c.norm_epsilon);
  for (const GgufKey<size_t>& size : kGgufSizeKeys) {
    if (settings.Has(size.setting)) set_size(size.name, c.*size.field);
  }
  for (const GgufKey<float>& number : kGgufNumberKeys) {
    if (settings.Has(number.setting) && c.*number.field != 0)
      header.Set(key(number.name), c.*number.field);
  }

  if (c.window != 0 && architecture.global_period != 0)
    set_size("attention.sliding_window", c.window);
  if (has_two_head_sizes) {
    std::vector<bool> is_local(c.layers);
    for (size_t i = 0; i < c.layers; ++i) is_local[i] = c.mixers[i] == Mixer::kLocalAttention;
    header.Set(key(kGgufWindowPattern), is_local);
  } else if (architecture.global_period != 0) {
    set_size(c.delta_heads != 0 ? kGgufInterval : kGgufWindowPattern,
             GlobalPeriod(family, c, architecture.global_period));
  }
  if (c.delta_heads != 0) set_size("ssm.inner_size", c.delta_heads * c.delta_value_size);
  if (c.bidirectional) header.Set(key("attention.causal"), false);
  if (c.token_types != 0) header.Set(kGgufTokenTypes, static_cast<uint32_t>(c.token_types));
  if (!c.learned_positions) WriteGgufRope(architecture, c, header);
}

inline void RequireSameInGguf(const Config& config, const GgufHeader& header) {
  Config read = GgufConfigReader(header, header.tensors()).config(), wanted = config;
  // The tensors say the rest.
  if (header.tensors().contains(kGgufRopeFactors)) read.rope = config.rope;
  if (header.tensors().contains(kGgufLongFactors)) {
    read.rope.divisors = config.rope.divisors;
    read.long_rope.divisors = config.long_rope.divisors;
  }
  for (RopeFrequencies Config::*rope : {&Config::rope, &Config::local_rope, &Config::long_rope}) {
    for (double RopeFrequencies::*number :
         {&RopeFrequencies::base, &RopeFrequencies::factor, &RopeFrequencies::gain}) {
      const double stored = read.*rope.*number;
      if (std::abs(stored / wanted.*rope.*number - 1) < 1e-6)
        wanted.*rope.*number = stored;  // it is an f32
    }
  }
  const std::string difference = ConfigDifference(wanted, read);
  Require(difference.empty(), header.source(), ": GGUF cannot describe this model, and llama.cpp ",
          "would run another ", ArchitectureOf(header).name, " in its place: here ", difference);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_
