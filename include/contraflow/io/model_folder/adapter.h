// PEFT's adapter_config.json, and which linear layers an adapter or a user's patterns select.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_ADAPTER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_ADAPTER_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/peft_selection.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/layers/lora.h"

namespace contraflow::detail {

inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kClassesKey = "id2label";  // in that file's metadata

inline NameSet AdaptedLayers(const AnyModel& model) {
  const ParameterOwners owners(model);
  NameSet layers;
  for (const Parameter& parameter : model.parameters()) {
    const std::string& name = parameter.name();
    if (!name.ends_with(kLoraASuffix) || owners(name) != ParameterOwner::kAdapter) continue;
    layers.insert(name.substr(0, name.size() - kLoraASuffix.size()));
  }
  return layers;
}

inline void RequireFiniteAdapter(const std::filesystem::path& folder, const std::string& name,
                                 AnyConstView values) {
  Require(CountNotFinite(values) == 0, folder, ": ", name,
          " has values that are not finite, which would spoil the model");
}

inline NameSet LinearLayers(const Config& config) {
  return AdaptedLayers(Outline(config, {.lora = {.rank = 1, .targets = {"*"}}}));
}

// Few names that select `chosen` among `all`: a last part alone, where all that have it are chosen.
inline std::vector<std::string> ShortTargets(const NameSet& all, const NameSet& chosen) {
  const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  NameSet ambiguous;
  for (const std::string& name : all) {
    if (!chosen.contains(name)) ambiguous.insert(last_part(name));
  }
  NameSet targets;
  for (const std::string& name : chosen) {
    targets.insert(ambiguous.contains(last_part(name)) ? name : last_part(name));
  }
  return {targets.begin(), targets.end()};
}

// The same for PEFT, which would also find a last part in the other towers.
inline std::vector<std::string> PeftTargets(const TensorNames& names, const NameSet& all,
                                            const NameSet& chosen) {
  return names.in_tower() ? std::vector<std::string>(chosen.begin(), chosen.end())
                          : ShortTargets(all, chosen);
}

// From patterns in either spelling to targets in ours.
inline std::vector<std::string> OwnTargets(const std::vector<std::string>& patterns,
                                           const Config& config, const TensorNames& names) {
  if (patterns.empty()) return {};
  const NameSet all = LinearLayers(config);
  NameSet chosen;
  for (const std::string& pattern : patterns) {
    const auto matches = [&](const std::string& layer) {
      return pattern == "all-linear" ? layer != "lm_head" : names.Matches(pattern, layer);
    };
    Require(std::any_of(all.begin(), all.end(), matches), "LoRA target ", Quoted(pattern),
            " matches no linear layer");
    std::copy_if(all.begin(), all.end(), std::inserter(chosen, chosen.end()), matches);
  }
  return ShortTargets(all, chosen);
}

// PEFT's module: a stored name without its last part.
inline std::string ModuleOf(std::string_view ours, const TensorNames& names) {
  const std::string name = names.Name(ours);
  return name.substr(0, name.rfind('.'));
}

// All parameters of the base's modules that the patterns match, in either spelling. A tied head is
// the embedding.
inline NameSet ParametersOfModules(const std::vector<std::string>& patterns, const AnyModel& model,
                                   const TensorNames& names) {
  if (patterns.empty()) return {};
  const std::vector<const Parameter*> base = ParameterOwners(model).Base(model);
  NameSet modules, chosen;
  for (const std::string& pattern : patterns) {
    const bool means_tied = model.config().tied_head && NameMatches(pattern, kHeadName);
    bool found = names.Matches(pattern, kClassHeadName);
    for (const Parameter* parameter : base) {
      const std::string& name = parameter->name();
      if (!names.Matches(pattern, name) && !(means_tied && name == kEmbeddingName)) continue;
      modules.insert(ModuleOf(name, names));
      found = true;
    }
    Require(found, "cannot train ", Quoted(pattern), " beside LoRA: it matches no module");
  }
  for (const Parameter* parameter : base) {
    if (modules.contains(ModuleOf(parameter->name(), names))) chosen.insert(parameter->name());
  }
  return chosen;
}

// PEFT gains options with each release, and all are off when unset. So whatever is set and not
// known to be harmless is refused.
inline void RefuseUnsupportedPeft(const JsonView& config) {
  const auto require_one_of = [&](std::string_view key, const Json& allowed) {
    const JsonView value = config[key];
    if (!value.present() || std::count(allowed.begin(), allowed.end(), value.json()) != 0) return;
    value.Refuse("is ", Excerpt(value.json().dump(), 120), ", which is not supported");
  };
  if (!config["peft_type"].present()) config["peft_type"].Expected("\"LORA\"");
  require_one_of("peft_type", {"LORA"});
  require_one_of("task_type", {"CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION"});
  require_one_of("bias", {"none"});
  // The other methods change the base weights too, or keep a matrix frozen.
  require_one_of("init_lora_weights", {true, false, "gaussian", "orthogonal", "eva", "nora"});
  const NameSet known = {"peft_type",
                         "task_type",
                         "bias",
                         "init_lora_weights",
                         "r",
                         "lora_alpha",
                         "lora_dropout",
                         "use_rslora",
                         "target_modules",
                         "modules_to_save",
                         "modules_to_tie",
                         "ensure_weight_tying",
                         "exclude_modules",
                         "layers_to_transform",
                         "layers_pattern",
                         "fan_in_fan_out",
                         "inference_mode",
                         "base_model_name_or_path",
                         "revision",
                         "peft_version",
                         "auto_mapping",
                         "eva_config",
                         "runtime_config",
                         "megatron_core",
                         "qalora_group_size"};
  for (const auto& item : config.json().items()) {
    if (IsSet(item.value()) && !known.contains(item.key())) {
      config[item.key()].Refuse("is not supported");
    }
  }
}

// PEFT saves a pair of tensors for exactly the layers that it adapts, so those tell the targets.
// The config may have been edited since, and is checked against them.
inline std::vector<std::string> TargetsOfAdapter(const JsonView& json,
                                                 const SafetensorsReader& weights,
                                                 const Config& config, const TensorNames& names,
                                                 io::Rules rules) {
  const JsonView targets = json["target_modules"];
  const NameSet endings = ListedNames(targets);
  const bool narrowed = json["layers_to_transform"].present() || json["exclude_modules"].present();
  const NameSet all = LinearLayers(config);
  std::optional<PeftSelection> selection;
  if (rules != io::Rules::kVersion1) selection.emplace(json);
  NameSet chosen;
  for (const std::string& layer : all) {
    const std::string name = names.Name(layer);
    const bool listed = EndsWithOneOf(endings, name);
    const bool stored = weights.tensors().contains(Concat(kAdapterPrefix, name, kLoraASuffix));
    if (stored || (listed && !narrowed)) chosen.insert(layer);
    if (!stored) continue;
    std::string_view against = targets.json().is_array() && !listed ? "target_modules" : "";
    if (selection) against = selection->SettingAgainst(name);
    if (against.empty()) continue;
    json[against].Refuse("leaves out ", Quoted(name), ", which ", kAdapterWeightsFile,
                         " adapts; correct the setting, or remove that layer's tensors");
  }
  Require(!chosen.empty(), weights.path(), ": it adapts no linear layer of this model");
  return ShortTargets(all, chosen);
}

inline LoraOptions ReadLoraOptions(const JsonView& json, const SafetensorsReader& weights,
                                   const Config& config, const TensorNames& names,
                                   io::Rules rules) {
  constexpr size_t kDefault = 8;  // of both the rank and alpha
  LoraOptions lora;
  lora.rank = json["r"].present() ? json["r"].InRange<size_t>(1, kMaxDimension) : kDefault;
  lora.alpha = json["lora_alpha"].present() ? ReadPositive<float>(json["lora_alpha"]) : kDefault;
  if (json["use_rslora"].Or(false)) lora.alpha *= std::sqrt(static_cast<float>(lora.rank));
  lora.dropout = ReadRate(json["lora_dropout"]);
  lora.targets = TargetsOfAdapter(json, weights, config, names, rules);
  return lora;
}

inline Json AdapterJson(const AnyModel& model, const TensorNames& names) {
  const auto in_their_spelling = [&](const NameSet& layers) {
    NameSet renamed;
    for (const std::string& layer : layers) renamed.insert(names.Name(layer));
    return renamed;
  };
  const NameSet adapted = AdaptedLayers(model);
  const LoraOptions& lora = model.options().lora;
  const float alpha = lora.alpha == 0 ? static_cast<float>(lora.rank) : lora.alpha;
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", model.origin().empty() ? Json() : Json(model.origin())},
          {"r", lora.rank},
          {"lora_alpha",
           alpha == std::round(alpha) ? Json(std::llround(alpha)) : ShortestDecimal(alpha)},
          {"lora_dropout", ShortestDecimal(lora.dropout)},
          {"target_modules", PeftTargets(names, in_their_spelling(LinearLayers(model.config())),
                                         in_their_spelling(adapted))},
          {"fan_in_fan_out",
           std::any_of(adapted.begin(), adapted.end(),
                       [&](const std::string& layer) { return names.Transposed(layer); })},
          {"bias", "none"},
          {"inference_mode", true}};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ADAPTER_H_
