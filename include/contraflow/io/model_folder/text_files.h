// Where a model's tokenizer, chat templates and generation settings lie, when an adapter's folder
// may have its own.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_TEXT_FILES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_TEXT_FILES_H_

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/gguf/file.h"
#include "contraflow/io/gguf/tokenizer_reader.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/word_list.h"
#include "contraflow/io/rules.h"

namespace contraflow::detail {

inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
inline constexpr std::string_view kTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kOlderTemplateFile = "chat_template.json";
inline constexpr std::string_view kTemplateFolder = "additional_chat_templates";

// What sentence-transformers adds to an encoder.
inline constexpr std::string_view kModulesFile = "modules.json";
inline constexpr std::string_view kPoolingFolder = "1_Pooling";
inline constexpr std::string_view kPoolingFile = "1_Pooling/config.json";
inline constexpr std::string_view kSentenceConfigFile = "sentence_bert_config.json";
inline constexpr std::string_view kPromptsFile = "config_sentence_transformers.json";
inline constexpr std::string_view kEmbedderFileNames[] = {kModulesFile, kPoolingFile,
                                                          kSentenceConfigFile, kPromptsFile};

// These go along too, but are no part of the tokenizer.
inline constexpr std::string_view kSettingsFileNames[] = {kGenerationFile,
                                                          kModulesFile,
                                                          kPoolingFile,
                                                          kSentenceConfigFile,
                                                          kPromptsFile,
                                                          "preprocessor_config.json",
                                                          "processor_config.json",
                                                          "video_preprocessor_config.json"};

inline constexpr std::string_view kTokenizerFileNames[] = {
    kTokenizerFile,     kTokenizerConfigFile, "tokenizer.model", "vocab.json",      "merges.txt",
    kSpecialTokensFile, "added_tokens.json",  kTemplateFile,     kOlderTemplateFile};

inline bool IsSettingsFileName(std::string_view name) {
  return std::ranges::count(kSettingsFileNames, name) != 0;
}

// `name` is a path within a folder.
inline bool IsTextFileName(std::string_view name) {
  return std::ranges::count(kTokenizerFileNames, name) != 0 || IsSettingsFileName(name) ||
         (name.starts_with(Concat(kTemplateFolder, "/")) && name.ends_with(".jinja"));
}

// Those that `folder` has, as paths within it.
inline std::vector<std::string> TextFilesIn(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const std::string_view name : kTokenizerFileNames) names.emplace_back(name);
  for (const std::string_view name : kSettingsFileNames) names.emplace_back(name);
  std::erase_if(names, [&](const std::string& name) { return !FileExists(folder / name); });
  for (const std::string& name : FileNames(folder / kTemplateFolder)) {
    const std::string path = Concat(kTemplateFolder, "/", name);
    if (IsTextFileName(path)) names.push_back(path);
  }
  return names;
}

// Those that stand for the tokenizer of a GGUF file.
inline constexpr std::string_view kTextFilesOfGguf[] = {kTokenizerFile, kTokenizerConfigFile,
                                                        kGenerationFile};

inline Json TextFileOfGguf(const GgufHeader& header, std::string_view name) {
  const GgufTokenizerReader reader(header);
  if (name == kTokenizerFile) return reader.Tokenizer();
  return name == kTokenizerConfigFile ? reader.Settings() : reader.Generation();
}

using FileContents = std::map<std::string, std::string, std::less<>>;  // by name

class TextFiles {
 public:
  // `adapter` may be empty.
  TextFiles(const std::filesystem::path& model, const std::filesystem::path& adapter,
            io::Rules rules)
      : TextFiles(model, IsGguf(model) ? GgufFile(model).shared_header() : nullptr, adapter,
                  rules) {}

  // Of a model that is open already.
  TextFiles(std::filesystem::path model, std::shared_ptr<const GgufHeader> gguf,
            const std::filesystem::path& adapter, io::Rules rules)
      : model_(std::move(model)), rules_(rules), gguf_(std::move(gguf)) {
    if (rules != io::Rules::kVersion1) adapter_ = adapter;
    if (!gguf_ && !Has(kTokenizerFile) && FileExists(model_ / kWordListFile)) ReadWordList();
  }

  const std::filesystem::path& model() const { return model_; }
  io::Rules rules() const { return rules_; }

  // The file to read, which need not exist. An adapter's own tokenizer or template hides all of the
  // model's, so that the two are never mixed.
  std::filesystem::path Find(std::string_view name) const {
    if (adapter_.empty()) return model_ / name;
    const bool own = FileExists(adapter_ / name) ||
                     (!IsSettingsFileName(name) && FileExists(adapter_ / kTokenizerFile)) ||
                     (IsTemplate(name) && AdapterHasTemplate());
    return (own ? adapter_ : model_) / name;
  }

  // Null unless the model is a GGUF file.
  const std::shared_ptr<const GgufHeader>& gguf() const { return gguf_; }
  bool InGguf(std::string_view name) const {
    return gguf_ && HasTokenizer(*gguf_) && std::ranges::count(kTextFilesOfGguf, name) != 0 &&
           Find(name) == model_ / name;
  }

  // Gives a file other contents, in memory alone.
  void Change(std::string_view name, std::string text) {
    changed_[std::string(name)] = std::move(text);
  }
  const FileContents& changed() const { return changed_; }

  bool Has(std::string_view name) const {
    return changed_.contains(name) || InGguf(name) || FileExists(Find(name));
  }

  // Null if there is no such file.
  Json Read(std::string_view name, size_t max_bytes = kMaxJsonBytes) const {
    if (const auto text = changed_.find(name); text != changed_.end())
      return ParseJson(text->second, Find(name).string());
    return InGguf(name) ? TextFileOfGguf(*gguf_, name) : ReadOptionalJson(Find(name), max_bytes);
  }

  // All that it had before any change.
  NameSet Names() const {
    NameSet names;
    for (const std::string_view name : kTextFilesOfGguf) {
      if (InGguf(name)) names.emplace(name);
    }
    for (const std::filesystem::path& folder : {model_, adapter_}) {
      if (folder.empty()) continue;
      for (const std::string& name : TextFilesIn(folder)) {
        if (FileExists(Find(name))) names.insert(name);
      }
    }
    return names;
  }

  static bool IsTemplate(std::string_view name) {
    return name.find("chat_template") != std::string_view::npos;
  }

 private:
  void ReadWordList() {
    const Json config = ReadOptionalJson(model_ / kConfigFile, kMaxConfigBytes);
    if (JsonView(config, "")["model_type"].json() != "bert") return;
    const Json settings = Read(kTokenizerConfigFile);
    Change(kTokenizerFile,
           JsonText(TokenizerOfWordList(model_ / kWordListFile,
                                        {settings, Find(kTokenizerConfigFile).string()})));
  }

  bool AdapterHasTemplate() const {
    return std::ranges::any_of(TextFilesIn(adapter_), IsTemplate) ||
           ReadOptionalJson(adapter_ / kTokenizerConfigFile).contains("chat_template");
  }

  std::filesystem::path model_;
  io::Rules rules_;
  std::filesystem::path adapter_;
  std::shared_ptr<const GgufHeader> gguf_;
  FileContents changed_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_TEXT_FILES_H_
