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
  // `names` have the family's prefix.
  StoredAdapter(const std::filesystem::path& folder, const TensorNames& names)
      : names_(names),
        source_((folder / kAdapterConfigFile).string()),
        json_(ReadConfig(folder)),
        weights_(folder / kAdapterWeightsFile) {}

  JsonView config() const { return {json_, source_}; }
  SafetensorsReader& weights() { return weights_; }

  // Of the parameter that we call `ours`. Null if the adapter has none.
  const StoredTensor* CopyOf(std::string_view ours) const {
    const auto found = weights_.tensors().find(Concat(kAdapterPrefix, names_.Name(ours)));
    return found != weights_.tensors().end() ? &found->second : nullptr;
  }

  // PEFT also stores an embedding that was merely resized.
  bool Trains(std::string_view ours) const {
    const std::string name = names_.Name(ours);
    const auto is_listed = [&](const std::string& module) { return NameMatches(module, name); };
    if (ours == kClassHeadName) return config()["task_type"].json() == "SEQ_CLS";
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

 private:
  static Json ReadConfig(const std::filesystem::path& folder) {
    Require(!IsGguf(folder), folder,
            ": an adapter in GGUF cannot be read; give the PEFT folder that it was made from");
    RequireFolder(folder);
    Json json = ReadJson(folder / kAdapterConfigFile, kMaxConfigBytes);
    RefuseUnsupportedPeft({json, (folder / kAdapterConfigFile).string()});
    if (!FileExists(folder / kAdapterWeightsFile)) RefuseOtherWeights(folder, kAdapterWeightsFile);
    return json;
  }

  TensorNames names_;
  std::string source_;
  Json json_;
  SafetensorsReader weights_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_STORED_ADAPTER_H_
