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
#include "contraflow/io/model_folder/stored_model.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

using FileContents = std::map<std::string, std::string, std::less<>>;  // by name

struct Origin {
  Origin(const StoredModel& model, const TextFiles& files)
      : description(model.description()),
        rules(files.rules()),
        naming(model.naming()),
        gguf_(files.gguf()) {
    for (const std::string& name : files.Names()) {
      if (files.InGguf(name)) {
        in_gguf_.insert(name);
      } else {
        Take(name, files.Find(name));
      }
    }
  }

  // Refuses a file that cannot be read. Loading did not, since a model may never be saved. What a
  // GGUF file gave would hide the tokenizer of the original folder, so an adapter goes without it.
  FileContents TextFileContents(bool for_adapter) const {
    FileContents all = contents_;
    for (const auto& [name, path] : unread_) all[name] = ReadFile(path, kMaxTokenizerBytes);
    for (const std::string& name : for_adapter ? NameSet() : in_gguf_)
      all[name] = JsonText(TextFileOfGguf(*gguf_, name));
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
  std::shared_ptr<const GgufHeader> gguf_;
  NameSet in_gguf_;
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
    if (model.origin_files_ || folder.empty() ||
        !(FileExists(folder / kConfigFile) || IsGguf(folder))) {
      return model.origin_files_;
    }
    const StoredModel stored(folder, io::kLatestRules);
    return std::make_shared<const Origin>(stored, stored.text_files({}, io::kLatestRules));
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ORIGIN_H_
