// A JSON line that holds tokens: "input_ids", and the lists with which transformers and TRL say
// what is counted and where packed sequences meet.

#ifndef CONTRAFLOW_IO_DATASET_TOKEN_LINE_H_
#define CONTRAFLOW_IO_DATASET_TOKEN_LINE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/json.h"
#include "contraflow/io/rules.h"

namespace contraflow::detail {

inline constexpr std::string_view kLossMasks[] = {"completion_mask", "assistant_masks"};

class TokenLine {
 public:
  TokenLine(const JsonView& line, size_t vocab_size, io::Rules rules)
      : TokenLine(line, vocab_size) {
    labels_ = line["labels"].present()
                  ? List("labels", vocab_size, Extra::kIgnored, "-100 or " + AnId(vocab_size))
                  : ids_;
    const bool knows_trl = rules != io::Rules::kVersion1;
    if (knows_trl) ApplyMasks(static_cast<Token>(vocab_size));
    DropPadding(ids_);
    DropPadding(labels_);
    lengths_ = knows_trl ? PackedLengths() : std::vector{ids_.size()};
  }

  // The tokens alone, without padding.
  static std::vector<Token> Ids(const JsonView& line, size_t vocab_size) {
    TokenLine tokens(line, vocab_size);
    tokens.DropPadding(tokens.ids_);
    return tokens.ids_;
  }

  void AddTo(Corpus& corpus) const {
    size_t begin = 0;
    for (const size_t length : lengths_) {
      corpus.AddLabelled(std::span(ids_).subspan(begin, length),
                         std::span(labels_).subspan(begin, length));
      begin += length;
    }
  }

  // Whether "position_ids" says more than where each sequence begins.
  bool has_other_positions() const { return has_other_positions_; }

 private:
  // What a list may hold besides small integers.
  enum class Extra : uint8_t { kNothing, kIgnored, kBooleans };

  TokenLine(const JsonView& line, size_t vocab_size)
      : line_(line),
        size_(line["input_ids"].json().size()),
        ids_(List("input_ids", vocab_size, Extra::kNothing, AnId(vocab_size))) {}

  static std::string AnId(size_t vocab_size) {
    return Concat("an id in the model's vocabulary of ", vocab_size);
  }

  // An integer below `limit` for each id; kIgnore, if allowed, is read as `limit`.
  std::vector<Token> List(std::string_view key, size_t limit, Extra extra,
                          std::string_view what) const {
    const JsonView list = line_[key];
    if (!list.json().is_array()) list.Expected("a list");
    if (list.json().size() != size_) {
      list.Refuse("has ", list.json().size(), R"( entries, but "input_ids" has )", size_);
    }
    std::vector<Token> values;
    values.reserve(size_);
    for (const Json& value : list.json()) {
      if (value.is_number_unsigned() && value.get<uint64_t>() < limit) {
        values.push_back(value.get<Token>());
      } else if (extra == Extra::kIgnored && !value.is_number_unsigned() && value == kIgnore) {
        values.push_back(static_cast<Token>(limit));
      } else if (extra == Extra::kBooleans && value.is_boolean()) {
        values.push_back(value.get<bool>() ? 1 : 0);
      } else {
        list.Item(values.size()).Expected(what);
      }
    }
    return values;
  }

  std::vector<Token> Mask(std::string_view key) const {
    return List(key, 2, Extra::kBooleans, "0 or 1");
  }

  void ApplyMasks(Token ignored) {
    for (const std::string_view key : kLossMasks) {
      if (!line_[key].present()) continue;
      const std::vector<Token> mask = Mask(key);
      for (size_t i = 0; i < size_; ++i) {
        if (mask[i] == 0) labels_[i] = ignored;
      }
    }
  }

  void DropPadding(std::vector<Token>& values) const {
    if (!line_["attention_mask"].present()) return;
    const std::vector<Token> mask = Mask("attention_mask");
    size_t kept = 0;
    for (size_t i = 0; i < size_; ++i) {
      if (mask[i] != 0) values[kept++] = values[i];
    }
    values.resize(kept);
  }

  std::vector<size_t> PackedLengths() {
    if (const JsonView stated = line_["seq_lengths"]; stated.present()) {
      std::vector<size_t> lengths;
      size_t sum = 0;
      for (const JsonView& length : stated.Items())
        sum += lengths.emplace_back(length.InRange<size_t>(0, size_));
      if (sum != ids_.size())
        stated.Refuse("adds up to ", sum, ", but there are ", ids_.size(), " tokens");
      return lengths;
    }
    if (!line_["position_ids"].present()) return {ids_.size()};
    std::vector<Token> positions = List("position_ids", INT32_MAX, Extra::kNothing, "a position");
    DropPadding(positions);
    std::vector<size_t> lengths = {0};
    for (const Token position : positions) {
      if (position == 0 && lengths.back() != 0) lengths.push_back(0);
      has_other_positions_ |= static_cast<size_t>(position) != lengths.back()++;
    }
    return lengths;
  }

  const JsonView& line_;
  size_t size_;
  std::vector<Token> ids_;
  std::vector<Token> labels_;
  std::vector<size_t> lengths_;
  bool has_other_positions_ = false;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_TOKEN_LINE_H_
