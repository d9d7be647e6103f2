// From the keys of a GGUF file to a Config, as llama.cpp reads them. What they cannot say keeps its
// family's default.

#ifndef CONTRAFLOW_IO_GGUF_CONFIG_READER_H_
#define CONTRAFLOW_IO_GGUF_CONFIG_READER_H_

#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/architectures.h"
#include "contraflow/io/gguf/file.h"
#include "contraflow/io/gguf/keys.h"
#include "contraflow/io/gguf/rope_factors.h"
#include "contraflow/io/gguf/rope_keys.h"
#include "contraflow/io/gguf/special_tokens.h"
#include "contraflow/io/gguf/tensor_form.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/config_writer.h"
#include "contraflow/io/model_folder/rope_reader.h"

namespace contraflow::detail {

inline const GgufArchitecture& ArchitectureOf(const GgufHeader& header) {
  const std::string kind = header["general.type"].Or("");
  Require(kind != "adapter", header.source(),
          ": this is an adapter, not a model; adapters are read from PEFT folders");
  return FindGgufArchitecture(&GgufArchitecture::name, header["general.architecture"]);
}

inline const char* GgufEpsilonKey(const Config& config) {
  return config.norm == NormKind::kLayer ? "attention.layer_norm_epsilon"
                                         : "attention.layer_norm_rms_epsilon";
}

// As Config has it, where no key gives it.
inline float GgufAttentionScale(const GgufArchitecture& architecture, const Config& config) {
  if (config.layers == 0 || config.layers != architecture.layers_with_other_scale)
    return TextFamilyNamed(architecture.model_type)->fixed.attention_scale;
  const size_t divisor = config.hidden / config.heads;
  return static_cast<float>(1 / std::sqrt(static_cast<double>(divisor)));
}

// With a period of 0, no layer is global.
inline Mixer MixerInPeriod(const Family& family, size_t layer, size_t period) {
  return period != 0 && (layer + 1) % period == 0 ? Mixer::kGlobalAttention : family.other_mixer;
}

class GgufConfigReader {
 public:
  // It leaves out the tensors of RoPE's factors.
  GgufConfigReader(const GgufHeader& header, const GgufTensors& tensors)
      : tensors_(tensors),
        architecture_(ArchitectureOf(header)),
        keys_(header, architecture_.name),
        defaults_(DescribeModel({{"model_type", architecture_.model_type}}, header.source())),
        settings_(family(), Json::object(), ""),
        config_(defaults_.config) {
    ReadSizes();
    ReadOptions();
    ReadMixers();
    ReadLayerSizes();
    if (!config_.learned_positions) ReadGgufRope(keys_, architecture_, tensors_, config_);
    RefuseUnsupported();
    if (const char* fault = ConfigFault(config_)) Fail(header.source(), ": ", fault);
  }

  const Family& family() const { return *defaults_.family; }
  const Config& config() const { return config_; }

 private:
  bool has_two_head_sizes() const { return settings_.Has("global_head_dim"); }

  void ReadSizes() {
    Config& c = config_;
    const auto embedding = tensors_.find(kGgufEmbedding);
    Require(embedding != tensors_.end(), keys_.source(), ": tensor ", Quoted(kGgufEmbedding),
            " is missing", tensors_.empty() ? "; the file has no weights" : "");
    c.vocabulary = embedding->second.rows;
    if (std::cmp_greater_equal(c.padding_token, c.vocabulary)) c.padding_token = -1;
    c.hidden = keys_.Size("embedding_length");
    c.layers = keys_["block_count"].InRange<size_t>(0, kMaxLayers);
    if (const JsonView further = keys_["nextn_predict_layers"]; further.present())
      c.layers -= further.InRange<size_t>(0, c.layers);
    c.heads = keys_.Size("attention.head_count");
    c.head_size = c.hidden / c.heads;
    if (architecture_.has_head_size)
      c.head_size = keys_.SizeOr("attention.key_length", c.head_size);
    if (has_two_head_sizes())
      c.global_head_size = std::exchange(c.head_size, keys_.Size("attention.key_length_swa"));
    c.max_positions = keys_.Size("context_length", kMaxLength);
    for (const GgufKey<size_t>& key : kGgufSizeKeys) {
      if (settings_.Has(key.setting)) c.*key.field = keys_[key.name].Or(size_t{0});
    }
    c.delta_value_size = c.delta_key_size;
    if (c.token_types != 0)
      c.token_types = keys_.header()[kGgufTokenTypes].InRange<size_t>(1, kMaxDimension);
  }

  void ReadOptions() {
    Config& c = config_;
    c.norm_epsilon = keys_[GgufEpsilonKey(c)].As<float>();
    c.tied_head = !architecture_.may_untie_head || !tensors_.contains(kGgufHead);
    if (architecture_.has_optional_biases) {
      c.qkv_bias = c.attention_output_bias = tensors_.contains("blk.0.attn_q.bias");
      c.mlp_bias = tensors_.contains("blk.0.ffn_up.bias");
    }
    c.attention_scale = GgufAttentionScale(architecture_, c);
    for (const GgufKey<float>& key : kGgufNumberKeys) {
      if (settings_.Has(key.setting)) c.*key.field = keys_[key.name].Or(c.*key.field);
    }
    c.without_rope = {};
    for (size_t i = 3; i < c.layers && settings_.Has("no_rope_layers"); i += 4)
      c.without_rope[i] = true;
  }

  void ReadMixers() {
    config_.mixers = {};
    if (architecture_.global_period == 0) return;
    const bool recurs = family().other_mixer == Mixer::kGatedDelta;
    if (!recurs) {
      const JsonView window = keys_["attention.sliding_window"];
      if (window.present()) config_.window = window.InRange<size_t>(0, kMaxLength);
      if (config_.window == 0 || (!window.present() && family().rope_by_layer_type)) return;
    }
    const char* list_key = recurs ? "attention.recurrent_layers" : kGgufWindowPattern;
    const bool listed = keys_[list_key].json().is_array();
    const std::vector<size_t> is_other =
        listed ? keys_.ByLayer(list_key, config_.layers) : std::vector<size_t>();
    for (size_t i = 0; i < config_.layers; ++i) {
      const size_t period =
          listed ? is_other[i] == 0
                 : keys_[recurs ? kGgufInterval : list_key].Or(architecture_.global_period);
      config_.mixers[i] = MixerInPeriod(family(), i, period);
    }
  }

  // These two may be lists. A layer without KV heads is a convolution.
  void ReadLayerSizes() {
    Config& c = config_;
    constexpr const char *kWidths = "feed_forward_length", *kHeads = "attention.head_count_kv";
    const size_t count = std::max<size_t>(c.layers, 1);
    const std::vector<size_t> widths = keys_.ByLayer(kWidths, count);
    const std::vector<size_t> heads =
        keys_[kHeads].present() ? keys_.ByLayer(kHeads, count) : std::vector(count, c.heads);
    c.intermediate = widths.front();
    if (c.shared_kv_layers != 0) c.shared_intermediate = widths.back();
    if (has_two_head_sizes()) c.global_kv_heads = heads.back();
    c.kv_heads = heads.front();
    for (size_t i = 0; i < c.layers; ++i) {
      if (heads[i] == 0 && family().other_mixer == Mixer::kShortConvolution)
        c.mixers[i] = Mixer::kShortConvolution;
      const bool is_apart = has_two_head_sizes() && c.mixers[i] == Mixer::kGlobalAttention;
      if (IsAttention(c.mixers[i]) && !is_apart) c.kv_heads = heads[i];
    }
    if (c.kv_heads == 0) keys_[kHeads].Expected("a positive number");
    if (c.shared_kv_layers > c.layers) return;
    if (settings_.Has("attention_k_eq_v")) {
      const size_t global = LenderOfKeys(c, Mixer::kGlobalAttention);
      c.global_values_from_keys =
          global < c.layers && !tensors_.contains(Concat("blk.", global, ".attn_v.weight"));
    }
  }

  // Sizes that differ between layers in other ways show in the shapes of the tensors.
  void RefuseUnsupported() const {
    const Config& c = config_;
    const auto refuse_if_set = [&](const char* key) {
      if (IsSet(keys_[key].json())) keys_[key].Refuse("is not supported");
    };
    refuse_if_set("expert_count");
    refuse_if_set("attention.clamp_kqv");
    if (!settings_.Has("attention_multiplier")) refuse_if_set("attention.scale");
    if (family().other_mixer == Mixer::kShortConvolution) refuse_if_set("attention.sliding_window");
    const JsonView causal = keys_["attention.causal"];
    if (causal.Or(!c.bidirectional) == c.bidirectional)
      causal.Refuse("is ", causal.json().dump(), ", which is not supported");
    const size_t head_size = has_two_head_sizes() ? c.global_head_size : c.head_size;
    if (architecture_.has_head_size &&
        keys_.SizeOr("attention.value_length", head_size) != head_size)
      keys_["attention.value_length"].Expected(Concat("the head size ", head_size));
    // llama.cpp takes the last two layers that have keys for a local and a global one.
    for (size_t i = c.layers - std::min(c.shared_kv_layers, c.layers); i < c.layers; ++i) {
      const size_t distance = c.mixers[i] == Mixer::kLocalAttention ? 2 : 1;
      if (LenderOfKeys(c, c.mixers[i]) + distance + c.shared_kv_layers != c.layers)
        keys_["attention.shared_kv_layers"].Refuse("should follow a local and then a global layer");
    }
  }

  const GgufTensors& tensors_;
  const GgufArchitecture& architecture_;
  GgufKeys keys_;
  ModelDescription defaults_;
  Settings settings_;
  Config config_;
};

// With the config.json of a folder that holds the same model.
inline ModelDescription DescribeGguf(GgufFile& file) {
  const GgufConfigReader reader(file.header(), file.tensors());
  Config config = reader.config();
  ReadRopeFactors(file, ArchitectureOf(file.header()), config);
  Json json = FamilyJson(reader.family(), config);
  json.update(SpecialTokenIds(file.header()));
  ModelDescription description = DescribeModel(std::move(json), file.header().source());
  const std::string difference = ConfigDifference(config, description.config);
  Require(difference.empty(), file.path(), ": ", reader.family().model_type,
          " has no such model: here ", difference);
  return description;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_CONFIG_READER_H_
