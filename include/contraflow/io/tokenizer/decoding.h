// The "decoder" of tokenizer.json, as a function of one token at a time, so that it can stream.

#ifndef CONTRAFLOW_IO_TOKENIZER_DECODING_H_
#define CONTRAFLOW_IO_TOKENIZER_DECODING_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/json.h"
#include "contraflow/io/tokenizer/byte_alphabet.h"
#include "contraflow/io/tokenizer/components.h"
#include "contraflow/io/tokenizer/rewriting.h"

namespace contraflow::detail {

class TokenDecoding {
 public:
  // Tokens are their own bytes.
  TokenDecoding() = default;

  explicit TokenDecoding(const JsonView& decoder) : separates_tokens_(!decoder.present()) {
    bool fused = false;  // later steps would see the whole text as one token
    for (const Component& step : Components(decoder, "decoders")) {
      const bool sees_tokens = !fused && !falls_back_;
      if (step.type == "Replace" && sees_tokens) {
        const std::string to = OneCharacter(step.json["content"]);
        replacements_.push_back({ReplacedCharacter(step.json), to, to});
      } else if (step.type == "Metaspace" && !fused) {
        replacements_.push_back({OneCharacter(step.json["replacement"]), " ",
                                 PrependScheme(step.json) == "never" ? " " : ""});
      } else if (step.type == "ByteLevel" && sees_tokens) {
        byte_level_ = fused = true;
      } else if (step.type == "ByteFallback" && sees_tokens) {
        falls_back_ = true;
      } else if (step.type == "WordPiece" && sees_tokens && !inner_prefix_) {
        inner_prefix_ = step.json["prefix"].As<std::string>();
        tidies_ = step.json["cleanup"].Or(true);
      } else if (step.type == "Fuse") {
        fused = true;
      } else if (step.type == "Strip" && fused && stripped_spaces_ == 0) {
        if (step.json["content"].As<std::string>() != " ") step.json["content"].Expected("a space");
        if (step.json["stop"].Or(0) != 0) step.json["stop"].Expected("0");
        stripped_spaces_ = step.json["start"].As<size_t>();
      } else {
        step.json.Refuse("has the type ", Quoted(step.type), ", which is not supported there");
      }
    }
  }

  // How many spaces at the start of the whole text are dropped.
  size_t stripped_spaces() const { return stripped_spaces_; }

  std::string Bytes(std::string token, bool is_first) const {
    if (separates_tokens_) return is_first ? token : ' ' + token;
    for (const Replacement& r : replacements_) {
      token = ReplaceAll(token, r.from, is_first ? r.to_in_first_token : r.to);
    }
    if (inner_prefix_) return is_first ? token : AfterAnotherPiece(token);
    if (byte_level_) return BytesOfLetters(token).value_or(token);
    const std::optional<char> byte = falls_back_ ? ByteOfFallbackToken(token) : std::nullopt;
    return byte ? std::string(1, *byte) : token;
  }

 private:
  struct Replacement {
    std::string from;
    std::string to;
    std::string to_in_first_token;
  };

  std::string AfterAnotherPiece(const std::string& token) const {
    if (inner_prefix_ && token.starts_with(*inner_prefix_))
      return token.substr(inner_prefix_->size());
    constexpr std::string_view kAttached[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    const auto begins = [&](std::string_view start) { return token.starts_with(start); };
    return tidies_ && std::ranges::any_of(kAttached, begins) ? token : ' ' + token;
  }

  std::vector<Replacement> replacements_;
  std::optional<std::string> inner_prefix_;  // of word pieces
  bool tidies_ = false;
  bool separates_tokens_ = false;
  bool byte_level_ = false;
  bool falls_back_ = false;
  size_t stripped_spaces_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_DECODING_H_
