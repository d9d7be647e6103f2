// The ids at which a model folder says that a text ends.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_END_TOKENS_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_END_TOKENS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/tokens.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/text_files.h"

namespace contraflow::detail {

// "eos_token_id" is one id or a list.
inline std::vector<Token> EndTokensIn(const Json& json, const std::string& source) {
  const JsonView root(json, source);
  const JsonView ids =
      (root["eos_token_id"].present() ? root : root["text_config"])["eos_token_id"];
  if (!ids.present()) return {};
  return ids.json().is_array() ? ids.As<std::vector<Token>>() : std::vector{ids.As<Token>()};
}

// A `role` such as "eos_token" is a token's text, or an object that holds it. As in transformers,
// the older special_tokens_map.json decides, unless tokenizer_config.json lists the added tokens.
inline std::string SpecialTokenText(const JsonView& settings, const JsonView& older,
                                    std::string_view role) {
  const bool overridden = older[role].present() && !settings["added_tokens_decoder"].present();
  const JsonView named = (overridden ? older : settings)[role];
  return (named.json().is_object() ? named["content"] : named).Or("");
}

// The tokenizer's own end token comes first: in an instruction model, that one ends a turn.
inline void PutFirst(Token named, std::vector<Token>& ends) {
  std::erase(ends, named);
  ends.insert(ends.begin(), named);
}

inline std::vector<Token> StatedEndTokens(const TextFiles& files) {
  std::vector<Token> ids = EndTokensIn(files.Read(kGenerationFile, kMaxConfigBytes),
                                       files.Find(kGenerationFile).string());
  if (!ids.empty()) return ids;
  const std::filesystem::path config = files.model() / kConfigFile;
  return EndTokensIn(ReadOptionalJson(config, kMaxConfigBytes), config.string());
}

// What transformers assumes of a config.json that leaves the key out.
inline std::vector<Token> DefaultEndTokens(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kConfigFile;
  const Json json = ReadOptionalJson(path, kMaxConfigBytes);
  if (json.contains("eos_token_id")) return {};
  const std::string type = JsonView(json, path.string())["model_type"].Or("");
  const Family* family = TextFamilyNamed(type);
  if (family == nullptr || JsonView(json, type)["text_config"].json().contains("eos_token_id"))
    return {};
  return EndTokensIn(ParseJson(family->defaults, type), type);
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_END_TOKENS_H_
