// The tokenizer, chat templates and generation settings that are saved with a model. They are its
// origin's, with one correction: generation must stop at the token with which training ends an
// answer.

#ifndef CONTRAFLOW_IO_MODEL_FOLDER_CARRIED_FILES_H_
#define CONTRAFLOW_IO_MODEL_FOLDER_CARRIED_FILES_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/tokens.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/embedder_files.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/model_folder/origin.h"
#include "contraflow/io/model_folder/text_files.h"

namespace contraflow::detail {

class CarriedFiles {
 public:
  CarriedFiles(const Origin& origin, bool for_adapter)
      : contents_(origin.TextFileContents(for_adapter)) {
    SetEmbedderFiles(origin);
    if (for_adapter && origin.description.family->model_type == "bert") NameTokenizerClass();
    const Json& config = origin.description.json;
    Json generation = Parsed(kGenerationFile);
    const std::vector<Token> of_config = EndTokensIn(config, std::string(kConfigFile));
    // transformers does not look into config.json once there is a generation config.
    const std::vector<Token> stops =
        generation.is_null() ? of_config : EndTokensIn(generation, std::string(kGenerationFile));
    std::vector<Token> ends = stops.empty() ? of_config : stops;
    const std::optional<Token> named = NamedEndToken(origin.rules);
    if (named && static_cast<size_t>(*named) < origin.description.config.vocabulary)
      PutFirst(*named, ends);
    if (ends.empty() || std::ranges::count(stops, ends[0]) != 0) return;
    if (generation.is_null()) {
      for (const char* key : {"bos_token_id", "pad_token_id"}) {
        if (config.contains(key)) generation[key] = config[key];
      }
    }
    generation["eos_token_id"] = ends;
    contents_[std::string(kGenerationFile)] = JsonText(generation);
  }

  const FileContents& contents() const { return contents_; }

 private:
  // transformers would take it from a config.json, which an adapter's folder lacks.
  void NameTokenizerClass() {
    Json settings = Parsed(kTokenizerConfigFile);
    if (!contents_.contains(kTokenizerFile) || settings.contains("tokenizer_class")) return;
    settings["tokenizer_class"] = "BertTokenizer";
    contents_[std::string(kTokenizerConfigFile)] = JsonText(settings);
  }

  // An encoder that classifies nothing is there to embed texts.
  void SetEmbedderFiles(const Origin& origin) {
    const Config& config = origin.description.config;
    const bool embeds = config.bidirectional && origin.classes.empty();
    if (embeds && contents_.contains(kModulesFile)) return;
    for (const std::string_view name : kEmbedderFileNames) contents_.erase(std::string(name));
    if (embeds) contents_.merge(UsualEmbedderFiles(config, PoolingWithoutFiles(origin.gguf())));
  }

  // Null if there is no such file, or it is no object. What is not understood is carried as it is.
  Json Parsed(std::string_view name, const Json::parser_callback_t& keep = nullptr) const {
    const auto found = contents_.find(name);
    if (found == contents_.end()) return {};
    CheckJsonOutline(found->second, name);
    Json json = Json::parse(found->second, keep, /*allow_exceptions=*/false);
    if (!json.is_object()) return {};
    return json;
  }

  // Looked up, not encoded, so that saving needs none of the tokenizer's libraries.
  std::optional<Token> NamedEndToken(io::Rules rules) const {
    const Json settings_json = Parsed(kTokenizerConfigFile);
    const JsonView settings(settings_json, std::string(kTokenizerConfigFile));
    const Json older = rules == io::Rules::kVersion1 ? Json() : Parsed(kSpecialTokensFile);
    const std::string text =
        SpecialTokenText(settings, {older, std::string(kSpecialTokensFile)}, "eos_token");
    if (text.empty()) return {};

    // The rest of the vocabulary would take many times the file's size.
    const auto keep = [&](int depth, Json::parse_event_t event, const Json& key) {
      if (event != Json::parse_event_t::key) return true;
      return depth < 3 ? key != "merges" : key == text || key == "id" || key == "content";
    };
    const Json tokenizer_json = Parsed(kTokenizerFile, keep);
    const JsonView tokenizer(tokenizer_json, std::string(kTokenizerFile));
    for (const JsonView& added : tokenizer["added_tokens"].Items()) {
      if (added["content"].json() == text && added["id"].present()) return added["id"].As<Token>();
    }
    if (const JsonView words = tokenizer["model"]["vocab"]; words.json().contains(text)) {
      return words[text].As<Token>();
    }
    const JsonView listed = settings["added_tokens_decoder"];
    for (const auto& item : listed.json().items()) {
      if (listed[item.key()]["content"].json() != text) continue;
      const Json id = ParseJson(item.key(), settings.source());
      return JsonView(id, settings.source()).As<Token>();
    }
    return {};
  }

  FileContents contents_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_MODEL_FOLDER_CARRIED_FILES_H_
