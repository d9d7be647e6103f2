// From a Config to a config.json: that of the first family that can express it, so that
// transformers opens the model, or else our own form. What is written means the same to
// transformers 4 and 5.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

// Null if there is no scaling.
inline Json RopeScaling(const RopeFrequencies& rope) {
  if (rope.original_length != 0) {
    return {{"rope_type", "llama3"},
            {"factor", rope.factor},
            {"low_freq_factor", rope.low_turns},
            {"high_freq_factor", rope.high_turns},
            {"original_max_position_embeddings", std::llround(rope.original_length)}};
  }
  return rope.factor == 1 ? Json() : Json{{"rope_type", "linear"}, {"factor", rope.factor}};
}

// The newer spelling of one set of frequencies.
inline Json RopeParameters(const RopeFrequencies& rope) {
  Json json = {{"rope_type", "default"}, {"rope_theta", rope.base}};
  if (const Json scaling = RopeScaling(rope); !scaling.is_null()) json.update(scaling);
  return json;
}

// transformers rounds the product with the head size down, and version 4 needs a half to be exact.
inline double RotatedShare(const Config& c) {
  if (c.rotated_size == 0 || c.rotated_size == c.head_size) return 1;
  if (2 * c.rotated_size == c.head_size) return 0.5;
  return (static_cast<double>(c.rotated_size) + 0.5) / static_cast<double>(c.head_size);
}

// Always in the older spelling, since transformers 4 silently ignores rope_parameters. In the newer
// one too if `json` has it, or if the older cannot say it all.
inline void SetRopeKeys(const Family& family, const Config& c, Json& json) {
  const bool global = family.rope_by_layer_type || HasMixer(c, Mixer::kGlobalAttention);
  const RopeFrequencies& rope = global ? c.rope : c.local_rope;
  json["rope_theta"] = rope.base;
  json["rope_scaling"] = RopeScaling(rope);
  Json parameters = RopeParameters(rope);
  if (family.rope_by_layer_type) {
    json["rope_local_base_freq"] = c.local_rope.base;
    parameters = {{"full_attention", parameters},
                  {"sliding_attention", RopeParameters(c.local_rope)}};
  }
  if (Settings(family, Json::object(), "").Has("partial_rotary_factor")) {
    json["partial_rotary_factor"] = parameters["partial_rotary_factor"] = RotatedShare(c);
  }
  const bool scales_local = family.rope_by_layer_type && !RopeScaling(c.local_rope).is_null();
  if (scales_local || json.contains("rope_parameters")) json["rope_parameters"] = parameters;
}

inline Json ActivationName(const Family& family, Activation activation) {
  if (family.gelu_means_tanh && activation == Activation::kGeluErf) return "gelu_python";
  return NameIn<Activation>(kActivationNames, activation);
}

// Sets every key that the family has. What it lacks a key for is lost.
inline Json FamilyJson(const Family& family, const Config& c) {
  const Settings settings(family, Json::object(), "");
  Json json = {{"model_type", family.model_type}, {"bos_token_id", nullptr}};
  const auto set = [&](std::string_view key, Json value) {
    if (settings.Has(key)) json[std::string(settings.Key(key))] = std::move(value);
  };
  const auto cap = [](float value) { return value == 0 ? Json() : ShortestDecimal(value); };
  set("vocab_size", c.vocabulary);
  set("hidden_size", c.hidden);
  set("intermediate_size", c.intermediate * family.intermediate_divisor);
  set("num_hidden_layers", c.layers);
  set("num_attention_heads", c.heads);
  set("num_key_value_heads", c.kv_heads);
  set("head_dim", c.head_size);
  set("max_position_embeddings", c.max_positions);
  set("lru_width", c.recurrent_width != 0 ? Json(c.recurrent_width) : Json());
  set("conv1d_width", c.convolution_width);
  set("hidden_act", ActivationName(family, c.activation));
  set("rms_norm_eps", ShortestDecimal(c.norm_epsilon));
  set("initializer_range", ShortestDecimal(c.initial_deviation));
  set("tie_word_embeddings", c.tied_head);
  set("mlp_bias", c.mlp_bias);
  set("attention_bias", c.qkv_bias);
  set("final_logit_softcapping", cap(c.final_softcap));
  set("attn_logit_softcapping", cap(c.attention_softcap));
  set("embd_pdrop", ShortestDecimal(c.embedding_dropout));
  set("attention_dropout", ShortestDecimal(c.attention_dropout));
  set("resid_pdrop", ShortestDecimal(c.residual_dropout));
  set("query_pre_attn_scalar", std::llround(ScoreDivisor(c)));
  set("scale_attn_weights", c.attention_scale != 1);
  set("pad_token_id", c.padding_token >= 0 ? Json(c.padding_token) : Json());
  set("eos_token_id", nullptr);
  set("layer_types", MixerNames(c, kLayerTypeNames));
  set("block_types", MixerNames(c, kBlockTypeNames));
  set("use_sliding_window", HasMixer(c, Mixer::kLocalAttention));
  if (c.window != 0) set("sliding_window", c.window);
  if (!family.fixed.learned_positions) SetRopeKeys(family, c, json);
  return json;
}

// Whether our reader and transformers would both take FamilyJson without an error.
inline bool Admits(const Family& family, const Config& c) {
  const Settings settings(family, Json::object(), "");
  const bool recurrent = settings.Has("block_types");
  const RopeFrequencies plain = {.base = c.local_rope.base};
  const auto ordered = [](const RopeFrequencies& rope) {
    return rope.original_length == 0 ||
           (rope.original_length >= 1 && rope.low_turns > 0 && rope.high_turns > rope.low_turns);
  };
  return std::max(c.max_positions, c.window) <= kMaxLength &&
         c.intermediate * family.intermediate_divisor <= kMaxDimension && ordered(c.rope) &&
         ordered(c.local_rope) && ScoreDivisor(c) <= kMaxDimension &&
         (!family.heads_divide_hidden || c.hidden % c.heads == 0) &&
         (family.scaled_rope || c.local_rope == plain) && ScoreDivisor(c) >= 1 &&
         c.learned_positions == family.fixed.learned_positions &&
         !HasMixer(c, recurrent ? Mixer::kGlobalAttention : Mixer::kRecurrent) &&
         (!recurrent || (c.final_softcap != 0 && HasMixer(c, Mixer::kRecurrent)));
}

inline ModelDescription DescribeConfig(const Config& config) {
  for (const Family& family : kFamilies) {
    if (!Admits(family, config)) continue;
    Json json = FamilyJson(family, config);
    const ConfigReader reader(family, json, std::string(kConfigFile));
    if (ConfigDifference(reader.config(), config).empty()) {
      return {&family, config, std::move(json)};
    }
  }
  return {&kOwnFamily,
          config,
          {{"model_type", kOwnFamily.model_type},
           {"format_version", kOwnFormatVersion},
           {"fields", FieldsToJson(config)}}};
}

// The config.json to save for a description that was read from a file: that file, with whatever
// releases of transformers read differently spelt so that all of them get `description.config`.
inline Json PortableJson(const ModelDescription& description) {
  const Family& family = *description.family;
  const Config& config = description.config;
  Json json = description.json;
  if (&family == &kOwnFamily) return json;
  if (HasAmbiguousGelu(family, json))
    json["hidden_act"] = ActivationName(family, config.activation);
  const auto has = [&](const char* key) { return IsSet(json.value(key, Json())); };
  if (!config.learned_positions && (has("rope_parameters") || has("rope_scaling"))) {
    SetRopeKeys(family, config, json);
  }
  return json;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_
