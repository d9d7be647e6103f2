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

inline std::vector<Token> NamedEndToken(const TextFiles& files, const Pipeline& pipeline) {
  const std::filesystem::path path = files.Find(kTokenizerConfigFile);
  const std::filesystem::path older_path = files.Find(kSpecialTokensFile);
  const Json json = files.Read(kTokenizerConfigFile);
  const Json older =
      files.rules() != io::Rules::kVersion1 ? files.Read(kSpecialTokensFile) : Json();
  const std::string text =
      SpecialTokenText({json, path.string()}, {older, older_path.string()}, "eos_token");
  if (text.empty()) return {};
  Encoder encoder(pipeline, path.string());
  encoder.Finish(text);
  return encoder.ids().size() == 1 ? encoder.ids() : std::vector<Token>();
}

inline std::vector<Token> ReadEndTokens(const TextFiles& files, const Pipeline& pipeline) {
  std::vector<Token> ids = StatedEndTokens(files);
  for (const Token named : NamedEndToken(files, pipeline)) {
    PutFirst(named, ids);
  }
  if (ids.empty()) ids = DefaultEndTokens(files.model());
  // A small config often keeps its family's default, which lies outside its vocabulary.
  std::erase_if(ids, [&](Token id) { return static_cast<size_t>(id) >= pipeline.vocab_size; });
  return ids;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_END_TOKENS_H_
