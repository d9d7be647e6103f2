// Which tokens end a text, when the tokenizer has a say too.

#ifndef CONTRAFLOW_IO_TOKENIZER_END_TOKENS_H_
#define CONTRAFLOW_IO_TOKENIZER_END_TOKENS_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "contraflow/core/tokens.h"
#include "contraflow/io/json.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/tokenizer/pipeline.h"

namespace contraflow::detail {

// "eos_token" is a token's text, or an object that holds it.
inline std::vector<Token> NamedEndToken(const std::filesystem::path& path,
                                        const Pipeline& pipeline) {
  const Json json = ReadOptionalJson(path);
  const JsonView named = JsonView(json, path.string())["eos_token"];
  const std::string text = (named.json().is_object() ? named["content"] : named).Or("");
  if (text.empty()) return {};
  Encoder encoder(pipeline, path.string());
  encoder.Finish(text);
  return encoder.ids().size() == 1 ? encoder.ids() : std::vector<Token>();
}

// The tokenizer's own comes first: in an instruction model, that is the one that ends a turn.
inline std::vector<Token> ReadEndTokens(const TextFiles& files, const Pipeline& pipeline) {
  std::vector<Token> ids = StatedEndTokens(files);
  for (const Token named : NamedEndToken(files.Find(kTokenizerConfigFile), pipeline)) {
    std::erase(ids, named);
    ids.insert(ids.begin(), named);
  }
  if (ids.empty()) ids = DefaultEndTokens(files.model());
  // A small config often keeps its family's default, which lies outside its vocabulary.
  std::erase_if(ids, [&](Token id) { return static_cast<size_t>(id) >= pipeline.vocab_size; });
  return ids;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_END_TOKENS_H_
