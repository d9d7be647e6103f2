// From config.json to a Config, as transformers reads it. A setting that would change the result
// and is not supported is refused by name.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/format.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/rules.h"
#include "contraflow/model/config.h"

namespace contraflow::detail {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr int kOwnFormatVersion = 1;
inline constexpr size_t kMaxLength = std::numeric_limits<int32_t>::max();  // of a context or window

// Python's truth: anything but null, false, zero and empty.
inline bool IsSet(const Json& json) {
  if (json.is_string()) return !json.get_ref<const std::string&>().empty();
  return !(json.empty() || json == false || json == 0);
}

template <class Number>
Number ReadPositive(const JsonView& view) {
  const auto value = view.As<Number>();
  if (!(value > 0)) view.Expected("a positive number");
  return value;
}

inline float ReadRate(const JsonView& view) {
  const float rate = view.Or(0.0f);
  if (!(rate >= 0 && rate < 1)) view.Expected("at least 0 and less than 1");
  return rate;
}

// One family's view of a config.json.
class Settings {
 public:
  Settings(const Family& family, const Json& json, std::string source)
      : defaults_(ParseJson(family.defaults, family.model_type)),
        merged_(defaults_),
        source_(std::move(source)) {
    merged_.update(json);
  }

  // The family's spelling of a common key; empty if it has no such setting.
  std::string_view Key(std::string_view common) const {
    if (defaults_.contains(common)) return common;
    for (const Spelling& spelling : kSpellings) {
      if (spelling.common != common || !defaults_.contains(spelling.own)) continue;
      return spelling.common_overrides && merged_.contains(common) ? common : spelling.own;
    }
    return {};
  }

  bool Has(std::string_view common) const { return !Key(common).empty(); }

  // The value or the family's default. Absent if it is null or the family has no such setting.
  JsonView operator[](std::string_view common) const {
    return Has(common) ? Any(Key(common)) : JsonView(nothing_, source_)[common];
  }

  // Whether or not the family lists the key.
  JsonView Any(std::string_view key) const { return JsonView(merged_, source_)[key]; }

 private:
  Json defaults_;
  Json merged_;
  Json nothing_;
  std::string source_;
};

class ConfigReader {
 public:
  ConfigReader(const Family& family, const Json& json, std::string source)
      : family_(family), settings_(family, json, std::move(source)), config_(family.fixed) {
    RefuseUnsupported();
    ReadSizes();
    ReadOptions();
    ReadMixers();
    if (!config_.learned_positions) ReadRope();
  }

  const Config& config() const { return config_; }

 private:
  void RefuseUnsupported() const {
    for (const std::string_view key :
         {"quantization_config", "per_layer_config", "use_bidirectional_attention",
          "add_cross_attention", "scale_attn_by_inverse_layer_idx", "transformers_weights"}) {
      if (IsSet(settings_.Any(key).json())) settings_.Any(key).Refuse("is not supported");
    }
    const JsonView causal = settings_.Any("is_causal");
    if (!causal.Or(true)) causal.Refuse("is false, which is not supported");
  }

  size_t Size(std::string_view key, size_t limit = kMaxDimension) const {
    return settings_[key].InRange<size_t>(1, limit);
  }
  size_t SizeOr(std::string_view key, size_t fallback, size_t limit = kMaxDimension) const {
    return settings_[key].present() ? Size(key, limit) : fallback;
  }

  void ReadSizes() {
    Config& c = config_;
    c.vocabulary = Size("vocab_size");
    c.hidden = Size("hidden_size");
    c.intermediate = SizeOr("intermediate_size", 4 * c.hidden) / family_.intermediate_divisor;
    c.layers = settings_["num_hidden_layers"].InRange<size_t>(0, kMaxLayers);
    c.heads = Size("num_attention_heads");
    c.kv_heads = SizeOr("num_key_value_heads", c.heads);
    c.head_size = SizeOr("head_dim", c.hidden / c.heads);
    c.max_positions = SizeOr("max_position_embeddings", c.max_positions, kMaxLength);
    if (settings_.Has("lru_width")) c.recurrent_width = SizeOr("lru_width", c.hidden);
    c.convolution_width = SizeOr("conv1d_width", c.convolution_width);
    if (family_.heads_divide_hidden) RequireDivisor("num_attention_heads", c.heads, c.hidden);
    RequireDivisor("num_key_value_heads", c.kv_heads, c.heads);
    RequireDivisor("num_attention_heads", c.heads, c.recurrent_width);
  }

  void RequireDivisor(std::string_view key, size_t divisor, size_t whole) const {
    if (whole % divisor != 0) settings_[key].Expected(Concat("a divisor of ", whole));
  }

  float Cap(std::string_view key) const {
    return settings_[key].present() ? ReadPositive<float>(settings_[key]) : 0;
  }

  void ReadOptions() {
    Config& c = config_;
    c.activation = ReadNamed<Activation>(settings_["hidden_act"], kActivationNames);
    c.norm_epsilon = settings_["rms_norm_eps"].As<float>();
    c.initial_deviation = settings_["initializer_range"].Or(c.initial_deviation);
    c.tied_head = settings_["tie_word_embeddings"].Or(false);
    c.mlp_bias |= settings_["mlp_bias"].Or(false);
    c.qkv_bias |= settings_["attention_bias"].Or(false);
    c.attention_output_bias |= settings_["attention_bias"].Or(false);
    c.final_softcap = Cap("final_logit_softcapping");
    c.attention_softcap = Cap("attn_logit_softcapping");
    c.embedding_dropout = ReadRate(settings_["embd_pdrop"]);
    c.attention_dropout = ReadRate(settings_["attention_dropout"]);
    c.residual_dropout = ReadRate(settings_["resid_pdrop"]);
    if (settings_.Has("query_pre_attn_scalar")) {
      const double divisor = ReadPositive<float>(settings_["query_pre_attn_scalar"]);
      c.attention_scale = static_cast<float>(1 / std::sqrt(divisor));
    }
    if (!settings_["scale_attn_weights"].Or(true)) c.attention_scale = 1;
    if (const JsonView padding = settings_["pad_token_id"]; padding.present()) {
      // PyTorch counts a negative index from the end.
      const auto vocabulary = static_cast<Token>(c.vocabulary);
      c.padding_token = (padding.InRange(-vocabulary, vocabulary - 1) + vocabulary) % vocabulary;
    }
  }

  void ReadMixers() {
    const JsonView types = settings_["layer_types"];
    if (types.present() && types.json().size() != config_.layers) {
      types.Refuse("should list one type for each of the ", config_.layers, " layers");
    }
    for (size_t i = 0; i < config_.layers; ++i) {
      config_.mixers[i] =
          types.present() ? ReadNamed<Mixer>(types.Item(i), kLayerTypeNames) : PatternedMixer(i);
    }
    if (!HasMixer(config_, Mixer::kLocalAttention)) return;
    if (!settings_["use_sliding_window"].Or(true)) {
      types.Refuse("has sliding_attention layers, but use_sliding_window is false");
    }
    config_.window = Size("sliding_window", kMaxLength);
  }

  Mixer PatternedMixer(size_t layer) const {
    if (settings_.Has("block_types")) {
      const JsonView blocks = settings_["block_types"];
      const size_t period = std::max<size_t>(blocks.json().size(), 1);
      return ReadNamed<Mixer>(blocks.Item(layer % period), kBlockTypeNames);
    }
    const bool local =
        settings_["use_sliding_window"].Or(false)
            ? settings_["sliding_window"].present() &&
                  layer >= settings_["max_window_layers"].As<size_t>()
            : (layer + 1) % SizeOr("sliding_window_pattern", family_.global_period) != 0;
    return local ? Mixer::kLocalAttention : Mixer::kGlobalAttention;
  }

  void ReadRope() {
    const JsonView scaling = settings_.Any("rope_scaling");  // the older spelling, which wins
    const JsonView parameters = settings_.Any("rope_parameters");
    if (family_.rope_by_layer_type) {
      RequireNesting(parameters, true);
      config_.rope = ReadFrequencies({scaling, parameters["full_attention"]}, "rope_theta");
      config_.local_rope =
          ReadFrequencies({parameters["sliding_attention"]}, "rope_local_base_freq");
    } else {
      const JsonView chosen = IsSet(scaling.json()) ? scaling : parameters;
      RequireNesting(chosen, false);
      config_.rope = config_.local_rope = ReadFrequencies({chosen}, "rope_theta");
    }
  }

  void RequireNesting(const JsonView& parameters, bool by_layer_type) const {
    if (!parameters.json().is_object()) return;
    for (const auto& item : parameters.json().items()) {
      if (item.value().is_null() || item.value().is_object() == by_layer_type) continue;
      parameters.Refuse(by_layer_type ? "should" : "cannot", " be given by layer type for ",
                        family_.model_type);
    }
  }

  // Each key comes from the first of `sources` that has it.
  RopeFrequencies ReadFrequencies(const std::vector<JsonView>& sources, std::string_view base_key) {
    const auto find = [&](std::string_view key, const JsonView& fallback) {
      for (const JsonView& source : sources) {
        if (source[key].present()) return source[key];
      }
      return fallback;
    };
    const auto number = [&](std::string_view key) {
      return ReadPositive<double>(find(key, sources.front()[key]));
    };
    ReadRotatedPart(find("partial_rotary_factor", settings_.Any("partial_rotary_factor")));

    RopeFrequencies rope;
    rope.base = ReadPositive<double>(find("rope_theta", settings_[base_key]));
    const JsonView type = find("rope_type", sources.front()["type"]);
    const std::string name = type.Or("default");
    if (name == "default") return rope;
    if (!family_.scaled_rope || (name != "linear" && name != "llama3")) {
      type.Refuse("is ", Quoted(name), ", which is not supported for ", family_.model_type);
    }
    rope.factor = number("factor");
    if (name == "linear") return rope;
    rope.low_turns = number("low_freq_factor");
    rope.high_turns = number("high_freq_factor");
    if (rope.high_turns <= rope.low_turns) {
      type.Refuse("needs a high_freq_factor above its low_freq_factor");
    }
    const JsonView outer = settings_.Any("original_max_position_embeddings");
    rope.original_length = ReadPositive<double>(
        outer.present() && !family_.rope_by_layer_type
            ? outer
            : find("original_max_position_embeddings", settings_["max_position_embeddings"]));
    return rope;
  }

  void ReadRotatedPart(const JsonView& factor) {
    const double part = factor.Or(1.0);
    if (part == 1) return;
    if (!settings_.Has("partial_rotary_factor")) {
      factor.Refuse("is not supported for ", family_.model_type);
    }
    const double size = std::floor(static_cast<double>(config_.head_size) * part);
    if (!(size >= 2 && part < 1) || static_cast<size_t>(size) % 2 != 0) {
      factor.Refuse("should select an even part of the head size ", config_.head_size);
    }
    config_.rotated_size = static_cast<size_t>(size);
  }

  const Family& family_;
  Settings settings_;
  Config config_;
};

// All that a config.json says.
struct ModelDescription {
  const Family* family;
  Config config;
  Json json;
};

inline const Family& FindFamily(const JsonView& model_type) {
  const auto name = model_type.As<std::string>();
  if (name == kOwnFamily.model_type) return kOwnFamily;
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == name) return family;
    known += Concat(known.empty() ? "" : ", ", family.model_type);
  }
  model_type.Refuse("is ", Quoted(name), ", which is not supported; these are: ", known);
}

inline Config ReadOwnConfig(const JsonView& root) {
  if (root["format_version"].As<int>() != kOwnFormatVersion) {
    root["format_version"].Refuse("is not one that this release can read");
  }
  return FieldsFromJson(root["fields"]);
}

// Whether this is a gemma config as release 0.1 wrote it for a program's Config, where "gelu" stood
// for the erf form. transformers' own files have more keys.
inline bool IsGemmaConfigOfFirstRelease(const Json& json) {
  constexpr auto kKeys = std::to_array<std::string_view>({"architectures",
                                                          "attention_bias",
                                                          "attention_dropout",
                                                          "bos_token_id",
                                                          "dtype",
                                                          "eos_token_id",
                                                          "head_dim",
                                                          "hidden_act",
                                                          "hidden_size",
                                                          "initializer_range",
                                                          "intermediate_size",
                                                          "max_position_embeddings",
                                                          "model_type",
                                                          "num_attention_heads",
                                                          "num_hidden_layers",
                                                          "num_key_value_heads",
                                                          "pad_token_id",
                                                          "rms_norm_eps",
                                                          "rope_scaling",
                                                          "rope_theta",
                                                          "tie_word_embeddings",
                                                          "torch_dtype",
                                                          "vocab_size"});
  return json.size() == kKeys.size() &&
         std::ranges::all_of(kKeys, [&](std::string_view key) { return json.contains(key); }) &&
         json["bos_token_id"].is_null() && json["eos_token_id"].is_null();
}

// Whether the activation is spelt in the way that releases of transformers read differently.
inline bool HasAmbiguousGelu(const Family& family, const Json& json) {
  return family.gelu_means_tanh && json.value("hidden_act", Json()) == "gelu";
}

inline ModelDescription DescribeModel(Json json, const std::string& source,
                                      io::Rules rules = io::kLatestRules) {
  const JsonView root(json, source);
  const Family& family = FindFamily(root["model_type"]);
  Config config =
      &family == &kOwnFamily ? ReadOwnConfig(root) : ConfigReader(family, json, source).config();
  if (rules != io::Rules::kVersion1 && HasAmbiguousGelu(family, json) &&
      !IsGemmaConfigOfFirstRelease(json)) {
    config.activation = Activation::kGeluTanh;
  }
  if (const char* fault = ConfigFault(config)) Fail(source, ": ", fault);
  return {&family, config, std::move(json)};
}

inline ModelDescription ReadDescription(const std::filesystem::path& folder,
                                        io::Rules rules = io::kLatestRules) {
  RequireFolder(folder);
  const std::filesystem::path path = folder / kConfigFile;
  Require(FileExists(path) || !FileExists(folder / kAdapterConfigFile), folder,
          ": this is an adapter folder; load its base model, and give this as the adapter");
  for (const std::string& name : FileExists(path) ? NameSet() : FileNames(folder)) {
    Require(!HasGgufEnding(name), folder, ": it has no ", kConfigFile,
            "; to use a GGUF file such as ", Quoted(name), ", give that file as the model");
  }
  return DescribeModel(ReadJson(path, kMaxConfigBytes), path.string(), rules);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CONFIG_READER_H_
