// What saving needs from the folders that a model came from. It is read when the model is loaded,
// since those folders may have moved or changed by the time that training ends.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_ORIGIN_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_ORIGIN_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "contraflow/io/input_file.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

// How a checkpoint names its tensors, where its family leaves a choice.
struct StoredNaming {
  bool prefixed = true;
  bool has_embedding = false;
  bool has_head = false;
};

using FileContents = std::map<std::string, std::string, std::less<>>;  // by name

struct Origin {
  Origin(ModelDescription described, const WeightFiles& weights, const TextFiles& files)
      : description(std::move(described)), rules(files.rules()) {
    naming.prefixed = weights.Prefixed(*description.family);
    const TensorNames names(*description.family, description.config, naming.prefixed);
    naming.has_embedding = weights.Has(names.Name(kEmbeddingName));
    naming.has_head = weights.Has(kHeadName);
    for (const std::string& name : files.Names()) Take(name, files.Find(name));
  }

  // Refuses a file that cannot be read. Loading did not, since a model may never be saved.
  FileContents TextFileContents() const {
    FileContents all = contents_;
    for (const auto& [name, path] : unread_) all[name] = ReadFile(path, kMaxTokenizerBytes);
    return all;
  }

  ModelDescription description;
  io::Rules rules;
  StoredNaming naming;

 private:
  void Take(const std::string& name, const std::filesystem::path& path) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (!error && size <= kMaxTokenizerBytes) {
      std::string text = ReadBeginning(path, kMaxTokenizerBytes);
      if (text.size() == size) contents_[name] = std::move(text);
    }
    if (!contents_.contains(name)) unread_[name] = path;
  }

  FileContents contents_;
  std::map<std::string, std::filesystem::path> unread_;
};

struct OriginAccess {
  static void Set(AnyModel& model, const std::filesystem::path& folder, Origin origin) {
    std::error_code error;
    const std::filesystem::path absolute = std::filesystem::canonical(folder, error);
    model.set_origin((error ? folder : absolute).string());
    model.origin_files_ = std::make_shared<const Origin>(std::move(origin));
  }

  // Null if the model has none. One that a program has set is read now.
  static std::shared_ptr<const Origin> Of(const AnyModel& model) {
    const std::filesystem::path folder = model.origin();
    if (model.origin_files_ || folder.empty() || !FileExists(folder / kConfigFile)) {
      return model.origin_files_;
    }
    return std::make_shared<const Origin>(ReadDescription(folder), WeightFiles(folder),
                                          TextFiles(folder, {}, io::kLatestRules));
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ORIGIN_H_
