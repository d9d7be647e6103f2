// From a Config to a config.json: that of the first family that can express it, so that
// transformers opens the model, or else our own form. What is written means the same to
// transformers 4 and 5.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/rope_writer.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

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
  if (c.convolution_width != 0) set("conv1d_width", c.convolution_width);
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
  if (family.global_period == 0) {
    if (!HasMixer(c, Mixer::kLocalAttention)) json["sliding_window"] = nullptr;
    // With the list, transformers would take a Mistral for a Ministral.
    if (HasMixer(c, Mixer::kLocalAttention) != HasMixer(c, Mixer::kGlobalAttention))
      json.erase("layer_types");
  }
  set("embedding_multiplier", ShortestDecimal(c.embedding_multiplier));
  set("residual_multiplier", ShortestDecimal(c.residual_multiplier));
  set("logits_scaling", ShortestDecimal(c.logit_divisor));
  set("attention_multiplier", ShortestDecimal(Essence(c).attention_scale));
  std::vector<int> rotates(c.layers);
  for (size_t i = 0; i < c.layers; ++i) rotates[i] = c.without_rope[i] ? 0 : 1;
  set("no_rope_layers", rotates);
  set("block_auto_adjust_ff_dim", false);
  set("conv_bias", c.convolution_bias);
  if (HasMixer(c, Mixer::kGatedDelta)) {
    set("linear_num_value_heads", c.delta_heads);
    set("linear_num_key_heads", c.delta_key_heads);
    set("linear_key_head_dim", c.delta_key_size);
    set("linear_value_head_dim", c.delta_value_size);
  }
  set("global_head_dim", c.global_head_size != 0 ? c.global_head_size : c.head_size);
  set("num_global_key_value_heads", c.global_kv_heads != 0 ? Json(c.global_kv_heads) : Json());
  set("attention_k_eq_v", c.global_values_from_keys);
  set("num_kv_shared_layers", c.shared_kv_layers);
  set("use_double_wide_mlp", c.shared_intermediate == 2 * c.intermediate);
  set("hidden_size_per_layer_input", c.per_layer_size);
  set("vocab_size_per_layer_input", c.vocabulary);
  if (c.token_types != 0) set("type_vocab_size", c.token_types);
  set("classifier_dropout", ShortestDecimal(c.pooler_dropout));
  if (!family.fixed.learned_positions) SetRopeKeys(family, c, json);
  return json;
}

// Whether our reader and transformers would both take FamilyJson without an error.
inline bool Admits(const Family& family, const Config& c) {
  const Settings settings(family, Json::object(), "");
  const bool recurrent = settings.Has("block_types");
  const auto is_known = [&](Mixer mixer) {
    return mixer == family.other_mixer ||
           mixer == (recurrent ? Mixer::kRecurrent : Mixer::kGlobalAttention);
  };
  return std::max(c.max_positions, c.window) <= kMaxLength &&
         c.intermediate * family.intermediate_divisor <= kMaxDimension && AdmitsRope(family, c) &&
         ScoreDivisor(c) >= 1 && ScoreDivisor(c) <= kMaxDimension &&
         (!family.heads_divide_hidden || c.hidden % c.heads == 0) &&
         c.learned_positions == family.fixed.learned_positions &&
         std::ranges::all_of(std::span(c.mixers).first(c.layers), is_known) &&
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

// Makes a description that was read from a file the one to save: whatever releases of transformers
// read differently is spelt so that all of them get `description.config`.
inline void MakePortable(ModelDescription& description) {
  const Family& family = *description.family;
  const Config& config = description.config;
  Json& json = description.text_json();
  if (HasAmbiguousGelu(family, json))
    json["hidden_act"] = ActivationName(family, config.activation);
  if (!config.learned_positions) AddOlderRopeKeys(family, config, json);
  description.json["tie_word_embeddings"] = json["tie_word_embeddings"] = config.tied_head;
  if (json.contains("tie_embedding")) json["tie_embedding"] = config.tied_head;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_WRITER_H_
