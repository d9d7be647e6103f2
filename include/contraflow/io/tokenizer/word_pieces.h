// The stages of BERT's tokenizers: cleaning text, and cutting words into the longest known pieces.

#ifndef CONTRAFLOW_IO_TOKENIZER_WORD_PIECES_H_
#define CONTRAFLOW_IO_TOKENIZER_WORD_PIECES_H_

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "contraflow/io/tokenizer/stage.h"
#include "contraflow/io/tokenizer/vocabulary.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

struct BertNormalization {
  bool cleans = true;  // drops controls, and makes all white space a space
  bool spaces_ideographs = true;
  bool strips_accents = true;
  bool lowercases = true;
};

class BertNormalizerStage final : public Stage {
 public:
  BertNormalizerStage(Links links, BertNormalization steps) : Stage(links), steps_(steps) {}

 private:
  size_t Take(std::string_view text, bool ends_piece) override {
    normal_.clear();
    for (std::string_view rest = text; !rest.empty();) {
      const Utf8Character character = FirstCharacter(rest);
      Add(static_cast<int32_t>(character.code));
      rest.remove_prefix(character.size);
    }
    Send(normal_, ends_piece);
    return text.size();
  }

  void Add(int32_t code) {
    if (steps_.cleans && IsSpace(code)) code = ' ';
    if (steps_.cleans && IsControl(code)) return;
    const bool apart = steps_.spaces_ideographs && IsIdeograph(code);
    if (apart) normal_ += ' ';
    std::array<int32_t, 4> parts = {code};  // Unicode guarantees that no more are needed
    const auto count =
        steps_.strips_accents
            ? utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr)
            : 1;
    for (const int32_t part : std::span(parts).first(static_cast<size_t>(count))) {
      if (steps_.strips_accents && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      Append(steps_.lowercases ? utf8proc_tolower(part) : part);
      // The one letter whose lower case is two characters.
      if (steps_.lowercases && part == U'İ') Append(0x307);
    }
    if (apart) normal_ += ' ';
  }

  void Append(int32_t code) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    normal_.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
  }

  static bool IsSpace(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return code == '\t' || code == '\n' || code == '\r' || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
  }

  static bool IsControl(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return code == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
  }

  // The blocks that `tokenizers` counts.
  static bool IsIdeograph(int32_t code) {
    constexpr std::pair<int32_t, int32_t> kBlocks[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    return std::ranges::any_of(
        kBlocks, [code](auto block) { return code >= block.first && code <= block.second; });
  }

  BertNormalization steps_;
  std::string normal_;
};

// A word that is too long, or that has a part which no piece matches, is one unknown token.
class WordPieceStage final : public Stage {
 public:
  WordPieceStage(Links links, std::shared_ptr<const Vocabulary> vocabulary)
      : Stage(links), vocabulary_(std::move(vocabulary)) {}

 private:
  size_t Take(std::string_view word, bool ends_piece) override {
    if (!ends_piece) return 0;
    const size_t before = encoding().ids.size();
    const auto characters =
        std::ranges::count_if(word, [](char byte) { return !IsContinuationByte(byte); });
    if (std::cmp_greater(characters, vocabulary_->longest_word()) || !EmitPieces(word)) {
      encoding().ids.resize(before);
      encoding().Emit(vocabulary_->unknown());
    }
    return word.size();
  }

  bool EmitPieces(std::string_view word) {
    for (std::string_view prefix; !word.empty(); prefix = vocabulary_->inner_prefix()) {
      piece_.assign(prefix).append(word);
      Token id = kNoToken;
      while (piece_.size() > prefix.size() && (id = vocabulary_->Find(piece_)) == kNoToken) {
        while (IsContinuationByte(piece_.back())) piece_.pop_back();
        piece_.pop_back();
      }
      if (id == kNoToken) return false;
      encoding().Emit(id);
      word.remove_prefix(piece_.size() - prefix.size());
    }
    return true;
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::string piece_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_WORD_PIECES_H_
