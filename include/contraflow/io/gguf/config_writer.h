// From a Config to the keys of a GGUF file. llama.cpp fixes much that config.json leaves open, so
// the keys are read back, and a model that would come out as another is refused.

#ifndef CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_
#define CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "contraflow/io/gguf/config_reader.h"
#include "contraflow/io/gguf/header_writer.h"

namespace contraflow::detail {

inline bool NeedsRopeFactors(const Config& config) {
  return !config.learned_positions && config.rope.original_length != 0;
}

// The first period that gives the model's layers. If none does, reading back finds the difference.
inline size_t GlobalPeriod(const Config& config, size_t usual) {
  const auto fits = [&](size_t period) {
    for (size_t i = 0; i < config.layers; ++i) {
      if (config.mixers[i] != MixerInPeriod(i, period)) return false;
    }
    return true;
  };
  for (size_t period = 1; !fits(usual) && period <= config.layers + 1; ++period) {
    if (fits(period)) return period;
  }
  return usual;
}

inline void WriteGgufConfig(const GgufArchitecture& architecture,
                            const ModelDescription& description, GgufHeaderWriter& header) {
  const Config& c = description.config;
  const auto key = [&](std::string_view name) { return Concat(architecture.name, ".", name); };
  const auto set_size = [&](std::string_view name, size_t size) {
    header.Set(key(name), static_cast<uint32_t>(size));
  };
  set_size("vocab_size", c.vocabulary);
  set_size("context_length", c.max_positions);
  set_size("embedding_length", c.hidden);
  set_size("feed_forward_length", c.intermediate);
  set_size("block_count", c.layers);
  set_size("attention.head_count", c.heads);
  set_size("attention.head_count_kv", c.kv_heads);
  set_size("attention.key_length", c.head_size);
  set_size("attention.value_length", c.head_size);
  header.Set(key(GgufEpsilonKey(c)), c.norm_epsilon);
  if (c.final_softcap != 0) header.Set(key("final_logit_softcapping"), c.final_softcap);
  if (c.attention_softcap != 0) header.Set(key("attn_logit_softcapping"), c.attention_softcap);
  if (architecture.global_period != 0) {
    if (c.window != 0) set_size("attention.sliding_window", c.window);
    set_size("attention.sliding_window_pattern", GlobalPeriod(c, architecture.global_period));
  }
  if (c.learned_positions) return;

  set_size("rope.dimension_count", c.head_size);
  header.Set(key("rope.freq_base"), static_cast<float>(c.rope.base));
  if (description.family->rope_by_layer_type)
    header.Set(key("rope.freq_base_swa"), static_cast<float>(c.local_rope.base));
  if (c.rope.factor != 1 && !NeedsRopeFactors(c)) {
    header.Set(key("rope.scaling.type"), "linear");
    header.Set(key("rope.scaling.factor"), static_cast<float>(c.rope.factor));
  }
}

inline void RequireSameInGguf(const Config& config, const GgufHeader& header) {
  Config read = GgufConfigReader(header, header.tensors()).config();
  if (header.tensors().contains(kGgufRopeFactors)) read.rope = read.local_rope = config.rope;
  Config wanted = config;
  for (Config* each : {&read, &wanted}) {
    for (RopeFrequencies* rope : {&each->rope, &each->local_rope}) {
      rope->base = static_cast<float>(rope->base);
      rope->factor = static_cast<float>(rope->factor);
    }
  }
  const std::string difference = ConfigDifference(wanted, read);
  Require(difference.empty(), header.source(), ": GGUF cannot describe this model, and llama.cpp ",
          "would run another ", ArchitectureOf(header).name, " in its place: here ", difference);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_CONFIG_WRITER_H_
