// A model as a user names it: a folder of config.json and safetensors, or a GGUF file. Everything
// above this sees a folder's config and names.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_STORED_MODEL_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_STORED_MODEL_H_

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "contraflow/io/gguf/config_reader.h"
#include "contraflow/io/gguf/weights.h"
#include "contraflow/io/model_folder/classes.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/model_folder/weight_files.h"

namespace contraflow::detail {

struct StoredNaming : Naming {
  bool has_embedding = false;
  bool has_head = false;
};

inline bool HasWeights(const std::filesystem::path& model) {
  return IsGguf(model) || WeightFiles(model).present();
}

// Opens no file of weights.
inline ModelDescription DescribeStoredModel(const std::filesystem::path& model) {
  if (!IsGguf(model)) return ReadDescription(model);
  GgufFile file(model);
  return DescribeGguf(file);
}

class StoredModel {
 public:
  StoredModel(const std::filesystem::path& path, io::Rules rules)
      : path_(path),
        gguf_(IsGguf(path) ? std::make_unique<GgufFile>(path) : nullptr),
        description_(gguf_ ? DescribeGguf(*gguf_) : ReadDescription(path, rules)),
        weights_(gguf_ ? WeightFiles() : WeightFiles(path)),
        naming_(NamingOfWeights()),
        names_(*description_.family, description_.config, naming_) {
    const JsonView config(description_.json, config_path().string());
    const std::string head = names_.Name(kClassHeadName);
    if (!weights_.Has(head) || IsForAnotherTask(config["architectures"])) return;
    RequireOneClassForEachText(config);
    classes_ = ClassNames(config["id2label"], weights_.ShapeOf(head));
    description_.config.tied_head = true;  // it has no head for tokens
  }

  const ModelDescription& description() const { return description_; }
  const std::vector<std::string>& classes() const { return classes_; }  // of a classifier
  std::filesystem::path config_path() const { return gguf_ ? path_ : path_ / kConfigFile; }
  bool has_weights() const { return gguf_ || weights_.present(); }

  // `adapter` may be empty.
  TextFiles text_files(const std::filesystem::path& adapter, io::Rules rules) const {
    return {path_, gguf_ ? gguf_->shared_header() : nullptr, adapter, rules};
  }

  StoredNaming naming() const {
    return {naming_, weights_.Has(names_.Name(kEmbeddingName)),
            weights_.Has(names_.Name(kHeadName))};
  }

  std::vector<CarriedTensor> CarriedTensors() const {
    return weights_.Reopened([this](const std::string& name) { return IsCarried(name); });
  }

  // For all base parameters of the model. Refuses a tensor that none of them takes.
  ParameterSources Pair(std::span<const Parameter* const> parameters) {
    const Config& config = description_.config;
    if (gguf_) return PairWithGguf(*gguf_, config, parameters);
    const std::string head_name = names_.Name(kHeadName);
    ParameterSources sources;
    NameSet used;
    for (const Parameter* parameter : parameters) {
      StoredForm form = names_.InCheckpoint(*parameter);
      if (IsPooler(parameter->name()) && !weights_.Has(form.name)) continue;
      used.insert(form.name);
      const bool is_head = parameter->name() == (config.tied_head ? kEmbeddingName : kHeadName);
      if (is_head && config.tied_head && weights_.Has(head_name)) {
        used.insert(head_name);
        form = OneOfTied(form);
      }
      const TensorSource source = weights_.Find(form);
      if (is_head) head_ = source;
      sources[parameter->name()] = source.ForParameter();
    }
    weights_.RefuseOthers([&](const std::string& name) {
      return used.contains(name) || IsCarried(name) || IsOtherHead(name);
    });
    return sources;
  }

  // After Pair. In GGUF the head has been rounded, so there the shape has to do.
  bool IsHead(SafetensorsReader& file, const std::string& name) const {
    if (!has_weights()) return false;
    const Config& config = description_.config;
    const TensorSource copy = FindTensor(file, {name, {config.vocabulary, config.hidden}});
    return gguf_ || SameValues(head_, copy);
  }

 private:
  Naming NamingOfWeights() const {
    const Family& family = *description_.family;
    if (!weights_.present())
      return description_.multimodal != nullptr ? kTowerNamings[0] : Naming{family.prefix};
    const auto has_prefix = [&](std::string_view prefix) {
      return weights_.HasAnyThatBegins(prefix);
    };
    Naming naming = FindNaming(family, has_prefix).value_or(Naming());
    naming.older_norms = weights_.Has(Concat(naming.prefix, "embeddings.LayerNorm.gamma"));
    return naming;
  }

  // An encoder's head for tagging tokens has the name of a classifier's.
  bool IsForAnotherTask(const JsonView& architectures) const {
    return description_.config.bidirectional && IsSet(architectures.json()) &&
           architectures.Item(0).As<std::string>() != description_.family->classifier;
  }

  // The heads with which an encoder was trained before. transformers drops them too.
  bool IsOtherHead(std::string_view name) const {
    return description_.config.bidirectional &&
           (name.starts_with("cls.") || name.starts_with("classifier.") ||
            name.starts_with("qa_outputs."));
  }

  // The other towers, Qwen's layer for predicting several tokens, and the projections that a layer
  // which borrows its keys has no use for.
  bool IsCarried(const std::string& name) const {
    const Config& config = description_.config;
    if (description_.multimodal != nullptr && !name.starts_with(naming_.prefix))
      return name != names_.Name(kHeadName) && name != names_.Name(kClassHeadName);
    for (size_t i = config.layers - config.shared_kv_layers; i < config.layers; ++i) {
      for (const char* part : {".self_attn.k_", ".self_attn.v_"}) {
        if (name.starts_with(names_.Name(Concat("layers.", i, part)))) return true;
      }
    }
    return config.gated_attention && name.starts_with("mtp.");
  }

  // The file has the head, and may have the embedding too.
  StoredForm OneOfTied(const StoredForm& embedding) {
    StoredForm head = {names_.Name(kHeadName), embedding.shape};
    if (!weights_.Has(embedding.name)) return head;
    if (!SameValues(weights_.Find(embedding), weights_.Find(head))) {
      Fail(weights_.Find(head).file->path(), ": tensor ", Quoted(head.name), " differs from ",
           Quoted(embedding.name), "; to keep both, set tie_word_embeddings to false");
    }
    return embedding;
  }

  std::filesystem::path path_;
  std::unique_ptr<GgufFile> gguf_;
  ModelDescription description_;
  WeightFiles weights_;
  Naming naming_;
  TensorNames names_;
  std::vector<std::string> classes_;
  TensorSource head_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_STORED_MODEL_H_
