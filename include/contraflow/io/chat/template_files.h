// A model's chat templates, wherever its files keep them.

#ifndef CONTRAFLOW_IO_CHAT_TEMPLATE_FILES_H_
#define CONTRAFLOW_IO_CHAT_TEMPLATE_FILES_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/tokenizer/rewriting.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline std::string ReadTemplateFile(const std::filesystem::path& path) {
  std::string text = ReadFile(path, kMaxTemplateBytes);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return WithUnixLines(text);
}

// By name. As in transformers, files of templates hide those in tokenizer_config.json.
inline std::map<std::string, std::string> ChatTemplates(const TextFiles& files) {
  if (const auto given = files.changed().find(kTemplateFile); given != files.changed().end())
    return {{"default", given->second}};
  std::map<std::string, std::string> templates;
  for (const std::string& name : files.Names()) {
    if (!name.ends_with(".jinja")) continue;
    const bool named = name.starts_with(kTemplateFolder);
    templates[named ? std::filesystem::path(name).stem().string() : "default"] =
        ReadTemplateFile(files.Find(name));
  }
  for (const std::string_view name : {kTokenizerConfigFile, kOlderTemplateFile}) {
    if (!templates.empty()) break;
    const Json json = files.Read(name);
    const JsonView stated = JsonView(json, files.Find(name).string())["chat_template"];
    if (stated.json().is_string()) return {{"default", stated.As<std::string>()}};
    for (const JsonView& item : stated.Items())
      templates[item["name"].As<std::string>()] = item["template"].As<std::string>();
  }
  return templates;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_CHAT_TEMPLATE_FILES_H_
