// The added tokens that a folder lists: in tokenizer.json, and in the files from which transformers
// adds more.

#ifndef CONTRAFLOW_IO_TOKENIZER_LISTED_TOKENS_H_
#define CONTRAFLOW_IO_TOKENIZER_LISTED_TOKENS_H_

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "contraflow/core/tokens.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/text_files.h"
#include "contraflow/io/tokenizer/vocabulary.h"

namespace contraflow::detail {

struct ListedToken {
  JsonView place;
  std::string text;
  Token stated_id = kNoToken;
  bool special = false;
  bool normalized = false;
  bool strips_left = false;
  bool strips_right = false;
  bool single_word = false;
  bool overrides = false;  // an earlier listing of the same text
};

// From an object with "content" and flags.
inline ListedToken ReadListedToken(const JsonView& json, bool always_special = false) {
  const bool special = always_special || json["special"].Or(false);
  return {.place = json,
          .text = json["content"].As<std::string>(),
          .special = special,
          .normalized = json["normalized"].Or(!special),
          .strips_left = json["lstrip"].Or(false),
          .strips_right = json["rstrip"].Or(false),
          .single_word = json["single_word"].Or(false)};
}

// tokenizer_config.json, and the two older files that its added_tokens_decoder replaces.
class TokenizerSettings {
 public:
  explicit TokenizerSettings(const TextFiles& files) : config_(files, kTokenizerConfigFile) {
    if (config()["added_tokens_decoder"].present()) return;
    special_tokens_map_ = File(files, kSpecialTokensFile);
    added_tokens_ = File(files, "added_tokens.json");
  }

  JsonView config() const { return config_.view(); }

  // In the order in which transformers gives them ids. They refer to this object.
  std::vector<ListedToken> Tokens() const {
    const std::vector<ListedToken> named = NamedTokens();
    std::vector<ListedToken> tokens = NumberedTokens(named);
    tokens.insert(tokens.end(), named.begin(), named.end());
    std::erase_if(tokens, [](const ListedToken& token) { return token.text.empty(); });
    return tokens;
  }

 private:
  struct File {
    File() = default;
    File(const TextFiles& files, std::string_view name)
        : path(files.Find(name).string()), json(files.Read(name)) {}

    JsonView view() const { return {json, path}; }

    std::string path;
    Json json;
  };

  static std::vector<std::string> Keys(const JsonView& object) {
    if (object.present() && !object.json().is_object()) object.Expected("an object");
    std::vector<std::string> keys;
    for (const auto& item : object.json().items()) keys.push_back(item.key());
    return keys;
  }

  // Those with a role, such as eos_token, and then those that are only said to be special.
  std::vector<ListedToken> NamedTokens() const {
    constexpr std::array<std::string_view, 7> kRoles = {
        "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};
    const JsonView map = special_tokens_map_.view();
    std::vector<ListedToken> tokens;
    const auto add = [&](const JsonView& json) {
      if (json.json().is_object()) tokens.push_back(ReadListedToken(json, true));
      if (!json.json().is_string()) return;
      tokens.push_back({.place = json, .text = json.As<std::string>(), .special = true});
    };
    const auto add_role = [&](std::string_view key) {
      add((map.json().contains(key) ? map : config())[key]);
    };
    for (const std::string_view role : kRoles) add_role(role);
    for (const JsonView& file : {config(), map}) {
      for (const std::string& key : Keys(file)) {
        if (key.ends_with("_token")) add_role(key);
      }
    }
    for (const JsonView& file : {config(), map}) {
      for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
        if (file[key].json().is_object()) {
          for (const std::string& role : Keys(file[key])) add(file[key][role]);
        } else {
          for (const JsonView& item : file[key].Items()) add(item);
        }
      }
    }
    return tokens;
  }

  std::vector<ListedToken> NumberedTokens(const std::vector<ListedToken>& named) const {
    NameSet special;
    for (const ListedToken& token : named) special.insert(token.text);
    std::vector<ListedToken> tokens;
    const JsonView decoder = config()["added_tokens_decoder"];
    for (const std::string& key : Keys(decoder)) {
      ListedToken& token = tokens.emplace_back(ReadListedToken(decoder[key]));
      const char* end = key.data() + key.size();
      const std::from_chars_result read = std::from_chars(key.data(), end, token.stated_id);
      if (read.ec != std::errc() || read.ptr != end || token.stated_id < 0) {
        decoder.Refuse("has the key ", Quoted(key), ", which should be an id");
      }
      token.special |= special.contains(token.text);
      token.overrides = true;
    }
    for (const std::string& text : Keys(added_tokens_.view())) {
      const JsonView id = added_tokens_.view()[text];
      tokens.push_back({.place = id,
                        .text = text,
                        .stated_id = id.InRange(Token{0}, static_cast<Token>(kMaxTokenizerIds)),
                        .special = special.contains(text),
                        .normalized = !special.contains(text)});
    }
    std::ranges::stable_sort(tokens, {}, &ListedToken::stated_id);
    return tokens;
  }

  File config_;
  File special_tokens_map_;
  File added_tokens_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_LISTED_TOKENS_H_
