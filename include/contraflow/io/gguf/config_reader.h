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
#include "contraflow/io/gguf/rope_factors.h"
#include "contraflow/io/gguf/special_tokens.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/config_writer.h"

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

// As Config has it.
inline float GgufAttentionScale(const GgufArchitecture& architecture, const Config& config) {
  if (config.layers == 0 || config.layers != architecture.layers_with_other_scale) return 0;
  const size_t divisor = config.hidden / config.heads;
  return static_cast<float>(1 / std::sqrt(static_cast<double>(divisor)));
}

// With a period of 0, no layer is global.
inline Mixer MixerInPeriod(size_t layer, size_t period) {
  return period != 0 && (layer + 1) % period == 0 ? Mixer::kGlobalAttention
                                                  : Mixer::kLocalAttention;
}

class GgufConfigReader {
 public:
  // It leaves out the tensor of RoPE's factors.
  GgufConfigReader(const GgufHeader& header, const GgufTensors& tensors)
      : header_(header),
        tensors_(tensors),
        architecture_(ArchitectureOf(header)),
        defaults_(DescribeModel({{"model_type", architecture_.model_type}}, header.source())),
        config_(defaults_.config) {
    ReadSizes();
    RefuseUnsupported();
    ReadOptions();
    ReadMixers();
    if (!config_.learned_positions) ReadRope();
    if (const char* fault = ConfigFault(config_)) Fail(header.source(), ": ", fault);
  }

  const Family& family() const { return *defaults_.family; }
  const Config& config() const { return config_; }

 private:
  std::string KeyName(std::string_view key) const { return Concat(architecture_.name, ".", key); }
  JsonView Key(std::string_view key) const { return header_[KeyName(key)]; }

  size_t Size(std::string_view key, size_t limit = kMaxDimension) const {
    return Key(key).InRange<size_t>(1, limit);
  }
  size_t SizeOr(std::string_view key, size_t fallback) const {
    return Key(key).present() ? Size(key) : fallback;
  }
  // As its shortest decimal, which is what the converter was given.
  double PositiveOr(std::string_view key, double fallback) const {
    if (!Key(key).present()) return fallback;
    return ShortestDecimal(ReadPositive<float>(Key(key))).get<double>();
  }

  void ReadSizes() {
    Config& c = config_;
    const auto embedding = tensors_.find(kGgufEmbedding);
    Require(embedding != tensors_.end(), header_.source(), ": tensor ", Quoted(kGgufEmbedding),
            " is missing", tensors_.empty() ? "; the file has no weights" : "");
    c.vocabulary = embedding->second.rows;
    c.hidden = Size("embedding_length");
    c.intermediate = Size("feed_forward_length");
    c.layers = Key("block_count").InRange<size_t>(0, kMaxLayers);
    c.heads = Size("attention.head_count");
    c.kv_heads = SizeOr("attention.head_count_kv", c.heads);
    c.head_size = c.hidden / c.heads;
    if (architecture_.has_head_size) c.head_size = SizeOr("attention.key_length", c.head_size);
    c.max_positions = Size("context_length", kMaxLength);
  }

  void RefuseUnsupported() const {
    for (const char* key : {"expert_count", "attention.scale", "attention.clamp_kqv"}) {
      if (IsSet(Key(key).json())) Key(key).Refuse("is not supported");
    }
    const JsonView gain = Key("rope.scaling.attn_factor");
    if (gain.Or(1.0f) != 1) gain.Refuse("is not supported");
    const JsonView causal = Key("attention.causal");
    if (!causal.Or(true)) causal.Refuse("is false, which is not supported");
    for (const char* key : {"attention.value_length", "rope.dimension_count"}) {
      if (architecture_.has_head_size && SizeOr(key, config_.head_size) != config_.head_size)
        Key(key).Expected(Concat("the head size ", config_.head_size));
    }
  }

  void ReadOptions() {
    Config& c = config_;
    c.norm_epsilon = Key(GgufEpsilonKey(c)).As<float>();
    c.tied_head = !architecture_.may_untie_head || !tensors_.contains(kGgufHead);
    if (architecture_.has_optional_biases) {
      c.qkv_bias = c.attention_output_bias = tensors_.contains("blk.0.attn_q.bias");
      c.mlp_bias = tensors_.contains("blk.0.ffn_up.bias");
    }
    const Settings settings(family(), Json::object(), "");
    if (settings.Has("final_logit_softcapping"))
      c.final_softcap = Key("final_logit_softcapping").Or(c.final_softcap);
    if (settings.Has("attn_logit_softcapping"))
      c.attention_softcap = Key("attn_logit_softcapping").Or(c.attention_softcap);
    c.attention_scale = GgufAttentionScale(architecture_, c);
  }

  void ReadMixers() {
    config_.mixers = {};
    if (architecture_.global_period == 0) return;
    const JsonView window = Key("attention.sliding_window");
    if (window.present()) config_.window = window.InRange<size_t>(0, kMaxLength);
    if (config_.window == 0 || (!window.present() && family().rope_by_layer_type)) return;

    const std::string key = KeyName("attention.sliding_window_pattern");
    const bool listed = header_[key].json().is_array();
    const Json lists = listed ? header_.WithList(key) : Json();
    for (size_t i = 0; i < config_.layers; ++i) {
      const size_t period = listed ? !IsSet(JsonView(lists, header_.source())[key].Item(i).json())
                                   : header_[key].Or(architecture_.global_period);
      config_.mixers[i] = MixerInPeriod(i, period);
    }
  }

  void ReadRope() {
    constexpr double kUsualBase = 10000;
    RopeFrequencies& rope = config_.rope = {.base = PositiveOr("rope.freq_base", kUsualBase)};
    const JsonView type = Key("rope.scaling.type");
    const std::string scaling = type.Or("linear");
    if (scaling != "linear" && scaling != "none")
      type.Refuse("is ", Quoted(scaling), ", which is not supported");
    for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
      if (scaling == "linear" && IsSet(Key(key).json())) rope.factor = PositiveOr(key, 1);
    }
    config_.local_rope = rope;
    if (family().rope_by_layer_type) {
      config_.local_rope = {.base = PositiveOr("rope.freq_base_swa", kUsualBase)};
    } else if (architecture_.global_period != 0 &&
               PositiveOr("rope.freq_base_swa", rope.base) != rope.base) {
      Key("rope.freq_base_swa").Expected("the same as rope.freq_base");
    }
  }

  const GgufHeader& header_;
  const GgufTensors& tensors_;
  const GgufArchitecture& architecture_;
  ModelDescription defaults_;
  Config config_;
};

inline RopeFrequencies ReadRopeFactors(GgufFile& file, const Config& config) {
  const GgufTensor& tensor = file.Expect(kGgufRopeFactors, 1, config.head_size / 2);
  std::optional<RopeFrequencies> rope;
  if (tensor.type == WeightType(ElementType::kF32) && config.rope.factor == 1) {
    std::vector<float> factors(tensor.cols);
    file.Read(tensor, 0, std::as_writable_bytes(std::span(factors)));
    rope = RopeOfFactors(config.rope.base, factors);
  }
  Require(rope.has_value(), file.path(), ": tensor ", Quoted(kGgufRopeFactors),
          " scales RoPE otherwise than Llama 3 does, which is not supported");
  return *rope;
}

// With the config.json of a folder that holds the same model.
inline ModelDescription DescribeGguf(GgufFile& file) {
  const GgufConfigReader reader(file.header(), file.tensors());
  Config config = reader.config();
  if (ArchitectureOf(file.header()).has_rope_factors && file.tensors().contains(kGgufRopeFactors))
    config.rope = config.local_rope = ReadRopeFactors(file, config);
  Json json = FamilyJson(reader.family(), config);
  json.update(SpecialTokenIds(file.header()));
  return DescribeModel(std::move(json), file.header().source());
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_CONFIG_READER_H_
