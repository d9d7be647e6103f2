// A stored model as an adapter and a user's options make it: perhaps with other tokens, with its
// head untied from the embedding, or with a classifier's head in place of its own.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_ADAPTED_MODEL_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_ADAPTED_MODEL_H_

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/load_options.h"
#include "contraflow/io/model_folder/classes.h"
#include "contraflow/io/model_folder/resizing.h"
#include "contraflow/io/model_folder/stored_adapter.h"
#include "contraflow/io/model_folder/stored_model.h"

namespace contraflow::detail {

class AdaptedModel {
 public:
  AdaptedModel(const std::filesystem::path& folder, const io::LoadOptions& options)
      : base_(folder, options.rules),
        description_(base_.description()),
        classes_(base_.classes()),
        holder_(folder) {
    if (!base_.has_weights()) {
      RefuseOtherWeights(folder, kWeightsFile);
      Require(options.allow_random_weights, folder / kWeightsFile,
              ": no such file; the folder has no weights");
    }
    size_t vocabulary = description_.config.vocabulary;
    if (!options.adapter.empty()) {
      adapter_.emplace(options.adapter, description_);
      vocabulary = adapter_->vocabulary().value_or(vocabulary);
      if (adapter_->UntiesHead()) description_.config.tied_head = false;
      const JsonView config(description_.json, options.adapter.string());
      if (auto own = adapter_->Classes(config["id2label"]); !own.empty()) {
        classes_ = std::move(own);
        holder_ = options.adapter;
      }
    }
    adapter_vocabulary_ = vocabulary;
    Resize(options.vocabulary != 0 ? options.vocabulary : vocabulary);
    if (classes_.empty() && options.classes) classes_ = *options.classes;
    // The model then has no matrix for the head that it does not use.
    if (!classes_.empty()) description_.config.tied_head = true;
  }

  const StoredModel& base() const { return base_; }
  StoredAdapter* adapter() { return adapter_ ? &*adapter_ : nullptr; }
  const ModelDescription& description() const { return description_; }
  const std::vector<std::string>& classes() const { return classes_; }
  TensorNames module_names() const {
    return adapter_ ? adapter_->names() : ModuleNames(description_, !classes_.empty());
  }

  // A classifier has no head for tokens, so nobody may take it for a language model.
  void RequireKindOf(const io::LoadOptions& options) const {
    Require(options.classes || classes_.empty(), holder_,
            ": this is a classifier; use it with --objective classify, or `contraflow classify`");
    if (!options.classes) return;
    Require(classes_.size() > 1 && classes_.size() <= kMaxClasses, holder_,
            ": this is no classifier; train one with --objective classify");
    Require(options.classes->empty() || *options.classes == classes_, holder_,
            ": this classifier has other classes");
  }

  // For all parameters but LoRA's, as far as files hold them. Those that come from the adapter are
  // added to `in_adapter`.
  ParameterSources PairBase(NameSet& in_adapter) {
    const Config& stored = base_.description().config;
    ParameterSources sources;
    if (base_.has_weights()) {
      const Model<> outline = OutlineOf(stored, base_.classes().size());
      sources = base_.Pair(ParameterOwners(outline).Base(outline));
      if (stored.tied_head) sources[std::string(kHeadName)] = sources.find(kEmbeddingName)->second;
      if (description_.config.tied_head) sources.erase(std::string(kHeadName));
    }
    const Model<> outline = OutlineOf(description_.config, classes_.size());
    for (const Parameter& parameter : outline.parameters()) {
      const std::string& name = parameter.name();
      const bool by_token = name == kEmbeddingName || name == kHeadName;
      size_t rows = stored.vocabulary;
      if (const std::optional<StoredForm> form = FormInAdapter(parameter, by_token)) {
        sources[name] = FindTensor(adapter_->weights(), *form).ForParameter();
        in_adapter.insert(name);
        rows = adapter_vocabulary_;
      }
      if (by_token && parameter.rows() > rows && sources.contains(name))
        sources[name] = WithMoreRows(sources[name], rows);
    }
    return sources;
  }

  // After PairBase. Whether a tensor of the adapter has been read, or is a copy that PEFT adds.
  bool Explains(const std::string& tensor) {
    if (tensor == Concat(kAdapterPrefix, "lm_head.base_layer.weight"))
      return base_.IsHead(adapter_->weights(), tensor);
    return explained_.contains(tensor) || adapter_->IsIdleInOtherTower(tensor);
  }

 private:
  static Model<> OutlineOf(const Config& config, size_t classes) {
    Model<> outline = Outline(config);
    for (const ParameterSpec& spec : ClassHeadSpecs(config, classes))
      outline.parameters().Add(spec);
    return outline;
  }

  void Resize(size_t vocabulary) {
    Config& config = description_.config;
    if (vocabulary == config.vocabulary) return;
    Require(config.per_layer_size == 0, holder_, ": a model with per-layer embeddings cannot have ",
            vocabulary, " tokens in place of ", config.vocabulary,
            "; use the tokens that it has spare");
    config.vocabulary = vocabulary;
    if (const char* fault = ConfigFault(config))
      Fail(holder_, ": with ", vocabulary, " tokens, ", fault);
    description_.text_json()["vocab_size"] = vocabulary;
    // The file may have counted it from the end.
    if (config.padding_token >= 0) description_.text_json()["pad_token_id"] = config.padding_token;
  }

  std::optional<StoredForm> FormInAdapter(const Parameter& parameter, bool by_token) {
    if (!adapter_) return {};
    StoredForm form = adapter_->names().CopyInAdapter(parameter);
    if (by_token) form.shape[0] = adapter_vocabulary_;
    if (adapter_->CopyOf(parameter.name()) == nullptr) {
      // PEFT would refuse that too.
      if (adapter_->Trains(parameter.name())) FindTensor(adapter_->weights(), form);
      return {};
    }
    const std::string layer = form.name.substr(0, form.name.rfind('.'));
    explained_.insert(
        {form.name, layer + ".original_module.weight", layer + ".modules_to_save.weight"});
    if (parameter.name() == kEmbeddingName && description_.config.tied_head) ExplainTiedHead(form);
    return form;
  }

  void ExplainTiedHead(const StoredForm& embedding) {
    if (adapter_->CopyOf(kHeadName) == nullptr) return;
    SafetensorsReader& file = adapter_->weights();
    const StoredForm head = {Concat(kAdapterPrefix, kHeadName), embedding.shape};
    Require(SameValues(FindTensor(file, embedding), FindTensor(file, head)), file.path(),
            ": tensor ", Quoted(head.name), " differs from the embedding that it is tied to");
    explained_.insert({head.name, Concat(kAdapterPrefix, "lm_head.original_module.weight"),
                       Concat(kAdapterPrefix, "lm_head.modules_to_save.weight")});
  }

  StoredModel base_;
  ModelDescription description_;
  std::vector<std::string> classes_;
  std::filesystem::path holder_;  // of those
  std::optional<StoredAdapter> adapter_;
  size_t adapter_vocabulary_ = 0;
  NameSet explained_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ADAPTED_MODEL_H_
