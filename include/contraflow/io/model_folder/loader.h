// Pairs each parameter of a model with a tensor in a file. Every check comes before the model is
// changed and before memory is spent, so a false header costs nothing and harms nothing.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/frozen_types.h"
#include "contraflow/io/load_options.h"
#include "contraflow/io/model_folder/adapted_model.h"
#include "contraflow/io/model_folder/mapped_weights.h"
#include "contraflow/io/model_folder/origin.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/user_parameters.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

class Loader {
 public:
  Loader(const std::filesystem::path& folder, const io::LoadOptions& options)
      : folder_(folder),
        options_(options),
        files_(folder, options),
        names_(files_.module_names()),
        text_files_(files_.base().text_files(options.adapter, options.rules)) {
    files_.RequireKindOf(options);
    OpenUserParameters(folder);
    if (adapter() == nullptr) return;
    lora_ =
        ReadLoraOptions(adapter()->config(), adapter()->weights(), config(), names_, options.rules);
    OpenUserParameters(options.adapter);
  }

  const ModelDescription& description() const { return files_.description(); }
  const Config& config() const { return description().config; }
  const TextFiles& text_files() const { return text_files_; }
  // Both after Prepare.
  const ParameterSources& sources() const { return sources_; }
  const NameSet& beside_lora() const { return beside_lora_; }

  // A deferred model that Prepare has been called for.
  Model<> PreparedOutline() {
    ModelOptions options = options_.model;
    options.lora = Lora(options.lora);
    Model<> model = Outline(config(), options);
    Prepare(model);
    return model;
  }

  // Checks that the files fit, then appends the stored parameters that the model lacks, and
  // freezes.
  void Prepare(AnyModel& model) {
    const std::string difference = ConfigDifference(config(), model.config());
    Require(difference.empty(), files_.base().config_path(),
            ": it describes another model: ", difference);
    const ParameterOwners owners(model);
    sources_ = files_.PairBase(beside_lora_);
    if (adapter() != nullptr) PairAdapter(model, owners);
    const std::vector<ParameterSpec> appended = PairUserParameters(model, owners);
    const NameSet unfrozen = ModulesToTrain(model);
    const NameSet frozen = Select(options_.freeze, model, owners);
    const std::optional<WeightType>& asked = options_.frozen.type;
    if (asked && InBlocks(*asked)) CheckQuantizable(std::get<BlockType>(*asked));
    beside_lora_.insert(unfrozen.begin(), unfrozen.end());
    Origin origin(files_, text_files_, beside_lora_);

    for (const ParameterSpec& spec : ClassHead()) {
      if (model.parameters().Find(spec.name) != nullptr) continue;
      Parameter& head = model.parameters().Add(spec);
      if (model.parameters().allocated()) head.Initialize(model.options().seed);
    }
    for (const ParameterSpec& spec : appended) model.parameters().Add(spec);
    for (Parameter& parameter : model.parameters()) {
      const std::string& name = parameter.name();
      if (unfrozen.contains(name)) parameter.Unfreeze();
      if (!parameter.frozen() && !frozen.contains(name)) continue;
      const bool is_base = owners(name) == ParameterOwner::kBase && !beside_lora_.contains(name);
      const bool stays = StaysInFile(name) && !model.parameters().allocated();
      FreezeForReading(parameter, is_base && !stays ? asked : std::nullopt,
                       model.parameters().allocated());
      ParameterAccess::MarkStayingInFile(parameter, stays);
    }
    OriginAccess::Set(model, folder_, std::move(origin));
  }

  // After Prepare. What no file holds keeps its value, or is initialised if it had none.
  void Fill(Context& ctx, AnyModel& model) {
    const bool fresh = !model.parameters().allocated();
    const bool mapped = options_.frozen.mapped.value_or(
        text_files_.gguf() || model.options().precision == Precision::kInt8);
    if (fresh) MapFrozenWeights(model, sources_, /*all=*/mapped);
    model.parameters().Allocate(ctx);
    ParameterReads reads;
    for (Parameter& parameter : model.parameters()) {
      if (parameter.borrowed()) continue;
      if (const auto source = sources_.find(parameter.name()); source != sources_.end()) {
        reads.Add(source->second, parameter);
      } else if (fresh && parameter.quantized()) {
        reads.Add(StartingValues(parameter, model.options().seed), parameter);
      } else if (fresh) {
        parameter.Initialize(ctx, model.options().seed);
      }
    }
    reads.Run(ctx);
  }

 private:
  StoredAdapter* adapter() { return files_.adapter(); }

  std::vector<ParameterSpec> ClassHead() const {
    return ClassHeadSpecs(config(), files_.classes().size());
  }

  // A step reads only a few rows of the per-layer table, so a copy in any type would cost more.
  bool StaysInFile(const std::string& name) const {
    const auto source = sources_.find(name);
    return name == kPerLayerTableName && options_.frozen.mapped.value_or(true) &&
           source != sources_.end() && source->second.place;
  }

  // The adapter's settings if there is one, or else `wanted` with its targets in our spelling.
  LoraOptions Lora(LoraOptions wanted) {
    if (adapter() == nullptr) {
      if (wanted.rank != 0) wanted.targets = OwnTargets(wanted.targets, config(), names_);
      return wanted;
    }
    Require((wanted.rank == 0 || wanted.rank == lora_.rank) &&
                (wanted.alpha == 0 || wanted.alpha == lora_.alpha) &&
                (wanted.targets.empty() ||
                 OwnTargets(wanted.targets, config(), names_) == lora_.targets),
            adapter()->weights().path(), ": this adapter has rank ", lora_.rank, ", alpha ",
            lora_.alpha, " and its own targets; others cannot be set");
    LoraOptions lora = lora_;
    if (wanted.dropout != 0) lora.dropout = wanted.dropout;
    return lora;
  }

  // The base's parameters that are trained beside LoRA.
  NameSet ModulesToTrain(const AnyModel& model) {
    if (model.options().lora.rank == 0) return {};
    NameSet chosen = ParametersOfModules(options_.modules_to_save, model, names_);
    for (const std::string& name : beside_lora_) {
      const bool is_head_too = name == kEmbeddingName && config().tied_head;
      if (adapter()->Trains(name) || (is_head_too && adapter()->Trains(kHeadName)))
        chosen.insert(name);
    }
    for (const ParameterSpec& spec : ClassHead()) chosen.insert(spec.name);
    // A pooler that starts at random would be lost.
    for (const Parameter& parameter : model.parameters()) {
      if (IsPooler(parameter.name()) && config().pooler && !files_.classes().empty() &&
          !sources_.contains(parameter.name()))
        chosen.insert(parameter.name());
    }
    for (const std::string& layer : AdaptedLayers(model)) {
      Require(layer != "lm_head" || files_.classes().empty(),
              "a classifier has no lm_head to adapt");
      const bool is_tied = layer == "lm_head" && config().tied_head;
      Require(!chosen.contains(is_tied ? std::string(kEmbeddingName) : layer + ".weight"), layer,
              " cannot be trained whole and have a LoRA adapter too");
    }
    return chosen;
  }

  void FreezeForReading(Parameter& parameter, const std::optional<WeightType>& asked,
                        bool has_value) const {
    const auto source = sources_.find(parameter.name());
    if (source == sources_.end() && (has_value || parameter.borrowed())) return parameter.Freeze();
    WeightType type = source != sources_.end() ? source->second.type : parameter.type();
    if (!CanHold(parameter, type)) type = ElementType::kF32;
    // A run may have been sized with the blocks that an earlier call asked for.
    if (!has_value && parameter.quantized()) type = parameter.type();
    if (asked && CanHold(parameter, *asked)) type = *asked;
    if (type != parameter.type() || parameter.borrowed())
      ParameterAccess::Reformat(parameter, type);
    parameter.Freeze();
  }

  void OpenUserParameters(const std::filesystem::path& folder) {
    const std::filesystem::path path = folder / kUserParametersFile;
    if (FileExists(path)) user_files_.emplace_back(path);
  }

  void PairAdapter(const AnyModel& model, const ParameterOwners& owners) {
    SafetensorsReader& file = adapter()->weights();
    const LoraOptions& lora = model.options().lora;
    Require(lora.rank == lora_.rank && std::abs(lora.scale() / lora_.scale() - 1) < 1e-6f,
            file.path(), ": it needs a model with LoRA rank ", lora_.rank, " and alpha ",
            lora_.alpha);
    NameSet used;
    for (const Parameter& parameter : model.parameters()) {
      if (owners(parameter.name()) != ParameterOwner::kAdapter) continue;
      const StoredForm form = names_.InAdapter(parameter);
      sources_[parameter.name()] = FindTensor(file, form).ForParameter();
      used.insert(form.name);
    }
    for (const auto& tensor : file.tensors()) {
      if (used.contains(tensor.first) || files_.Explains(tensor.first)) continue;
      Fail(file.path(), ": tensor ", Quoted(tensor.first),
           " is not the LoRA matrix of a linear layer of this model");
    }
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
        const auto earlier = std::ranges::find(appended, spec.name, &ParameterSpec::name);
        if (const Parameter* parameter = model.parameters().Find(spec.name)) {
          form.shape = {parameter->rows(), parameter->cols()};
        } else if (earlier != appended.end()) {
          form.shape = {earlier->rows, earlier->cols};
          if (options_.rules != io::Rules::kVersion1) *earlier = spec;
        } else {
          appended.push_back(std::move(spec));
        }
        sources_[form.name] = FindTensor(file, form).ForParameter();
      }
    }
    return appended;
  }

  NameSet Select(const std::vector<std::string>& patterns, const AnyModel& model,
                 const ParameterOwners& owners) const {
    NameSet all;
    for (const Parameter& parameter : model.parameters()) all.insert(parameter.name());
    for (const auto& source : sources_) all.insert(source.first);
    for (const ParameterSpec& spec : ClassHead()) all.insert(spec.name);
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
  io::LoadOptions options_;
  AdaptedModel files_;
  TensorNames names_;  // of the modules
  TextFiles text_files_;
  LoraOptions lora_;
  std::deque<SafetensorsReader> user_files_;
  ParameterSources sources_;
  NameSet beside_lora_;  // the base's parameters that belong to the adapter
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_LOADER_H_
