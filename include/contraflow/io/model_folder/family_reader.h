// From the settings of one family to a Config, as transformers reads them. A setting that would
// change the result and is not supported is refused by name.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_READER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_READER_H_

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "contraflow/core/buffer.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_settings.h"
#include "contraflow/io/model_folder/rope_reader.h"

namespace contraflow::detail {

inline void RefuseExperts(const JsonView& config) {
  for (const char* key :
       {"enable_moe_block", "num_local_experts", "num_experts", "n_routed_experts"}) {
    if (config["enable_moe_block"].json() == false || !IsSet(config[key].json())) continue;
    config[key].Refuse("makes this ", Quoted(config["model_type"].Or("model")),
                       " a mixture of experts, which is not supported");
  }
}

class ConfigReader {
 public:
  ConfigReader(const Family& family, const Json& json, std::string source)
      : family_(family), settings_(family, json, std::move(source)), config_(family.fixed) {
    RefuseUnsupported();
    ReadSizes();
    ReadOptions();
    ReadScales();
    if (!config_.learned_positions) RopeReader::Read(family_, settings_, config_);
    ReadMixers();
    if (settings_.Has("global_head_dim")) ReadGlobalHeads();
    if (settings_.Has("num_kv_shared_layers")) ReadSharingAndPerLayer();
  }

  const Config& config() const { return config_; }

 private:
  void RefuseUnsupported() const {
    const auto refuse_if_set = [](const JsonView& setting) {
      if (IsSet(setting.json())) setting.Refuse("is not supported");
    };
    for (const std::string_view key : {"quantization_config", "add_cross_attention",
                                       "scale_attn_by_inverse_layer_idx", "transformers_weights"}) {
      refuse_if_set(settings_.Any(key));
    }
    if (!settings_.Has("global_head_dim")) refuse_if_set(settings_.Any("per_layer_config"));
    const JsonView both_ways = settings_.Any("use_bidirectional_attention");
    if (both_ways.json() != "vision") refuse_if_set(both_ways);
    refuse_if_set(settings_["is_decoder"]);
    const JsonView positions = settings_["position_embedding_type"];
    if (positions.Or("absolute") != "absolute") positions.Expected("absolute");
    const JsonView causal = settings_.Any("is_causal");
    if (!causal.Or(true) && !config_.bidirectional)
      causal.Refuse("is false, which is not supported");
  }

  void ReadSizes() {
    Config& c = config_;
    const Settings& s = settings_;
    c.vocabulary = s.Size("vocab_size");
    c.hidden = s.Size("hidden_size");
    c.intermediate = MlpWidth();
    c.layers = s["num_hidden_layers"].InRange<size_t>(0, kMaxLayers);
    c.heads = s.Size("num_attention_heads");
    c.kv_heads = s.SizeOr("num_key_value_heads", c.heads);
    c.head_size = s.SizeOr("head_dim", c.hidden / c.heads);
    c.max_positions = s.SizeOr("max_position_embeddings", c.max_positions, kMaxLength);
    if (s.Has("lru_width")) c.recurrent_width = s.SizeOr("lru_width", c.hidden);
    c.convolution_width = s.SizeOr("conv1d_width", c.convolution_width);
    c.delta_heads = s.SizeOr("linear_num_value_heads", 0);
    c.delta_key_heads = s.SizeOr("linear_num_key_heads", 0);
    c.delta_key_size = s.SizeOr("linear_key_head_dim", 0);
    c.delta_value_size = s.SizeOr("linear_value_head_dim", 0);
    c.token_types = s.SizeOr("type_vocab_size", 0);
    if (family_.heads_divide_hidden) RequireDivisor("num_attention_heads", c.heads, c.hidden);
    RequireDivisor("num_key_value_heads", c.kv_heads, c.heads);
    RequireDivisor("num_attention_heads", c.heads, c.recurrent_width);
  }

  size_t MlpWidth() const {
    const size_t stated =
        settings_.SizeOr("block_ff_dim", settings_.SizeOr("intermediate_size", 4 * config_.hidden));
    if (!settings_["block_auto_adjust_ff_dim"].Or(false))
      return stated / family_.intermediate_divisor;
    const size_t gated = 2 * stated / 3;
    const JsonView multiplier = settings_["block_ffn_dim_multiplier"];
    if (!multiplier.present()) return gated;
    const double scaled = ReadPositive<double>(multiplier) * static_cast<double>(gated);
    if (scaled > kMaxDimension) multiplier.Refuse("is too large");
    return RoundUp(static_cast<size_t>(scaled), settings_.Size("block_multiple_of"));
  }

  void RequireDivisor(std::string_view key, size_t divisor, size_t whole) const {
    if (whole % divisor != 0) settings_[key].Expected(Concat("a divisor of ", whole));
  }

  void ReadOptions() {
    Config& c = config_;
    const Settings& s = settings_;
    if (s.Has("hidden_act"))
      c.activation = ReadNamed<Activation>(s["hidden_act"], kActivationNames);
    c.norm_epsilon = s["rms_norm_eps"].As<float>();
    c.initial_deviation = s["initializer_range"].Or(c.initial_deviation);
    if (s.Has("tie_word_embeddings"))
      c.tied_head = s["tie_embedding"].Or(s["tie_word_embeddings"].Or(false));
    c.mlp_bias |= s["mlp_bias"].Or(false);
    c.qkv_bias |= s["attention_bias"].Or(false);
    c.attention_output_bias |= s["attention_bias"].Or(false);
    c.convolution_bias = s["conv_bias"].Or(false);
    c.embedding_dropout = ReadRate(s["embd_pdrop"]);
    c.attention_dropout = ReadRate(s["attention_dropout"]);
    c.residual_dropout = ReadRate(s["resid_pdrop"]);
    if (c.pooler)
      c.pooler_dropout = s["classifier_dropout"].present() ? ReadRate(s["classifier_dropout"])
                                                           : c.residual_dropout;
    if (const JsonView padding = s["pad_token_id"]; padding.present()) {
      // PyTorch counts a negative index from the end.
      const auto vocabulary = static_cast<Token>(c.vocabulary);
      c.padding_token = (padding.InRange(-vocabulary, vocabulary - 1) + vocabulary) % vocabulary;
    }
  }

  void ReadScales() {
    Config& c = config_;
    const Settings& s = settings_;
    c.final_softcap = s.PositiveOr("final_logit_softcapping", 0);
    c.attention_softcap = s.PositiveOr("attn_logit_softcapping", 0);
    c.embedding_multiplier = s.PositiveOr("embedding_multiplier", 1);
    c.residual_multiplier = s.PositiveOr("residual_multiplier", 1);
    c.logit_divisor = s.PositiveOr("logits_scaling", 1);
    c.attention_scale = s.PositiveOr("attention_multiplier", c.attention_scale);
    if (s.Has("query_pre_attn_scalar")) {
      const double divisor = ReadPositive<float>(s["query_pre_attn_scalar"]);
      c.attention_scale = static_cast<float>(1 / std::sqrt(divisor));
    }
    if (!s["scale_attn_weights"].Or(true)) c.attention_scale = 1;
  }

  void ReadMixers() {
    const JsonView types = settings_["layer_types"];
    if (types.present() && types.json().size() != config_.layers) {
      types.Refuse("should list one type for each of the ", config_.layers, " layers");
    }
    std::vector<Named<Mixer>> names;
    for (const Named<Mixer>& named : kLayerTypeNames) {
      if (named.value == Mixer::kGlobalAttention || named.value == family_.other_mixer)
        names.push_back(named);
    }
    for (size_t i = 0; i < config_.layers; ++i) {
      config_.mixers[i] =
          types.present() ? ReadNamed<Mixer>(types.Item(i), names) : PatternedMixer(i);
      if (family_.ends_globally && i + 1 == config_.layers)
        config_.mixers[i] = Mixer::kGlobalAttention;
    }
    if (!HasMixer(config_, Mixer::kLocalAttention)) return;
    if (!settings_["use_sliding_window"].Or(true)) {
      types.Refuse("has sliding_attention layers, but use_sliding_window is false");
    }
    config_.window = settings_.Size("sliding_window", kMaxLength);
  }

  Mixer PatternedMixer(size_t layer) const {
    if (settings_.Has("block_types")) {
      const JsonView blocks = settings_["block_types"];
      const size_t period = std::max<size_t>(blocks.json().size(), 1);
      return ReadNamed<Mixer>(blocks.Item(layer % period), kBlockTypeNames);
    }
    return IsGlobal(layer) ? Mixer::kGlobalAttention : family_.other_mixer;
  }

  bool IsGlobal(size_t layer) const {
    const Settings& s = settings_;
    if (s["full_attn_idxs"].present())
      return std::ranges::count(s["full_attn_idxs"].As<std::vector<size_t>>(), layer) != 0;
    if (s["use_sliding_window"].Or(false)) {
      if (!s["sliding_window"].present()) return true;
      return s.Has("no_rope_layers") ? !config_.without_rope[layer]
                                     : layer < s["max_window_layers"].As<size_t>();
    }
    const size_t period = s.SizeOr("sliding_window_pattern", family_.global_period);
    return period == 0 ? !s["sliding_window"].present() : (layer + 1) % period == 0;
  }

  void ReadGlobalHeads() {
    Config& c = config_;
    c.global_values_from_keys = settings_["attention_k_eq_v"].Or(false);
    if (!settings_.States("per_layer_config")) {
      c.global_head_size = settings_.Size("global_head_dim");
      if (c.global_values_from_keys)
        c.global_kv_heads = settings_.SizeOr("num_global_key_value_heads", 0);
      return;
    }
    // transformers saves those two as changes to single layers.
    const JsonView changes = settings_.Any("per_layer_config");
    const std::pair usual = {c.head_size, c.kv_heads};
    std::vector sizes(c.layers, usual);
    for (const auto& item : changes.json().items()) {
      const JsonView change = changes[item.key()];
      size_t layer = c.layers;
      std::from_chars(item.key().data(), item.key().data() + item.key().size(), layer);
      const JsonView size = change["head_dim"], heads = change["num_key_value_heads"];
      if (layer >= c.layers ||
          change.json().size() != size_t{size.present()} + size_t{heads.present()})
        change.Refuse(
            "is not supported: only a layer's head_dim and num_key_value_heads may differ");
      if (size.present()) sizes[layer].first = size.InRange<size_t>(1, kMaxDimension);
      if (heads.present()) sizes[layer].second = heads.InRange<size_t>(1, kMaxDimension);
    }
    for (size_t i = 0; i < c.layers; ++i) {
      if (sizes[i] != (c.mixers[i] == Mixer::kGlobalAttention ? sizes.back() : usual))
        changes.Refuse("should change all full_attention layers alike, and no others");
      std::tie(c.global_head_size, c.global_kv_heads) = sizes.back();
    }
  }

  void ReadSharingAndPerLayer() {
    Config& c = config_;
    c.shared_kv_layers = settings_["num_kv_shared_layers"].InRange<size_t>(0, c.layers);
    if (settings_["use_double_wide_mlp"].Or(false)) c.shared_intermediate = 2 * c.intermediate;
    if (!IsSet(settings_["hidden_size_per_layer_input"].json())) return;
    c.per_layer_size = settings_.Size("hidden_size_per_layer_input");
    if (settings_.Size("vocab_size_per_layer_input") != c.vocabulary)
      settings_["vocab_size_per_layer_input"].Expected("the same as vocab_size");
  }

  const Family& family_;
  Settings settings_;
  Config config_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_FAMILY_READER_H_
