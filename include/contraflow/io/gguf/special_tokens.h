// The tokens to which a GGUF file gives a role.

#ifndef CONTRAFLOW_IO_GGUF_SPECIAL_TOKENS_H_
#define CONTRAFLOW_IO_GGUF_SPECIAL_TOKENS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/core/tokens.h"
#include "contraflow/io/gguf/header.h"

namespace contraflow::detail {

inline constexpr std::string_view kGgufTokens = "tokenizer.ggml.tokens";
inline constexpr std::string_view kGgufTemplate = "tokenizer.chat_template";

// The roles of the tokens at which generation stops: the ends of a text, a turn and a message.
inline constexpr std::string_view kGgufEndRoles[] = {"eos", "eot", "eom"};

// By their keys in tokenizer_config.json, in llama.cpp's spelling.
inline constexpr std::pair<const char*, const char*> kGgufWordPieceRoles[] = {
    {"cls_token", "bos"},
    {"sep_token", "seperator"},
    {"unk_token", "unknown"},
    {"pad_token", "padding"},
    {"mask_token", "mask"}};

inline constexpr std::string_view kGgufLowercases = "tokenizer.ggml.normalizer.lowercase";
inline constexpr std::string_view kGgufStripsAccents = "tokenizer.ggml.normalizer.strip_accents";

inline std::string GgufTokenKey(std::string_view role) {
  return Concat("tokenizer.ggml.", role, "_token_id");
}

inline bool UsesSentencePiece(const GgufHeader& header) {
  return header["tokenizer.ggml.model"].Or("") == "llama";
}

// Converters write -1, as an unsigned number, for a token that a model lacks.
inline std::optional<Token> TokenInRole(const GgufHeader& header, std::string_view role) {
  int64_t id = -1;
  if (UsesSentencePiece(header)) {
    if (role == "unknown") id = 0;
    if (role == "bos") id = 1;
    if (role == "eos") id = 2;
  }
  id = header[GgufTokenKey(role)].Or(id);
  if (id < 0 || static_cast<size_t>(id) >= kMaxTokenizerIds) return std::nullopt;
  return static_cast<Token>(id);
}

// As config.json has them.
inline Json SpecialTokenIds(const GgufHeader& header) {
  Json ids = Json::object();
  for (const char* role : {"bos", "eos"}) {
    if (const std::optional<Token> id = TokenInRole(header, role))
      ids[Concat(role, "_token_id")] = *id;
  }
  return ids;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_GGUF_SPECIAL_TOKENS_H_
