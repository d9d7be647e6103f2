// Decides which keys and tensors the GGUF file of a model, or of its adapter alone, holds.

#ifndef CONTRAFLOW_IO_GGUF_EXPORTER_H_
#define CONTRAFLOW_IO_GGUF_EXPORTER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/config_writer.h"
#include "contraflow/io/gguf/tensor_writer.h"
#include "contraflow/io/gguf/tokenizer_writer.h"
#include "contraflow/io/gguf/weights.h"
#include "contraflow/io/model_folder/embedder_files.h"
#include "contraflow/io/model_folder/loader.h"

namespace contraflow::detail {

// llama.cpp's number for a file whose matrices are mostly of one type.
inline uint32_t GgufFileType(const WeightType& type) {
  constexpr std::pair<WeightType, uint32_t> kNumbers[] = {{ElementType::kF32, 0},
                                                          {ElementType::kF16, 1},
                                                          {BlockType::kQ4_0, 2},
                                                          {BlockType::kQ8_0, 7},
                                                          {ElementType::kBF16, 32}};
  const auto* found = std::ranges::find(kNumbers, type, &std::pair<WeightType, uint32_t>::first);
  Require(found != std::end(kNumbers), "GGUF is written in f32, f16, bf16, q8_0 or q4_0, not in ",
          NameOf(type), "; llama-quantize makes the other types from f16");
  return found->second;
}

// Every check comes before the first byte is written, but for those of the values themselves.
class GgufExporter {
 public:
  GgufExporter(const std::filesystem::path& model, const std::filesystem::path& adapter,
               WeightType type, bool adapter_only)
      : path_(model),
        adapter_(adapter),
        loader_(model, {.adapter = adapter, .allow_random_weights = adapter_only}),
        type_of_text_({{"model_type", loader_.description().family->model_type}}),
        architecture_(FindGgufArchitecture(&GgufArchitecture::model_type,
                                           JsonView(type_of_text_, model.string())["model_type"])),
        model_(loader_.PreparedOutline()),
        adapted_(AdaptedLayers(model_)),
        splits_head_(config().tied_head && adapted_.contains("lm_head")),
        type_(type) {
    header_.Set("general.architecture", architecture_.name);
    header_.Set("general.type", adapter_only ? "adapter" : "model");
    header_.Set("general.file_type", GgufFileType(type));
    header_.Set("general.quantization_version", uint32_t{2});
    if (adapter_only) {
      DescribeAdapter();
    } else {
      DescribeMergedModel();
    }
    const ParameterOwners owners(model_);
    for (const Parameter& parameter : model_.parameters()) {
      if (owners(parameter.name()) != ParameterOwner::kUser) continue;
      warnings_.push_back(Concat("GGUF has no place for the parameter ", Quoted(parameter.name()),
                                 ", which is left out"));
    }
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

  void Write(Context& ctx, OutputFile& file) const {
    file.Write(header_.Bytes());
    for (const GgufTensorToWrite& tensor : tensors_) WriteGgufTensor(ctx, tensor, file);
  }

 private:
  const Config& config() const { return model_.config(); }

  void Add(GgufTensorToWrite tensor) {
    const bool flips = tensor.form.transposed;
    header_.AddTensor(tensor.form.name, tensor.type, flips ? tensor.cols : tensor.rows,
                      flips ? tensor.rows : tensor.cols, tensor.is_vector);
    tensors_.push_back(std::move(tensor));
  }

  // As in llama.cpp's converter, rows that are not whole blocks fall back to f16.
  WeightType TypeOfMatrix(size_t cols) const {
    return FitsRow(type_, cols) ? type_ : ElementType::kF16;
  }

  // The model as it is written.
  Config Exported() const {
    Config exported = config();
    exported.tied_head &= !splits_head_;
    if (architecture_.layers_with_other_scale != 0)
      exported.attention_scale = GgufAttentionScale(architecture_, config());
    // llama.cpp gives these families no window, which is the same as long as a text fits in it.
    const bool is_windowed =
        HasMixer(exported, Mixer::kLocalAttention) && !HasMixer(exported, Mixer::kGlobalAttention);
    if (is_windowed && loader_.description().family->global_period == 0) {
      exported.mixers = {};
      exported.max_positions = std::min(exported.max_positions, exported.window);
    }
    return exported;
  }

  // Gemma's scale of scores has no key. Where llama.cpp would assume another, the last parameter
  // that the queries pass through makes up for it.
  float FactorOf(std::string_view ours) {
    const auto factor =
        static_cast<float>(std::sqrt(ScoreDivisor(Exported()) / ScoreDivisor(config())));
    if (factor == 1 || !NameMatches(config().qk_norms ? "q_norm" : "q_proj", ours)) return 1;
    if (!config().qk_norms) {
      Warn(
          "GGUF has no query_pre_attn_scalar, so q_proj is rescaled to make up for it; do not mix "
          "this file with models or adapters from elsewhere");
    }
    return factor;
  }

  void Warn(std::string warning) {
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(std::move(warning));
  }

  // It refuses values that are not finite as they are read.
  ParameterSource CheckedSource(const std::string& name) const {
    const ParameterSource& stored = loader_.sources().at(name);
    return {.type = stored.type, .read_elements = [this, &stored, name](size_t row, AnyView to) {
              stored.read_elements(row, to);
              RequireFiniteAdapter(adapter_, name, to);
            }};
  }

  AdapterSources AdapterOf(const std::string& layer) const {
    const LoraOptions& lora = model_.options().lora;
    return {.a = CheckedSource(Concat(layer, kLoraASuffix)),
            .b = CheckedSource(Concat(layer, kLoraBSuffix)),
            .rank = lora.rank,
            .scale = lora.scale()};
  }

  // `parameter` under the name `ours`, with that layer's adapter.
  void AddMerged(const Parameter& parameter, std::string_view ours) {
    GgufTensorToWrite tensor = {
        .form = {architecture_, config(), ours},
        .type = IsMatrix(parameter) ? TypeOfMatrix(parameter.cols()) : ElementType::kF32,
        .rows = parameter.rows(),
        .cols = parameter.cols(),
        .is_vector = IsVector(parameter),
        .source = loader_.sources().at(parameter.name()),
        .factor = FactorOf(ours)};
    const std::string layer(ours.substr(0, ours.rfind('.')));
    if (ours.ends_with(".weight") && adapted_.contains(layer)) tensor.adapter = AdapterOf(layer);
    if (IsMatrix(parameter) && tensor.type != type_)
      Warn(Concat("matrices whose rows are not whole blocks of ", NameOf(type_),
                  " are written in f16"));
    Add(std::move(tensor));
  }

  void WritePooling() {
    const TextPooling pooling = EmbedderSettings(loader_.text_files(), config()).options.pooling;
    header_.Set(Concat(architecture_.name, ".pooling_type"), GgufPoolingNumber(pooling));
  }

  void AddRopeFactors(std::string_view name, const std::vector<float>& factors) {
    const auto read = [factors](size_t /*row*/, AnyView to) {
      ConvertElements(AsRow(std::span(factors)), to, false);
    };
    Add({.form = {architecture_, config(), name},
         .type = ElementType::kF32,
         .rows = 1,
         .cols = factors.size(),
         .is_vector = true,
         .source = {.type = ElementType::kF32, .read_elements = read}});
  }

  void DescribeMergedModel() {
    const bool unties = splits_head_ || (!config().tied_head && !loader_.beside_lora().empty());
    Require(!unties || architecture_.may_untie_head, path_, ": llama.cpp ties the head of ",
            architecture_.name, " to the embedding, so an adapter of lm_head cannot be merged");
    const std::filesystem::path named = model_.origin();
    header_.Set("general.name",
                Escape((HasGgufEnding(named) ? named.stem() : named.filename()).string(), ""));
    WriteGgufConfig(architecture_, Exported(), header_);
    warnings_ = GgufTokenizerWriter::Write(loader_.text_files(), config().vocabulary, header_);

    if (Exported().max_positions != config().max_positions) {
      Warn(Concat("llama.cpp has no sliding window for ", architecture_.name,
                  ", so the file's context is that window, ", config().window, " tokens"));
    }
    if (config().bidirectional) WritePooling();
    for (const auto& [name, factors] : RopeTensors(architecture_, config()))
      AddRopeFactors(name, factors);
    for (const Parameter* parameter : ParameterOwners(model_).Base(model_)) {
      if (!IsPooler(parameter->name())) AddMerged(*parameter, parameter->name());
    }
    if (splits_head_) AddMerged(model_.parameters().at(kEmbeddingName), kHeadName);

    RequireSameInGguf(Exported(), header_.Parsed(path_.string()));
  }

  void DescribeAdapter() {
    if (!loader_.beside_lora().empty()) {
      Fail(adapter_, ": it holds ", *loader_.beside_lora().begin(), " whole, for which an adapter ",
           "in GGUF has no place; export the merged model");
    }
    Require(!splits_head_, path_,
            ": the head is tied to the embedding, so llama.cpp has no tensor ",
            "for an adapter of lm_head; export the merged model");
    Require(!adapted_.contains("per_layer_model_projection"), adapter_,
            ": llama.cpp would ignore its adapter of per_layer_model_projection; export the merged "
            "model");
    const LoraOptions& lora = model_.options().lora;
    header_.Set("adapter.type", "lora");
    header_.Set("adapter.lora.alpha", lora.scale() * static_cast<float>(lora.rank));
    for (const std::string& layer : adapted_) {
      if (IsPooler(layer + ".weight")) continue;
      const Parameter& weight = model_.parameters().at(layer + ".weight");
      const AdapterSources adapter = AdapterOf(layer);
      // B has the rows of the weight, and A its columns, each in their order.
      GgufForm of_a(architecture_, config(), weight.name()), of_b = of_a;
      of_a.name += ".lora_a";
      of_a.rows = of_b.cols = {};
      of_b.name += ".lora_b";
      Add({.form = of_a,
           .type = TypeOfMatrix(weight.cols()),
           .rows = lora.rank,
           .cols = weight.cols(),
           .source = adapter.a});
      Add({.form = of_b,
           .type = TypeOfMatrix(lora.rank),
           .rows = weight.rows(),
           .cols = lora.rank,
           .source = adapter.b,
           .factor = FactorOf(weight.name())});
    }
  }

  std::filesystem::path path_;
  std::filesystem::path adapter_;
  Loader loader_;
  Json type_of_text_;
  const GgufArchitecture& architecture_;
  Model<> model_;
  NameSet adapted_;
  bool splits_head_;
  WeightType type_;

  GgufHeaderWriter header_;
  std::vector<GgufTensorToWrite> tensors_;
  std::vector<std::string> warnings_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_EXPORTER_H_
