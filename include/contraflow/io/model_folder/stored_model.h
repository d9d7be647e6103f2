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

// How a checkpoint names its tensors, where its family leaves a choice.
struct StoredNaming {
  bool prefixed = true;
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
        weights_(gguf_ ? WeightFiles() : WeightFiles(path)) {
    if (!weights_.Has(kStoredClassHead)) return;
    const JsonView config(description_.json, config_path().string());
    RequireOneClassForEachText(config);
    classes_ = ClassNames(config["id2label"], weights_.ShapeOf(kStoredClassHead));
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
    const bool prefixed = weights_.Prefixed(*description_.family);
    return {.prefixed = prefixed,
            .has_embedding = weights_.Has(Names().Name(kEmbeddingName)),
            .has_head = weights_.Has(kHeadName)};
  }

  // For all base parameters of the model. Refuses a tensor that none of them takes.
  ParameterSources Pair(std::span<const Parameter* const> parameters) {
    const Config& config = description_.config;
    if (gguf_) return PairWithGguf(*gguf_, config, parameters);
    const TensorNames names = Names();
    ParameterSources sources;
    NameSet used;
    for (const Parameter* parameter : parameters) {
      StoredForm form = names.InCheckpoint(*parameter);
      used.insert(form.name);
      const bool is_head = parameter->name() == (config.tied_head ? kEmbeddingName : kHeadName);
      if (is_head && config.tied_head && weights_.Has(kHeadName)) {
        used.emplace(kHeadName);
        form = OneOfTied(form);
      }
      const TensorSource source = weights_.Find(form);
      if (is_head) head_ = source;
      sources[parameter->name()] = source.ForParameter();
    }
    weights_.RefuseOthers(used);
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
  TensorNames Names() const {
    return {*description_.family, description_.config, weights_.Prefixed(*description_.family)};
  }

  // The file has the head, and may have the embedding too.
  StoredForm OneOfTied(const StoredForm& embedding) {
    StoredForm head = {std::string(kHeadName), embedding.shape};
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
  std::vector<std::string> classes_;
  TensorSource head_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_STORED_MODEL_H_
