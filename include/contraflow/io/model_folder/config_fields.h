// A Config field by field: to store one that fits no family, and to say where two of them differ.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_FIELDS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_FIELDS_H_

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

template <class Value>
Value ReadNamed(const JsonView& view, std::span<const Named<Value>> names) {
  const auto name = view.As<std::string>();
  std::string known;
  for (const Named<Value>& named : names) {
    if (named.name == name) return named.value;
    AppendListed(known, named.name);
  }
  view.Refuse("is ", Quoted(name), ", which is not supported; these are: ", known);
}

// Null if `names` lacks the value.
template <class Value>
Json NameIn(std::span<const Named<Value>> names, Value value) {
  for (const Named<Value>& named : names) {
    if (named.value == value) return named.name;
  }
  return nullptr;
}

// 1e-06, not the 9.999999974752427e-07 that widening gives.
inline Json ShortestDecimal(float value) {
  char digits[32];
  const char* end = std::to_chars(digits, digits + sizeof digits, value).ptr;
  const Json number = Json::parse(static_cast<const char*>(digits), end, nullptr, false);
  return number.is_number() ? number.get<double>() : double{value};
}

inline constexpr Named<EmbeddingScale> kEmbeddingScaleNames[] = {
    {"none", EmbeddingScale::kNone},
    {"sqrt_hidden", EmbeddingScale::kSqrtHidden},
    {"sqrt_hidden_in_bf16", EmbeddingScale::kSqrtHiddenInBf16},
};
inline constexpr Named<NormKind> kNormNames[] = {
    {"rms", NormKind::kRMS},
    {"rms_unit_offset", NormKind::kRMSUnitOffset},
    {"layer", NormKind::kLayer},
};
inline constexpr Named<Mixer> kMixerNames[] = {
    {"global_attention", Mixer::kGlobalAttention},
    {"local_attention", Mixer::kLocalAttention},
    {"recurrent", Mixer::kRecurrent},
    {"gated_delta", Mixer::kGatedDelta},
    {"short_convolution", Mixer::kShortConvolution},
};
inline constexpr Named<RopeBlend> kRopeBlendNames[] = {
    {"llama3", RopeBlend::kLlama3},
    {"yarn", RopeBlend::kYarn},
    {"yarn_unrounded", RopeBlend::kYarnUnrounded},
};

inline std::span<const Named<EmbeddingScale>> NamesOf(EmbeddingScale) {
  return kEmbeddingScaleNames;
}
inline std::span<const Named<NormKind>> NamesOf(NormKind) { return kNormNames; }
inline std::span<const Named<Activation>> NamesOf(Activation) { return kActivationNames; }
inline std::span<const Named<Mixer>> NamesOf(Mixer) { return kMixerNames; }
inline std::span<const Named<RopeBlend>> NamesOf(RopeBlend) { return kRopeBlendNames; }

// Calls `visit(name, field)` for all but the mixers.
template <class Visit>
void ForEachField(Config& c, const Visit& visit) {
  const auto visit_rope = [&](const std::string& name, RopeFrequencies& rope) {
    visit(name + "_base", rope.base);
    visit(name + "_factor", rope.factor);
    visit(name + "_original_length", rope.original_length);
    visit(name + "_low_turns", rope.low_turns);
    visit(name + "_high_turns", rope.high_turns);
    visit(name + "_blend", rope.blend);
    visit(name + "_gain", rope.gain);
    visit(name + "_turned_share", rope.turned_share);
    visit(name + "_divisors", rope.divisors);
  };
  visit("vocabulary", c.vocabulary);
  visit("hidden", c.hidden);
  visit("intermediate", c.intermediate);
  visit("layers", c.layers);
  visit("heads", c.heads);
  visit("kv_heads", c.kv_heads);
  visit("head_size", c.head_size);
  visit("max_positions", c.max_positions);
  visit("embedding_scale", c.embedding_scale);
  visit("learned_positions", c.learned_positions);
  visit("padding_token", c.padding_token);
  visit("tied_head", c.tied_head);
  visit("final_softcap", c.final_softcap);
  visit("norm", c.norm);
  visit("norm_epsilon", c.norm_epsilon);
  visit("post_norms", c.post_norms);
  visit("qk_norms", c.qk_norms);
  visit("activation", c.activation);
  visit("gated_mlp", c.gated_mlp);
  visit("mlp_bias", c.mlp_bias);
  visit("window", c.window);
  visit_rope("rope", c.rope);
  visit_rope("local_rope", c.local_rope);
  visit("rotated_size", c.rotated_size);
  visit("attention_scale", c.attention_scale);
  visit("attention_softcap", c.attention_softcap);
  visit("fused_qkv", c.fused_qkv);
  visit("qkv_bias", c.qkv_bias);
  visit("attention_output_bias", c.attention_output_bias);
  visit("recurrent_width", c.recurrent_width);
  visit("convolution_width", c.convolution_width);
  visit("sqrt_slope_limit", c.sqrt_slope_limit);
  visit("embedding_dropout", c.embedding_dropout);
  visit("attention_dropout", c.attention_dropout);
  visit("residual_dropout", c.residual_dropout);
  visit("initial_deviation", c.initial_deviation);
  visit("depth_scaled_outputs", c.depth_scaled_outputs);
  visit_rope("long_rope", c.long_rope);
  visit("embedding_multiplier", c.embedding_multiplier);
  visit("residual_multiplier", c.residual_multiplier);
  visit("logit_divisor", c.logit_divisor);
  visit("fused_gate_up", c.fused_gate_up);
  visit("without_rope", c.without_rope);
  visit("short_context", c.short_context);
  visit("global_head_size", c.global_head_size);
  visit("global_kv_heads", c.global_kv_heads);
  visit("gated_attention", c.gated_attention);
  visit("value_norms", c.value_norms);
  visit("global_values_from_keys", c.global_values_from_keys);
  visit("shared_kv_layers", c.shared_kv_layers);
  visit("shared_intermediate", c.shared_intermediate);
  visit("per_layer_size", c.per_layer_size);
  visit("layer_scalars", c.layer_scalars);
  visit("delta_heads", c.delta_heads);
  visit("delta_key_heads", c.delta_key_heads);
  visit("delta_key_size", c.delta_key_size);
  visit("delta_value_size", c.delta_value_size);
  visit("convolution_bias", c.convolution_bias);
  visit("bidirectional", c.bidirectional);
  visit("norms_last", c.norms_last);
  visit("token_types", c.token_types);
  visit("pooler", c.pooler);
  visit("pooler_dropout", c.pooler_dropout);
}

inline Json MixerNames(const Config& config, std::span<const Named<Mixer>> names) {
  Json list = Json::array();
  for (size_t i = 0; i < config.layers; ++i) list.push_back(NameIn(names, config.mixers[i]));
  return list;
}

template <class Field>
Json FieldToJson(const Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    return NameIn(NamesOf(field), field);
  } else if constexpr (std::is_same_v<Field, float>) {
    return ShortestDecimal(field);
  } else if constexpr (std::is_arithmetic_v<Field>) {
    return field;
  } else {
    // An array, without the zeros at its end.
    size_t size = field.size();
    while (size != 0 && field[size - 1] == typename Field::value_type()) --size;
    Json list = Json::array();
    for (size_t i = 0; i < size; ++i) list.push_back(FieldToJson(field[i]));
    return list;
  }
}

template <class Field>
void ReadField(const JsonView& json, Field& field) {
  if (!json.present()) return;
  if constexpr (std::is_enum_v<Field>) {
    field = ReadNamed(json, NamesOf(field));
  } else if constexpr (std::is_arithmetic_v<Field>) {
    field = json.As<Field>();
  } else {
    if (!json.json().is_array() || json.json().size() > field.size())
      json.Expected(Concat("a list of at most ", field.size()));
    for (size_t i = 0; i < json.json().size(); ++i) ReadField(json.Item(i), field[i]);
  }
}

inline Json FieldsToJson(Config config) {
  Json json = {{"mixers", MixerNames(config, kMixerNames)}};
  ForEachField(
      config, [&](const std::string& name, const auto& field) { json[name] = FieldToJson(field); });
  return json;
}

// Absent fields keep their defaults, so that a later release can add some.
inline Config FieldsFromJson(const JsonView& json) {
  if (!json.json().is_object()) json.Expected("an object");
  Config config;
  ForEachField(config, [&](const std::string& name, auto& field) { ReadField(json[name], field); });
  for (size_t i = 0; i < std::min(config.layers, kMaxLayers) && json["mixers"].present(); ++i) {
    config.mixers[i] = ReadNamed<Mixer>(json["mixers"].Item(i), kMixerNames);
  }
  const Json known = FieldsToJson({});
  for (const auto& item : json.json().items()) {
    if (!known.contains(item.key())) json[item.key()].Refuse("is not supported");
  }
  return config;
}

inline bool HasMixer(const Config& config, Mixer mixer) {
  const auto used = std::span(config.mixers).first(config.layers);
  return std::find(used.begin(), used.end(), mixer) != used.end();
}

// The number n for which attention scores are scaled by 1 / sqrt(n).
inline double ScoreDivisor(const Config& config) {
  if (config.attention_scale == 0) return static_cast<double>(config.head_size);
  const double exact = std::pow(double{config.attention_scale}, -2.0);
  return std::abs(exact - std::round(exact)) <= 1e-6 * exact ? std::round(exact) : exact;
}

// Resets what cannot change the logits, and spells alike what means the same.
inline Config Essence(Config c) {
  const Config plain;
  c.padding_token = plain.padding_token;
  c.sqrt_slope_limit = c.initial_deviation = 0;
  c.embedding_dropout = c.attention_dropout = c.residual_dropout = 0;
  c.depth_scaled_outputs = false;
  c.pooler_dropout = 0;
  c.attention_scale = static_cast<float>(1 / std::sqrt(ScoreDivisor(c)));
  if (c.learned_positions || c.rotated_size == c.head_size) c.rotated_size = 0;
  if (c.learned_positions || !HasMixer(c, Mixer::kGlobalAttention)) c.rope = plain.rope;
  if (c.learned_positions || !HasMixer(c, Mixer::kLocalAttention)) c.local_rope = plain.rope;
  if (!c.learned_positions) c.max_positions = plain.max_positions;
  if (!HasMixer(c, Mixer::kLocalAttention)) c.window = 0;
  for (size_t i = 0; i < kMaxLayers; ++i)
    c.without_rope[i] &= i < c.layers && IsAttention(c.mixers[i]) && !c.learned_positions;
  if (c.short_context == 0) c.long_rope = plain.rope;
  if (!HasMixer(c, Mixer::kGlobalAttention) || c.global_head_size == c.head_size)
    c.global_head_size = 0;
  if (!HasMixer(c, Mixer::kGlobalAttention) || c.global_kv_heads == c.kv_heads)
    c.global_kv_heads = 0;
  if (c.shared_kv_layers == 0 || c.shared_intermediate == c.intermediate) c.shared_intermediate = 0;
  if (!HasMixer(c, Mixer::kRecurrent)) c.recurrent_width = 0;
  if (!HasMixer(c, Mixer::kGatedDelta))
    c.delta_heads = c.delta_key_heads = c.delta_key_size = c.delta_value_size = 0;
  if (!HasMixer(c, Mixer::kShortConvolution)) c.convolution_bias = false;
  if (std::ranges::all_of(std::span(c.mixers).first(c.layers), IsAttention))
    c.convolution_width = 0;
  return c;
}

// The first field by which the two give other logits from the same weights; empty if there is none.
inline std::string ConfigDifference(const Config& a, const Config& b) {
  const Json first = FieldsToJson(Essence(a));
  const Json second = FieldsToJson(Essence(b));
  for (const auto& item : first.items()) {
    const Json& other = second[item.key()];
    if (item.value() == other) continue;
    return Concat(item.key(), " is ", Excerpt(item.value().dump(), 120), ", not ",
                  Excerpt(other.dump(), 120));
  }
  return "";
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_FIELDS_H_
