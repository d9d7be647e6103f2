// Everything that a tokenizer knows, and the encoder that runs it on text which comes in parts.

#ifndef CONTRAFLOW_IO_TOKENIZER_PIPELINE_H_
#define CONTRAFLOW_IO_TOKENIZER_PIPELINE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/tokens.h"
#include "contraflow/io/tokenizer/decoding.h"
#include "contraflow/io/tokenizer/stage.h"

namespace contraflow::detail {

class TextFiles;

struct Pipeline {
  struct Entry {
    std::string text;  // as the vocabulary spells it; empty for an unused id
    bool special = false;
  };

  // What the stages do, as far as another format has to be told.
  struct Recipe {
    std::vector<std::string> splits;  // the patterns, in order
    bool composes = false;            // to NFC
    bool prefixes_space = false;
    bool byte_level = false;
    bool word_pieces = false;
    bool lowercases = false;
    bool strips_accents = false;
    std::map<Token, std::string> added;  // as they are written in a text
  };

  // What a token stands for within a text.
  std::string Bytes(Token id) const {
    const auto index = static_cast<size_t>(id);
    return index < entries.size() ? decoding.Bytes(entries[index].text, /*is_first=*/false) : "";
  }

  std::string source;
  std::shared_ptr<const TextFiles> files;  // for the chat template
  bool reads_bytes = false;                // and so takes text that is not UTF-8
  std::vector<StageMaker> stages;
  Recipe recipe;
  std::vector<Token> opening;  // what the post-processor puts around a text
  std::vector<Token> closing;
  std::vector<Entry> entries;  // by id
  TokenDecoding decoding;
  size_t vocab_size = 0;  // the model's, which may lack the last added tokens or be padded
  std::vector<Token> end_tokens;
  std::vector<std::string> warnings;
};

class ByteStage final : public Stage {
 public:
  using Stage::Stage;

 private:
  size_t Take(std::string_view text, bool /*ends_piece*/) override {
    for (const char byte : text) encoding().Emit(static_cast<uint8_t>(byte));
    return text.size();
  }
};

inline constexpr size_t kByteVocabSize = 256;

inline Pipeline BytePipeline() {
  Pipeline pipeline;
  pipeline.reads_bytes = true;
  pipeline.stages = {MakerOf<ByteStage>()};
  pipeline.vocab_size = kByteVocabSize;
  for (size_t byte = 0; byte < kByteVocabSize; ++byte) {
    pipeline.entries.push_back({std::string(1, static_cast<char>(byte))});
  }
  return pipeline;
}

// Encodes one text after another, and remembers words between them. Text must be valid UTF-8.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, std::string source) : chain_(pipeline.stages, encoding_) {
    encoding_.source = std::move(source);
  }

  // The ids so far. The caller may add to them between texts, and take them at any time.
  std::vector<Token>& ids() { return encoding_.ids; }

  // Says that the next text goes on from an earlier one, as a completion does from its prompt.
  void Continue() { encoding_.continues = true; }

  void Write(std::string_view part) { chain_.Push(part, false); }

  void Finish(std::string_view last_part) {
    chain_.Push(last_part, true);
    encoding_.at_start = true;
    encoding_.continues = false;
  }

  void Add(const std::vector<Token>& more) { ids().insert(ids().end(), more.begin(), more.end()); }

 private:
  Encoding encoding_;
  Chain chain_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_PIPELINE_H_
