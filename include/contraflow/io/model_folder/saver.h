// Decides under which config and names a model is stored, and with which tensors.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_SAVER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_SAVER_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/model_folder/adapter.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/config_writer.h"
#include "contraflow/io/model_folder/origin.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

// The origin's config.json and naming if they describe the model, or else new ones.
struct SavedForm {
  SavedForm(const AnyModel& model, bool tied_head) : origin(OriginAccess::Of(model)) {
    Require(model.parameters().allocated(), "the model has no weights to save yet");
    Config config = model.config();
    if (origin) description = origin->description;
    config.tied_head = tied_head;
    description.config.tied_head = tied_head;
    if (origin && description.family != &kOwnFamily &&
        ConfigDifference(description.config, config).empty()) {
      MakePortable(description);
      naming = origin->naming;
      carried = origin->carried;
    } else {
      description = DescribeConfig(config);
      naming.prefix = description.family->prefix;
    }
  }

  TensorNames Names() const { return {*description.family, description.config, naming}; }
  TensorNames NamesInAdapter() const { return ModuleNames(description, classifies()); }

  // Empty if transformers has no such class.
  std::string_view Architecture() const {
    const auto of = [&](const auto& family) {
      return classifies() ? family.classifier : family.architecture;
    };
    return description.multimodal != nullptr ? of(*description.multimodal)
                                             : of(*description.family);
  }

  bool IsBesideLora(const Parameter& parameter) const {
    return origin && origin->beside_lora.contains(parameter.name());
  }
  bool classifies() const { return origin && !origin->classes.empty(); }

  std::shared_ptr<const Origin> origin;  // may be null
  ModelDescription description = {};
  StoredNaming naming;
  std::span<const CarriedTensor> carried;
};

// weight += scale B A, each sum rounded into the weight once.
inline void AddLowRank(MatrixView<float> weight, float scale, AnyConstView b, AnyConstView a) {
  const size_t cols = a.cols();
  std::vector<float> wide_a(a.size());
  ConvertElements(a, AnyView(wide_a.data(), ElementType::kF32, a.rows(), cols, cols), false);
  std::vector<float> sums(cols);
  for (size_t row = 0; row < b.rows(); ++row) {
    std::fill(sums.begin(), sums.end(), 0.0f);
    for (size_t k = 0; k < a.rows(); ++k) {
      const float factor = scale * b.Get(row, k);
      for (size_t col = 0; col < cols; ++col) sums[col] += factor * wide_a[k * cols + col];
    }
    for (size_t col = 0; col < cols; ++col) weight(row, col) += sums[col];
  }
}

// Has `tensor`, the weight of `layer`, written with its adapter merged in. That is in f32, since
// bf16 would round away most of a small change.
inline void MergeAdapterInto(TensorToWrite& tensor, const AnyModel& model, std::string_view layer) {
  const AnyConstView a = model.parameters().at(Concat(layer, kLoraASuffix)).value();
  const AnyConstView b = model.parameters().at(Concat(layer, kLoraBSuffix)).value();
  const float scale = model.options().lora.scale();
  tensor.type = ElementType::kF32;
  tensor.change = [=](MatrixView<float> weight) { AddLowRank(weight, scale, b, a); };
}

// transformers converts every weight to the config's dtype, so a mix has to say float32.
inline const char* CommonTypeName(const std::vector<TensorToWrite>& tensors) {
  const auto all_are = [&](ElementType type) {
    return std::all_of(tensors.begin(), tensors.end(),
                       [&](const TensorToWrite& tensor) { return tensor.type == type; });
  };
  if (all_are(ElementType::kBF16)) return "bfloat16";
  return all_are(ElementType::kF16) ? "float16" : "float32";
}

// All that goes into the folder of a model or an adapter. It refers to the model's weights.
struct SavedFiles {
  const AnyModel& model;
  std::string_view weights_name;
  std::vector<TensorToWrite> tensors;
  std::string_view config_name;
  Json config;
  std::shared_ptr<const Origin> origin;  // may be null
  TensorMetadata metadata = {{"format", "pt"}};
};

inline SavedFiles ModelFiles(const AnyModel& model, std::optional<ElementType> type) {
  const NameSet adapted = AdaptedLayers(model);
  const bool splits_head = model.config().tied_head && adapted.contains("lm_head");
  SavedForm form(model, model.config().tied_head && !splits_head);
  const TensorNames names = form.Names();
  const ParameterOwners owners(model);

  std::vector<TensorToWrite> tensors;
  for (const Parameter& parameter : model.parameters()) {
    const std::string& name = parameter.name();
    if (owners(name) != ParameterOwner::kBase) continue;
    tensors.push_back(ToWrite(names.InCheckpoint(parameter), parameter));
    const std::string layer = name.substr(0, name.rfind('.'));
    if (name.ends_with(".weight") && adapted.contains(layer)) {
      MergeAdapterInto(tensors.back(), model, layer);
    } else if (splits_head && name == kEmbeddingName) {
      tensors.push_back(WholeParameter(names.Name(kHeadName), parameter));
      MergeAdapterInto(tensors.back(), model, "lm_head");
    }
  }
  for (const CarriedTensor& tensor : form.carried) tensors.push_back(tensor.ToWrite());
  for (TensorToWrite& tensor : tensors) tensor.type = type.value_or(tensor.type);

  Json& config = form.description.json;
  config["architectures"] = Json::array({form.Architecture()});
  if (form.Architecture().empty()) config.erase("architectures");
  if (form.classifies()) DescribeClasses(form.origin->classes, config);
  for (Json* part : {&config, &form.description.text_json()})
    (*part)["dtype"] = (*part)["torch_dtype"] = CommonTypeName(tensors);

  return {model, kWeightsFile, std::move(tensors), kConfigFile, config, form.origin};
}

inline SavedFiles AdapterFiles(const AnyModel& model) {
  Require(model.options().lora.rank != 0, "SaveAdapter: the model has no adapters");
  const SavedForm form(model, model.config().tied_head);
  const TensorNames names = form.NamesInAdapter();
  const ParameterOwners owners(model);
  SavedFiles files = {
      model, kAdapterWeightsFile, {}, kAdapterConfigFile, AdapterJson(model, names), form.origin};
  NameSet modules, whole;
  for (const Parameter& parameter : model.parameters()) {
    const std::string& name = parameter.name();
    if (owners(name) == ParameterOwner::kAdapter)
      files.tensors.push_back(ToWrite(names.InAdapter(parameter), parameter));
    if (owners(name) != ParameterOwner::kBase) continue;
    modules.insert(ModuleOf(name, names));
    Require(parameter.frozen() || form.IsBesideLora(parameter), "SaveAdapter: ", name,
            " is trained too, and would be lost; use SaveModel");
    if (!form.IsBesideLora(parameter)) continue;
    whole.insert(ModuleOf(name, names));
    files.tensors.push_back(ToWrite(names.CopyInAdapter(parameter), parameter));
    if (name != kEmbeddingName || !model.config().tied_head || form.classifies() ||
        model.config().bidirectional)
      continue;
    // PEFT expects both, also where it keeps them tied.
    files.tensors.push_back(WholeParameter(Concat(kAdapterPrefix, kHeadName), parameter));
    whole.emplace("lm_head");
    files.config["ensure_weight_tying"] = true;
  }
  if (!whole.empty()) files.config["modules_to_save"] = PeftTargets(names, modules, whole);
  if (model.config().bidirectional) files.config["task_type"] = "FEATURE_EXTRACTION";
  if (form.classifies()) {
    files.config["task_type"] = "SEQ_CLS";
    files.metadata[kClassesKey] = NamesByNumber(form.origin->classes).dump();
  }
  return files;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_SAVER_H_
