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
#include <vector>

#include "contraflow/io/input_file.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/adapted_model.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/model/model.h"

namespace contraflow::detail {

struct Origin {
  Origin(const AdaptedModel& model, const TextFiles& files, NameSet in_adapter = {})
      : description(model.description()),
        rules(files.rules()),
        naming(model.base().naming()),
        carried(model.base().CarriedTensors()),
        classes(model.classes()),
        beside_lora(std::move(in_adapter)),
        contents_(files.changed()),
        gguf_(files.gguf()) {
    // Beside a classifier's head, the rest needs its prefix.
    if (!classes.empty())
      naming = {{naming.prefix.empty() ? description.family->prefix : naming.prefix}};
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

  const GgufHeader* gguf() const { return gguf_.get(); }  // null for a folder

  // A new template replaces all of the old ones.
  void Change(const FileContents& changed) {
    const auto goes = [&](const std::string& name) {
      return changed.contains(name) ||
             (changed.contains(kTemplateFile) && TextFiles::IsTemplate(name));
    };
    std::erase_if(contents_, [&](const auto& file) { return goes(file.first); });
    std::erase_if(unread_, [&](const auto& file) { return goes(file.first); });
    std::erase_if(in_gguf_, goes);
    contents_.insert(changed.begin(), changed.end());
  }

  ModelDescription description;
  io::Rules rules;
  StoredNaming naming;
  std::vector<CarriedTensor> carried;
  std::vector<std::string> classes;
  NameSet beside_lora;  // the base's parameters that an adapter is saved with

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

  // For a model that has been loaded.
  static void ChangeTextFiles(AnyModel& model, const FileContents& changed) {
    if (changed.empty()) return;
    Origin origin = *model.origin_files_;
    origin.Change(changed);
    model.origin_files_ = std::make_shared<const Origin>(std::move(origin));
  }

  // Null if the model has none. One that a program has set is read now.
  static std::shared_ptr<const Origin> Of(const AnyModel& model) {
    const std::filesystem::path folder = model.origin();
    if (model.origin_files_ || folder.empty() ||
        !(FileExists(folder / kConfigFile) || IsGguf(folder))) {
      return model.origin_files_;
    }
    const AdaptedModel stored(folder, {.allow_random_weights = true});
    return std::make_shared<const Origin>(stored, stored.base().text_files({}, io::kLatestRules));
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_ORIGIN_H_
