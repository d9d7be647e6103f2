// Pairs each parameter of a model with a tensor in a file. Every check comes before the model is
// changed and before memory is spent, so a false header costs nothing and harms nothing.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/model_folder/adapter.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/mapped_weights.h"
#include "contraflow/io/model_folder/origin.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/user_parameters.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

class Loader {
 public:
  // `adapter` may be empty.
  Loader(const std::filesystem::path& folder, const std::filesystem::path& adapter,
         bool allow_random_weights, io::Rules rules)
      : folder_(folder),
        rules_(rules),
        description_(ReadDescription(folder, rules)),
        names_(*description_.family, config()),
        weights_(folder),
        text_files_(folder, adapter, rules) {
    if (!weights_.present()) {
      RefuseOtherWeights(folder, kWeightsFile);
      Require(allow_random_weights, folder / kWeightsFile,
              ": no such file; the folder has no weights");
    }
    OpenUserParameters(folder);
    if (!adapter.empty()) OpenAdapter(adapter);
  }

  const Config& config() const { return description_.config; }

  // The adapter's settings if there is one, or else `wanted` with its targets in our spelling.
  LoraOptions Lora(LoraOptions wanted) const {
    if (!adapter_) {
      if (wanted.rank != 0) wanted.targets = OwnTargets(wanted.targets, config(), names_);
      return wanted;
    }
    Require((wanted.rank == 0 || wanted.rank == lora_.rank) &&
                (wanted.alpha == 0 || wanted.alpha == lora_.alpha) &&
                (wanted.targets.empty() ||
                 OwnTargets(wanted.targets, config(), names_) == lora_.targets),
            adapter_->path(), ": this adapter has rank ", lora_.rank, ", alpha ", lora_.alpha,
            " and its own targets; others cannot be set");
    LoraOptions lora = lora_;
    if (wanted.dropout != 0) lora.dropout = wanted.dropout;
    return lora;
  }

  // Checks that the files fit, then appends the user's stored parameters and freezes.
  void Prepare(AnyModel& model, const std::vector<std::string>& freeze) {
    const std::string difference = ConfigDifference(config(), model.config());
    Require(difference.empty(), folder_ / kConfigFile,
            ": it describes another model: ", difference);
    const ParameterOwners owners(model);
    if (weights_.present()) PairBase(model, owners);
    if (adapter_) PairAdapter(model, owners);
    const std::vector<ParameterSpec> appended = PairUserParameters(model, owners);
    const NameSet frozen = Select(freeze, model, owners);
    Origin origin(description_, weights_, text_files_);

    for (const ParameterSpec& spec : appended) model.parameters().Add(spec);
    for (Parameter& parameter : model.parameters()) {
      if (!parameter.frozen() && !frozen.contains(parameter.name())) continue;
      const auto source = sources_.find(parameter.name());
      parameter.Freeze(source != sources_.end() ? source->second.type()
                                                : ValueOf(&parameter).type());
    }
    OriginAccess::Set(model, folder_, std::move(origin));
  }

  // After Prepare. What no file holds keeps its value, or is initialised if it had none.
  void Fill(AnyModel& model) {
    const bool fresh = !model.parameters().allocated();
    if (fresh) MapFrozenWeights(model);
    model.parameters().Allocate();
    for (Parameter& parameter : model.parameters()) {
      if (fresh && ParameterAccess::mapped(parameter)) continue;
      if (const auto source = sources_.find(parameter.name()); source != sources_.end()) {
        source->second.Read(parameter.value());
      } else if (fresh) {
        parameter.Initialize(model.options().seed);
      }
    }
  }

 private:
  void MapFrozenWeights(AnyModel& model) const {
    WeightMapper mapper;
    for (Parameter* parameter : RoundedOnce(model)) {
      if (const auto source = sources_.find(parameter->name()); source != sources_.end())
        mapper.Offer(*parameter, source->second);
    }
    mapper.Lend();
  }

  void OpenUserParameters(const std::filesystem::path& folder) {
    const std::filesystem::path path = folder / kUserParametersFile;
    if (FileExists(path)) user_files_.emplace_back(path);
  }

  void OpenAdapter(const std::filesystem::path& folder) {
    RequireFolder(folder);
    const Json json = ReadJson(folder / kAdapterConfigFile, kMaxConfigBytes);
    const JsonView view(json, (folder / kAdapterConfigFile).string());
    RefuseUnsupportedPeft(view);
    if (!FileExists(folder / kAdapterWeightsFile)) RefuseOtherWeights(folder, kAdapterWeightsFile);
    adapter_ = std::make_unique<SafetensorsReader>(folder / kAdapterWeightsFile);
    lora_ = ReadLoraOptions(view, *adapter_, config(), names_, rules_);
    OpenUserParameters(folder);
  }

  void PairBase(const AnyModel& model, const ParameterOwners& owners) {
    const TensorNames stored(*description_.family, config(),
                             weights_.Prefixed(*description_.family));
    NameSet used;
    for (const Parameter& parameter : model.parameters()) {
      if (owners(parameter.name()) != ParameterOwner::kBase) continue;
      StoredForm form = stored.InCheckpoint(parameter);
      used.insert(form.name);
      if (config().tied_head && parameter.name() == kEmbeddingName && weights_.Has(kHeadName)) {
        const StoredForm head = {std::string(kHeadName), form.shape};
        if (weights_.Has(form.name) && !SameValues(weights_.Find(form), weights_.Find(head))) {
          Fail(weights_.Find(head).file->path(), ": tensor ", Quoted(head.name), " differs from ",
               Quoted(form.name), "; to keep both, set tie_word_embeddings to false");
        }
        used.insert(head.name);
        if (!weights_.Has(form.name)) form = head;
      }
      sources_[parameter.name()] = weights_.Find(form);
    }
    weights_.RefuseOthers(used);
  }

  void PairAdapter(const AnyModel& model, const ParameterOwners& owners) {
    const LoraOptions& lora = model.options().lora;
    Require(lora.rank == lora_.rank && std::abs(lora.scale() / lora_.scale() - 1) < 1e-6f,
            adapter_->path(), ": it needs a model with LoRA rank ", lora_.rank, " and alpha ",
            lora_.alpha);
    NameSet used;
    for (const Parameter& parameter : model.parameters()) {
      if (owners(parameter.name()) != ParameterOwner::kAdapter) continue;
      const StoredForm form = names_.InAdapter(parameter);
      sources_[parameter.name()] = FindTensor(*adapter_, form);
      used.insert(form.name);
    }
    for (const auto& tensor : adapter_->tensors()) {
      if (used.contains(tensor.first) || IsCopyOfHead(tensor.first)) continue;
      Fail(adapter_->path(), ": tensor ", Quoted(tensor.first),
           " is not the LoRA matrix of a linear layer of this model");
    }
  }

  // PEFT saves an adapted head's own weight too.
  bool IsCopyOfHead(const std::string& name) {
    const auto head = sources_.find(config().tied_head ? kEmbeddingName : kHeadName);
    return name == Concat(kAdapterPrefix, "lm_head.base_layer.weight") && head != sources_.end() &&
           SameValues(head->second, FindTensor(*adapter_, {name, head->second.tensor->shape}));
  }

  // Returns those that the model lacks. An adapter's file overrides its base's.
  std::vector<ParameterSpec> PairUserParameters(const AnyModel& model,
                                                const ParameterOwners& owners) {
    std::vector<ParameterSpec> appended;
    for (SafetensorsReader& file : user_files_) {
      for (ParameterSpec& spec : ReadUserSpecs(file)) {
        Require(owners(spec.name) == ParameterOwner::kUser, file.path(), ": tensor ",
                Quoted(spec.name), " has the name of one of the model's own");
        StoredForm form = {spec.name, {spec.rows, spec.cols}};
        if (const Parameter* parameter = model.parameters().Find(spec.name)) {
          form.shape = {parameter->rows(), parameter->cols()};
        } else if (sources_.contains(spec.name)) {
          form.shape = sources_[spec.name].tensor->shape;
          if (rules_ != io::Rules::kVersion1)
            *std::ranges::find(appended, spec.name, &ParameterSpec::name) = spec;
        } else {
          appended.push_back(std::move(spec));
        }
        sources_[form.name] = FindTensor(file, form);
      }
    }
    return appended;
  }

  NameSet Select(const std::vector<std::string>& patterns, const AnyModel& model,
                 const ParameterOwners& owners) const {
    NameSet all;
    for (const Parameter& parameter : model.parameters()) all.insert(parameter.name());
    for (const auto& source : sources_) all.insert(source.first);
    NameSet selected;
    for (const std::string& pattern : patterns) {
      bool found = false;
      for (const std::string& name : all) {
        const bool ours_only = owners(name) == ParameterOwner::kUser;
        if (!(ours_only ? NameMatches(pattern, name) : names_.Matches(pattern, name))) continue;
        selected.insert(name);
        found = true;
      }
      Require(found, "cannot freeze ", Quoted(pattern), ": it matches no parameter's name");
    }
    return selected;
  }

  std::filesystem::path folder_;
  io::Rules rules_;
  ModelDescription description_;
  TensorNames names_;  // with the prefix
  WeightFiles weights_;
  TextFiles text_files_;
  std::unique_ptr<SafetensorsReader> adapter_;
  LoraOptions lora_;
  std::deque<SafetensorsReader> user_files_;
  std::map<std::string, TensorSource, std::less<>> sources_;  // by parameter name
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_
