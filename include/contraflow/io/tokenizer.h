// Text to token ids and back, as a model folder's tokenizer.json says. Needs PCRE2 and utf8proc.

#ifndef CONTRAFLOW_IO_TOKENIZER_H_
#define CONTRAFLOW_IO_TOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/rules.h"
#include "contraflow/io/tokenizer/changes.h"
#include "contraflow/io/tokenizer/end_tokens.h"
#include "contraflow/io/tokenizer/folder_reader.h"
#include "contraflow/io/tokenizer/framing.h"
#include "contraflow/io/tokenizer/pipeline.h"
#include "contraflow/io/tokenizer/reader.h"
#include "contraflow/io/utf8.h"

namespace contraflow {
namespace detail {

struct TokenizerAccess;

// Why a token that the tokenizer gave cannot be used.
inline std::string OutsideVocabulary(const Pipeline& pipeline, Token id) {
  return Concat("the token ", Quoted(pipeline.entries[static_cast<size_t>(id)].text),
                " has the id ", id, ", outside the model's vocabulary of ", pipeline.vocab_size);
}

}  // namespace detail

namespace io {

// In encoding, the tokens that the tokenizer puts around a text, such as <bos>; those written in
// the text are always found. In decoding, all tokens marked special.
enum class SpecialTokens : uint8_t { kInclude, kOmit };

// Immutable, cheap to copy, and safe to use from several threads.
class Tokenizer {
 public:
  // As the `tokenizers` package does. `text` must be UTF-8, unless the model reads bytes.
  std::vector<Token> Encode(std::string_view text,
                            SpecialTokens special = SpecialTokens::kInclude) const {
    const size_t valid = pipeline_->reads_bytes ? text.size() : detail::ValidUtf8Prefix(text);
    detail::Require(valid == text.size(), "Encode: the text is not UTF-8 at byte ", valid);
    detail::Encoder encoder(*pipeline_, "Encode");
    if (special == SpecialTokens::kInclude) encoder.Add(pipeline_->opening);
    encoder.Finish(text);
    if (special == SpecialTokens::kInclude) encoder.Add(pipeline_->closing);
    for (const Token id : encoder.ids()) {
      if (static_cast<size_t>(id) >= pipeline_->vocab_size) {
        detail::Fail(pipeline_->source, ": ", detail::OutsideVocabulary(*pipeline_, id));
      }
    }
    return std::move(encoder.ids());
  }

  // The ids that `text` has in training as a prompt: one <bos> if the tokenizer adds it, whether or
  // not the text has one, and nothing after it.
  std::vector<Token> EncodePrompt(std::string_view text) const {
    std::vector<Token> ids = Encode(text, SpecialTokens::kOmit);
    detail::Framing(*pipeline_).Open(ids);
    return ids;
  }

  // Always valid UTF-8: stray bytes become U+FFFD. Ids without a token give nothing.
  std::string Decode(std::span<const Token> ids,
                     SpecialTokens special = SpecialTokens::kOmit) const;

  // The tokens at which generation stops; possibly none. Training ends completions with the first.
  std::span<const Token> end_tokens() const { return pipeline_->end_tokens; }

  // The rows that a model's embedding needs: those that it has, or more for new tokens.
  size_t vocabulary() const { return pipeline_->vocab_size; }

  // A sentence for each setting of its files that could change ids and is not applied.
  std::span<const std::string> warnings() const { return pipeline_->warnings; }

 private:
  friend detail::TokenizerAccess;
  friend class StreamDecoder;

  explicit Tokenizer(detail::Pipeline pipeline)
      : pipeline_(std::make_shared<const detail::Pipeline>(std::move(pipeline))) {}

  std::shared_ptr<const detail::Pipeline> pipeline_;
};

// Decodes tokens as they are generated. Each part is valid UTF-8, and together they equal Decode.
class StreamDecoder {
 public:
  // Yields what follows `prompt`, with the space between the two that a fresh start would drop.
  explicit StreamDecoder(const Tokenizer& tokenizer, std::span<const Token> prompt = {},
                         SpecialTokens special = SpecialTokens::kOmit)
      : pipeline_(tokenizer.pipeline_),
        special_(special),
        spaces_to_strip_(pipeline_->decoding.stripped_spaces()) {
    for (const Token id : prompt) Push(id);
  }

  // The characters that `id` completes.
  std::string Push(Token id) {
    if (static_cast<size_t>(id) >= pipeline_->entries.size()) return "";
    const detail::Pipeline::Entry& entry = pipeline_->entries[static_cast<size_t>(id)];
    if (entry.text.empty() || (entry.special && special_ == SpecialTokens::kOmit)) return "";
    const std::string bytes = std::exchange(unfinished_, "") +
                              pipeline_->decoding.Bytes(entry.text, std::exchange(first_, false));
    std::string text;
    for (std::string_view rest = bytes; !rest.empty();) {
      const detail::Utf8Character character = detail::FirstCharacter(rest);
      if (character.state == detail::Utf8Character::kUnfinished) {
        unfinished_ = rest;
      } else if (spaces_to_strip_ > 0 && rest[0] == ' ') {
        --spaces_to_strip_;
      } else {
        spaces_to_strip_ = 0;
        text += character.state == detail::Utf8Character::kValid ? rest.substr(0, character.size)
                                                                 : detail::kReplacementCharacter;
      }
      rest.remove_prefix(character.size);
    }
    return text;
  }

  // U+FFFD if the tokens stopped inside a character, and otherwise nothing.
  std::string Finish() {
    return std::string(std::exchange(unfinished_, "").empty() ? "" : detail::kReplacementCharacter);
  }

 private:
  std::shared_ptr<const detail::Pipeline> pipeline_;
  SpecialTokens special_;
  size_t spaces_to_strip_;
  bool first_ = true;
  std::string unfinished_;
};

inline std::string Tokenizer::Decode(std::span<const Token> ids, SpecialTokens special) const {
  StreamDecoder decoder(*this, {}, special);
  std::string text;
  for (const Token id : ids) text += decoder.Push(id);
  return text + decoder.Finish();
}

}  // namespace io

namespace detail {

struct TokenizerAccess {
  static io::Tokenizer Make(Pipeline pipeline) { return io::Tokenizer(std::move(pipeline)); }
  static const Pipeline& PipelineOf(const io::Tokenizer& tokenizer) { return *tokenizer.pipeline_; }
};

}  // namespace detail

namespace io {

struct TokenizerOptions {
  // A PEFT adapter folder. Its own tokenizer and end tokens, if it has any, replace the model's.
  std::filesystem::path adapter = {};
  Rules rules = kLatestRules;
  TokenizerChanges changes = {};
};

// The tokenizer of the model in `folder`, which has `vocab_size` embeddings. Without a
// tokenizer.json, a model with 256 of them reads bytes.
inline Tokenizer LoadTokenizer(const std::filesystem::path& folder, size_t vocab_size,
                               const TokenizerOptions& options = {}) {
  if (!options.adapter.empty()) detail::RequireFolder(options.adapter);
  const auto files = std::make_shared<detail::TextFiles>(folder, options.adapter, options.rules);
  const size_t vocabulary = detail::ApplyChanges(options.changes, vocab_size, *files);
  detail::Pipeline pipeline = detail::ReadPipeline(*files, vocabulary, options.rules);
  pipeline.end_tokens = detail::ReadEndTokens(*files, pipeline);
  pipeline.files = files;
  return detail::TokenizerAccess::Make(std::move(pipeline));
}

}  // namespace io
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_TOKENIZER_H_
