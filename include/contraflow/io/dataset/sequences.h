// A part of a corpus, seen as sequences of bounded length.

#ifndef CONTRAFLOW_IO_DATASET_SEQUENCES_H_
#define CONTRAFLOW_IO_DATASET_SEQUENCES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/core/error.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/model/batch.h"

namespace contraflow::detail {

// Tokens [begin, end) of a text, or the examples in those places.
struct CorpusPart {
  size_t size() const { return end - begin; }
  size_t example(size_t place) const { return order ? (*order)[place] : place; }

  std::shared_ptr<const Corpus> corpus;
  size_t begin = 0;
  size_t end = 0;
  std::shared_ptr<const std::vector<size_t>> order = {};  // null: that of the files
};

// `cut` is the beginning of a text of `size` tokens. If that text ends in `closing`, so will `cut`.
void KeepClosing(std::span<const Token> closing, size_t size, const auto& token_at,
                 std::span<Token> cut) {
  if (cut.size() == size || cut.size() <= closing.size()) return;
  for (size_t i = 0; i < closing.size(); ++i) {
    if (token_at(size - closing.size() + i) != closing[i]) return;
  }
  std::ranges::copy(closing, cut.last(closing.size()).begin());
}

class Sequences {
 public:
  Sequences(CorpusPart part, size_t max_length) : part_(std::move(part)) {
    Require(max_length > 0, "the sequence length must be at least 1");
    const Corpus& corpus = *part_.corpus;
    for (const uint64_t value :
         {corpus.tokens.hash(), uint64_t{part_.begin}, uint64_t{part_.end}, uint64_t{max_length}}) {
      fingerprint_ = HashNext(fingerprint_, value);
    }
    if (corpus.is_text()) {
      Require(part_.size() > 1, source(), ": the text is too short; it needs two tokens or more");
      longest_ = std::min(max_length, part_.size());
    } else {
      SelectExamples(max_length);
    }
    inputs_.resize(longest_);
    targets_.resize(longest_);
  }

  const std::string& source() const { return part_.corpus->source; }
  bool is_text() const { return part_.corpus->is_text(); }
  bool has_classes() const { return part_.corpus->has_classes(); }
  // Whether the loss is a mean over examples, and not over tokens.
  bool counts_examples() const { return has_classes() || part_.corpus->has_pairs(); }
  size_t longest() const { return longest_; }
  uint64_t fingerprint() const { return fingerprint_; }

  size_t text_size() const { return part_.size(); }

  // Adds `length` tokens of text. The last predicts the one after it, or is not counted.
  void AddText(size_t begin, size_t length, bool last_is_counted, Batch& batch) {
    const TokenStore& tokens = part_.corpus->tokens;
    const std::span inputs(inputs_.data(), length);
    const std::span targets(targets_.data(), length);
    tokens.Copy(part_.begin + begin, inputs);
    std::copy(inputs.begin() + 1, inputs.end(), targets.begin());
    targets.back() = last_is_counted ? tokens[part_.begin + begin + length] : kIgnore;
    batch.Add(inputs, targets);
  }

  // Examples are numbered among those that have something to count.
  size_t examples() const { return selected_.size(); }
  size_t examples_cut() const { return cut_; }
  size_t examples_skipped() const { return is_text() ? 0 : part_.size() - selected_.size(); }
  // Of both sequences of a pair together.
  size_t ExampleLength(size_t index) const {
    size_t length = 0;
    ForEachSequence(selected_[index], [&](const Example& sequence) { length += Cut(sequence); });
    return length;
  }

  size_t CountedTokensOfExamples() const {
    if (has_classes()) return examples();
    size_t count = 0;
    for (const size_t example : selected_) {
      ForEachSequence(example, [&](const Example& sequence) {
        for (size_t i = 1; i < Cut(sequence); ++i)
          count += part_.corpus->Label(sequence, i) != kIgnore ? 1U : 0U;
      });
    }
    return count;
  }

  // A pair is two sequences. A class is the target of the last token.
  void AddExample(size_t index, Batch& batch) {
    const Corpus& corpus = *part_.corpus;
    ForEachSequence(selected_[index], [&](const Example& sequence) {
      const std::span inputs(inputs_.data(), Cut(sequence));
      const std::span targets(targets_.data(), inputs.size());
      corpus.tokens.Copy(sequence.begin, inputs);
      KeepClosing(
          corpus.closing, sequence.size,
          [&](size_t i) { return corpus.tokens[sequence.begin + i]; }, inputs);
      for (size_t i = 1; i < targets.size(); ++i)
        targets[i - 1] = has_classes() ? kIgnore : corpus.Label(sequence, i);
      targets.back() = has_classes() ? corpus.class_of[selected_[index]] : kIgnore;
      batch.Add(inputs, targets);
    });
  }

 private:
  size_t Cut(const Example& sequence) const { return std::min<size_t>(sequence.size, longest_); }

  template <class Visit>
  void ForEachSequence(size_t example, const Visit& visit) const {
    visit(part_.corpus->examples[example]);
    if (part_.corpus->has_pairs()) visit(part_.corpus->rejected[example]);
  }

  void SelectExamples(size_t max_length) {
    selected_.reserve(part_.size());
    bool any_too_long = false;
    for (size_t place = part_.begin; place < part_.end; ++place) {
      const size_t example = part_.example(place);
      bool too_long = false;
      ForEachSequence(example, [&](const Example& one) { too_long |= one.size > max_length; });
      any_too_long |= too_long;
      if (!part_.corpus->CountsWithin(example, max_length)) continue;
      if (too_long) ++cut_;
      selected_.push_back(example);
      ForEachSequence(example, [&](const Example& sequence) {
        const size_t length = std::min<size_t>(sequence.size, max_length);
        longest_ = std::max(longest_, length);
        for (const size_t value : {sequence.begin, length, size_t{sequence.first_target}})
          fingerprint_ = HashNext(fingerprint_, value);
      });
      if (has_classes())
        fingerprint_ =
            HashNext(fingerprint_, static_cast<uint64_t>(part_.corpus->class_of[example]));
    }
    Require(!selected_.empty(), source(), ": examples ", part_.begin + 1, " to ", part_.end,
            " have no token to count",
            any_too_long ? Concat(" within the sequence length of ", max_length) : "");
  }

  CorpusPart part_;
  std::vector<size_t> selected_;
  size_t cut_ = 0;
  size_t longest_ = 0;
  uint64_t fingerprint_ = 0;
  std::vector<Token> inputs_;
  std::vector<Token> targets_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_SEQUENCES_H_
