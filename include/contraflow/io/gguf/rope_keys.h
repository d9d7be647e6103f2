// Rotary positions in a GGUF file: their keys, and the tensors that scale their frequencies.

#ifndef CONTRAFLOW_IO_GGUF_ROPE_KEYS_H_
#define CONTRAFLOW_IO_GGUF_ROPE_KEYS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/architectures.h"
#include "contraflow/io/gguf/file.h"
#include "contraflow/io/gguf/header_writer.h"
#include "contraflow/io/gguf/keys.h"
#include "contraflow/io/gguf/rope_factors.h"
#include "contraflow/io/model_folder/rope_reader.h"

namespace contraflow::detail {

inline constexpr const char* kGgufRopeGain = "rope.scaling.attn_factor";
inline constexpr const char* kGgufOriginalContext = "rope.scaling.original_context_length";

// Of each head of global attention.
inline size_t RotatedSize(const Config& c) {
  if (c.rotated_size != 0) return c.rotated_size;
  return c.global_head_size != 0 ? c.global_head_size : c.head_size;
}

inline void ReadGgufScaling(const GgufKeys& keys, const Config& c, RopeFrequencies& rope) {
  const JsonView type = keys["rope.scaling.type"];
  const std::string scaling = type.Or("linear");
  if (scaling != "linear" && scaling != "yarn" && scaling != "longrope" && scaling != "none")
    type.Refuse("is ", Quoted(scaling), ", which is not supported");
  for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
    if (scaling != "none" && IsSet(keys[key].json())) rope.factor = keys.PositiveOr(key, 1);
  }
  rope.gain = keys.PositiveOr(kGgufRopeGain, 1);
  if (scaling != "yarn") return;
  rope.original_length = static_cast<double>(keys.SizeOr(kGgufOriginalContext, c.max_positions));
  rope.low_turns = keys.PositiveOr("rope.scaling.yarn_beta_slow", 1);
  rope.high_turns = keys.PositiveOr("rope.scaling.yarn_beta_fast", 32);
  rope.blend =
      keys["rope.scaling.yarn_truncate"].Or(true) ? RopeBlend::kYarn : RopeBlend::kYarnUnrounded;
  rope.gain = keys.PositiveOr("rope.scaling.yarn_attn_factor", rope.gain * YarnGain(rope.factor));
}

// `c` has its sizes.
inline void ReadGgufRope(const GgufKeys& keys, const GgufArchitecture& architecture,
                         const GgufTensors& tensors, Config& c) {
  constexpr double kUsualBase = 10000;
  const Family& family = *TextFamilyNamed(architecture.model_type);
  const Settings settings(family, Json::object(), "");
  c.rotated_size = 0;
  const size_t rotated = keys.SizeOr("rope.dimension_count", RotatedSize(c));
  if (settings.Has("partial_rotary_factor")) c.rotated_size = rotated;
  if (architecture.has_head_size && rotated != RotatedSize(c))
    keys["rope.dimension_count"].Expected(Concat("the head size ", RotatedSize(c)));
  if (settings.Has("logits_scaling") && !keys["rope.scaling.finetuned"].Or(true))
    keys["rope.scaling.finetuned"].Refuse("is false, which is not supported");

  c.rope = {.base = keys.PositiveOr("rope.freq_base", kUsualBase)};
  ReadGgufScaling(keys, c, c.rope);
  c.local_rope = c.rope;
  if (architecture.has_long_rope && tensors.contains(kGgufLongFactors)) {
    c.short_context = keys.Size(kGgufOriginalContext, kMaxLength);
    c.long_rope = c.rope;
  } else if (keys[kGgufRopeGain].Or(1.0f) != 1 &&
             (c.rope.original_length == 0 || family.rope_by_layer_type)) {
    keys[kGgufRopeGain].Refuse("is not supported");
  }
  if (family.rope_by_layer_type) {
    c.local_rope = {.base = keys.PositiveOr("rope.freq_base_swa", kUsualBase)};
  } else if (architecture.global_period != 0 &&
             keys.PositiveOr("rope.freq_base_swa", c.rope.base) != c.rope.base) {
    keys["rope.freq_base_swa"].Expected("the same as rope.freq_base");
  }
}

inline void ReadRopeFactors(GgufFile& file, const GgufArchitecture& architecture, Config& c) {
  const auto read = [&](std::string_view name) {
    const GgufTensor& tensor = file.Expect(name, 1, RotatedSize(c) / 2);
    std::vector<float> factors(tensor.type == WeightType(ElementType::kF32) ? tensor.cols : 0);
    file.Read(tensor, 0, std::as_writable_bytes(std::span(factors)));
    return factors;
  };
  const auto read_divisors = [&](std::string_view name, RopeFrequencies& rope) {
    const std::vector<float> factors = read(name);
    Require(!factors.empty() && factors.size() <= rope.divisors.size() &&
                std::ranges::all_of(factors, [](float x) { return IsFinite(x); }),
            file.path(), ": tensor ", Quoted(name), " should hold up to ", rope.divisors.size(),
            " finite numbers in f32");
    std::ranges::copy(factors, rope.divisors.begin());
  };
  if (c.short_context != 0) {
    read_divisors(kGgufShortFactors, c.rope);
    read_divisors(kGgufLongFactors, c.long_rope);
  }
  if (!architecture.has_rope_factors || !file.tensors().contains(kGgufRopeFactors)) return;
  const std::optional<RopeFrequencies> rope = RopeOfFactors(c.rope.base, read(kGgufRopeFactors));
  if (!rope || c.rope.factor != 1) {
    Fail(file.path(), ": tensor ", Quoted(kGgufRopeFactors),
         " scales RoPE otherwise than Llama 3 or Gemma 4 does, which is not supported");
  }
  c.rope = *rope;
}

inline bool NeedsRopeFactors(const GgufArchitecture& architecture, const Config& c) {
  const bool is_llama3 = c.rope.original_length != 0 && c.rope.blend == RopeBlend::kLlama3;
  const bool always = TextFamilyNamed(architecture.model_type)->rope_by_layer_type;
  return architecture.has_rope_factors && (always || is_llama3 || c.rope.turned_share != 1);
}

// The tensors of factors that a model needs, by name.
inline std::vector<std::pair<std::string_view, std::vector<float>>> RopeTensors(
    const GgufArchitecture& architecture, const Config& c) {
  const size_t pairs = RotatedSize(c) / 2;
  if (NeedsRopeFactors(architecture, c)) return {{kGgufRopeFactors, RopeFactors(c.rope, pairs)}};
  if (!architecture.has_long_rope || c.short_context == 0) return {};
  return {{kGgufShortFactors, RopeFactors(c.rope, pairs)},
          {kGgufLongFactors, RopeFactors(c.long_rope, pairs)}};
}

inline void WriteGgufRope(const GgufArchitecture& architecture, const Config& c,
                          GgufHeaderWriter& header) {
  const auto key = [&](std::string_view name) { return Concat(architecture.name, ".", name); };
  const auto size = static_cast<uint32_t>(RotatedSize(c));
  header.Set(key("rope.dimension_count"), size);
  header.Set(key("rope.freq_base"), static_cast<float>(c.rope.base));
  if (TextFamilyNamed(architecture.model_type)->rope_by_layer_type)
    header.Set(key("rope.freq_base_swa"), static_cast<float>(c.local_rope.base));
  if (c.value_norms)
    header.Set(key("rope.dimension_count_swa"), static_cast<uint32_t>(c.head_size));
  // The pairs take turns among the three axes of an image, on all of which a token of text has the
  // same position.
  const auto pairs = static_cast<int32_t>(size / 2);
  if (c.gated_attention)
    header.Set(key("rope.dimension_sections"),
               std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});

  const bool is_yarn = c.rope.original_length != 0 && c.rope.blend != RopeBlend::kLlama3;
  if (is_yarn || (c.rope.factor != 1 && !NeedsRopeFactors(architecture, c))) {
    header.Set(key("rope.scaling.type"), is_yarn ? "yarn" : "linear");
    header.Set(key("rope.scaling.factor"), static_cast<float>(c.rope.factor));
  }
  if (is_yarn || c.short_context != 0) {
    header.Set(key(kGgufOriginalContext), is_yarn ? static_cast<uint32_t>(c.rope.original_length)
                                                  : static_cast<uint32_t>(c.short_context));
    header.Set(key(kGgufRopeGain),
               static_cast<float>(c.rope.gain / (is_yarn ? YarnGain(c.rope.factor) : 1)));
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_ROPE_KEYS_H_
