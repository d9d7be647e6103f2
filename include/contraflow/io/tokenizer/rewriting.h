// The stages that change text without splitting it.

#ifndef CONTRAFLOW_IO_TOKENIZER_REWRITING_H_
#define CONTRAFLOW_IO_TOKENIZER_REWRITING_H_

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/io/tokenizer/byte_alphabet.h"
#include "contraflow/io/tokenizer/stage.h"
#include "contraflow/io/utf8.h"

namespace contraflow::detail {

inline std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

// With LF for each line ending.
inline std::string WithUnixLines(std::string_view text) {
  std::string result = ReplaceAll(text, "\r\n", "\n");
  std::ranges::replace(result, '\r', '\n');
  return result;
}

class ReplaceStage final : public Stage {
 public:
  ReplaceStage(Links links, std::string character, std::string replacement)
      : Stage(links), character_(std::move(character)), replacement_(std::move(replacement)) {}

 private:
  size_t Take(std::string_view text, bool ends_piece) override {
    Send(ReplaceAll(text, character_, replacement_), ends_piece);
    return text.size();
  }

  std::string character_;
  std::string replacement_;
};

// Marks the start of a piece as the start of a word.
class PrefixStage final : public Stage {
 public:
  enum When : uint8_t { kAlways, kIfMissing, kIfMissingAtStart };

  PrefixStage(Links links, std::string prefix, When when)
      : Stage(links), prefix_(std::move(prefix)), when_(when) {}

 private:
  size_t Take(std::string_view text, bool ends_piece) override {
    const bool wanted = encoding().at_start ? !encoding().continues : when_ != kIfMissingAtStart;
    if (wanted && !piece_is_open() && !text.empty() &&
        (when_ == kAlways || !text.starts_with(prefix_))) {
      Send(prefix_ + std::string(text), ends_piece);
    } else {
      Send(text, ends_piece);
    }
    return text.size();
  }

  std::string prefix_;
  When when_;
};

class ByteLevelStage final : public Stage {
 public:
  using Stage::Stage;

 private:
  size_t Take(std::string_view text, bool ends_piece) override {
    letters_.clear();
    AppendByteLetters(text, letters_);
    Send(letters_, ends_piece);
    return text.size();
  }

  std::string letters_;
};

// Unicode's normalization form C.
class NfcStage final : public Stage {
 public:
  using Stage::Stage;

 private:
  size_t Take(std::string_view text, bool ends_piece) override {
    normal_.clear();
    size_t begin = 0;
    for (size_t at = 0; at < text.size();) {
      const Utf8Character character = FirstCharacter(text.substr(at));
      if (StandsApart(character.code)) {
        AppendNormalized(text.substr(begin, at - begin));
        begin = at;
      }
      at += character.size;
    }
    if (ends_piece) AppendNormalized(text.substr(std::exchange(begin, text.size())));
    Send(normal_, ends_piece);
    return begin;
  }

  // Some characters that never combine with what precedes them: Latin, ideographs, and U+11A7,
  // which utf8proc 2.8 would swallow after a Hangul syllable.
  static bool StandsApart(char32_t code) {
    return code < 0x300 || (code >= 0x4E00 && code <= 0x9FFF) || code == 0x11A7;
  }

  // Not utf8proc_map, which sorts a run of marks in quadratic time.
  void AppendNormalized(std::string_view text) {
    if (text.size() <= 1) {
      normal_ += text;
      return;
    }
    constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    codes_.clear();
    while (!text.empty()) {
      const Utf8Character character = FirstCharacter(text);
      std::array<int32_t, 4> parts{};  // Unicode guarantees that no more are needed
      const auto count = utf8proc_decompose_char(static_cast<int32_t>(character.code), parts.data(),
                                                 parts.size(), kOptions, nullptr);
      codes_.insert(codes_.end(), parts.begin(), parts.begin() + count);
      text.remove_prefix(character.size);
    }
    SortMarks();
    const auto count = static_cast<utf8proc_ssize_t>(codes_.size());
    codes_.push_back(0);  // room for the terminator that utf8proc writes
    const auto bytes = static_cast<size_t>(utf8proc_reencode(codes_.data(), count, kOptions));
    normal_.append(reinterpret_cast<const char*>(codes_.data()), bytes);
  }

  void SortMarks() {
    const auto order = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
    for (auto run = codes_.begin(); run != codes_.end();) {
      const auto end = std::find_if(run + 1, codes_.end(), [&](int32_t c) { return !order(c); });
      if (end - run > 1) std::ranges::stable_sort(run, end, {}, order);
      run = end;
    }
  }

  std::string normal_;
  std::vector<int32_t> codes_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_TOKENIZER_REWRITING_H_
