// What a fine-tune may change about a tokenizer. Each change is made to its files, in memory, so
// that what is trained and what is saved cannot differ.

#ifndef CONTRAFLOW_IO_TOKENIZER_CHANGES_H_
#define CONTRAFLOW_IO_TOKENIZER_CHANGES_H_

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/chat/template_files.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/tokenizer/folder_reader.h"
#include "contraflow/io/utf8.h"

namespace contraflow {
namespace io {

struct TokenizerChanges {
  // Each that is no token yet gets the next free id, the ordinary ones first.
  std::vector<std::string> added_tokens = {};
  std::vector<std::string> special_tokens = {};
  std::string end_token = {};                // the text of a token, which becomes the `eos_token`
  std::filesystem::path chat_template = {};  // a Jinja file, in place of the model's templates
};

}  // namespace io

namespace detail {

// Returns the number of ids that the tokenizer then has.
inline size_t AddTokens(const io::TokenizerChanges& changes, size_t vocab_size, TextFiles& files) {
  Require(files.Has(kTokenizerFile), files.model(), ": tokens can be added only to a ",
          kTokenizerFile, ", and there is none");
  Json tokenizer = files.Read(kTokenizerFile, kMaxTokenizerBytes);
  const Pipeline before = PipelineOf(files, tokenizer, vocab_size);
  Json settings = files.Read(kTokenizerConfigFile);
  Json& own = tokenizer["added_tokens"];
  const auto add = [&](const std::string& text, size_t id, bool special) {
    const auto same = [&](const Json& token) { return token["content"] == text; };
    if (std::any_of(own.begin(), own.end(), same)) return false;
    Json token = {{"content", text},      {"special", special}, {"normalized", false},
                  {"single_word", false}, {"lstrip", false},    {"rstrip", false}};
    if (settings.contains("added_tokens_decoder"))
      settings["added_tokens_decoder"].emplace(Concat(id), token);
    token["id"] = id;
    own.push_back(std::move(token));
    return true;
  };
  // Those that other files add must come first, or the new ones would take their ids.
  for (const auto& [id, text] : before.recipe.added)
    add(text, static_cast<size_t>(id), before.entries[static_cast<size_t>(id)].special);

  size_t ids = before.entries.size();
  for (const auto* texts : {&changes.added_tokens, &changes.special_tokens}) {
    for (const std::string& text : *texts) {
      Require(!text.empty() && ValidUtf8Prefix(text) == text.size(), "cannot add the token ",
              Quoted(text), ": it is empty or not UTF-8");
      const auto known = std::ranges::find(before.entries, text, &Pipeline::Entry::text);
      const bool is_new = known == before.entries.end();
      const size_t id = is_new ? ids : static_cast<size_t>(known - before.entries.begin());
      if (add(text, id, texts == &changes.special_tokens) && is_new) ++ids;
    }
  }
  files.Change(kTokenizerFile, JsonText(tokenizer));
  // An adapter's tokenizer.json hides all of the model's files, so this one must go along.
  if (!settings.is_null()) files.Change(kTokenizerConfigFile, JsonText(settings));
  return ids;
}

inline void SetEndToken(const std::string& text, TextFiles& files) {
  for (const std::string_view name : {kTokenizerConfigFile, kSpecialTokensFile}) {
    Json json = files.Read(name);
    if (json.is_null() && name == kSpecialTokensFile) continue;
    const JsonView named = JsonView(json, files.Find(name).string())["eos_token"];
    if (named.json() == text) continue;
    json["eos_token"] = text;
    files.Change(name, JsonText(json));
  }
}

// Returns the vocabulary that a model then needs.
inline size_t ApplyChanges(const io::TokenizerChanges& changes, size_t vocab_size,
                           TextFiles& files) {
  if (!changes.added_tokens.empty() || !changes.special_tokens.empty())
    vocab_size = std::max(vocab_size, AddTokens(changes, vocab_size, files));
  if (!changes.end_token.empty()) {
    const Pipeline pipeline = ReadPipeline(files, vocab_size, files.rules());
    Encoder encoder(pipeline, "the end token");
    const bool is_text = ValidUtf8Prefix(changes.end_token) == changes.end_token.size();
    if (is_text) encoder.Finish(changes.end_token);
    Require(encoder.ids().size() == 1, "the end token ", Quoted(changes.end_token),
            " is not one token; add it with --add-special-tokens");
    SetEndToken(changes.end_token, files);
  }
  if (!changes.chat_template.empty())
    files.Change(kTemplateFile, ReadTemplateFile(changes.chat_template));
  return vocab_size;
}

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_TOKENIZER_CHANGES_H_
