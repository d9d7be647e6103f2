// A PEFT folder. Besides its LoRA matrices, it may hold whole parameters in place of the base's.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_STORED_ADAPTER_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_STORED_ADAPTER_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/io/model_folder/adapter.h"
#include "contraflow/io/model_folder/classes.h"
#include "contraflow/io/model_folder/weight_files.h"

namespace contraflow::detail {

class StoredAdapter {
 public:
  StoredAdapter(const std::filesystem::path& folder, const ModelDescription& base)
      : source_((folder / kAdapterConfigFile).string()),
        json_(ReadConfig(folder)),
        weights_(folder / kAdapterWeightsFile),
        names_(NamesInFile(base)) {}

  JsonView config() const { return {json_, source_}; }
  SafetensorsReader& weights() { return weights_; }
  const TensorNames& names() const { return names_; }

  // Of the parameter that we call `ours`. Null if the adapter has none.
  const StoredTensor* CopyOf(std::string_view ours) const {
    const auto found = weights_.tensors().find(Concat(kAdapterPrefix, names_.Name(ours)));
    return found != weights_.tensors().end() ? &found->second : nullptr;
  }

  // PEFT also stores an embedding that was merely resized.
  bool Trains(std::string_view ours) const {
    const std::string name = names_.Name(ours);
    const auto is_listed = [&](const std::string& module) { return NameMatches(module, name); };
    if (IsClassHead(ours)) return config()["task_type"].json() == "SEQ_CLS";
    return std::ranges::any_of(ListedNames(config()["modules_to_save"]), is_listed);
  }

  // Unless it is told otherwise, PEFT trains a copy, which is then tied to nothing.
  bool UntiesHead() const {
    return !config()["ensure_weight_tying"].Or(false) &&
           (Trains(kEmbeddingName) || Trains(kHeadName));
  }

  // It may have grown or shrunk.
  std::optional<size_t> vocabulary() const {
    for (const std::string_view name : {kEmbeddingName, kHeadName}) {
      const StoredTensor* tensor = CopyOf(name);
      if (tensor != nullptr && tensor->shape.size() == 2) return tensor->shape[0];
    }
    return {};
  }

  // Empty without a head of its own. PEFT has no place for their names, so ours lie with the
  // weights.
  std::vector<std::string> Classes(const JsonView& id2label_of_base) const {
    const StoredTensor* head = CopyOf(kClassHeadName);
    if (head == nullptr) return {};
    const auto own = weights_.metadata().find(kClassesKey);
    if (own == weights_.metadata().end()) return ClassNames(id2label_of_base, head->shape);
    const Json id2label = ParseJson(own->second, weights_.path().string());
    return ClassNames({id2label, weights_.path().string()}, head->shape);
  }

  // Short targets give the other towers adapters too, whose B stays zero if only text is trained.
  bool IsIdleInOtherTower(const std::string& tensor) {
    if (!names_.in_tower() || tensor.find("language_model.") != std::string::npos) return false;
    const auto b =
        weights_.tensors().find(Concat(tensor.substr(0, tensor.rfind(".lora_")), kLoraBSuffix));
    if (b == weights_.tensors().end() || !b->second.type) return false;
    std::vector<float> values((b->second.end - b->second.begin) / SizeOf(*b->second.type));
    TensorSource{&weights_, &b->second}.Read(0, values);
    return std::ranges::all_of(values, [](float value) { return value == 0; });
  }

 private:
  // They are those of the class that it was trained in.
  TensorNames NamesInFile(const ModelDescription& base) const {
    const std::optional<Naming> found = FindNaming(*base.family, [&](std::string_view prefix) {
      return HasNameThatBegins(weights_.tensors(), Concat(kAdapterPrefix, prefix));
    });
    return found ? TensorNames(*base.family, base.config, *found) : ModuleNames(base, false);
  }

  static Json ReadConfig(const std::filesystem::path& folder) {
    Require(!IsGguf(folder), folder,
            ": an adapter in GGUF cannot be read; give the PEFT folder that it was made from");
    RequireFolder(folder);
    Json json = ReadJson(folder / kAdapterConfigFile, kMaxConfigBytes);
    RefuseUnsupportedPeft({json, (folder / kAdapterConfigFile).string()});
    if (!FileExists(folder / kAdapterWeightsFile)) RefuseOtherWeights(folder, kAdapterWeightsFile);
    return json;
  }

  std::string source_;
  Json json_;
  SafetensorsReader weights_;
  TensorNames names_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_STORED_ADAPTER_H_
