// The tokens of data files, in about as little memory as they can take.

#ifndef CONTRAFLOW_IO_DATASET_CORPUS_H_
#define CONTRAFLOW_IO_DATASET_CORPUS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/core/tokens.h"
#include "contraflow/io/dataset/data_options.h"

namespace contraflow::detail {

constexpr uint64_t HashNext(uint64_t hash, uint64_t value) { return Mix64(hash + value + 1); }

// Takes as few bytes for a token as its range needs, and grows in blocks, so that nothing is ever
// held twice.
class TokenStore {
 public:
  // Holds values from 0 to `largest`.
  explicit TokenStore(size_t largest) {
    while (width_ < sizeof(Token) && largest >> (8 * width_) != 0) ++width_;
  }

  size_t size() const { return size_; }
  uint64_t hash() const { return hash_; }

  void Append(Token token) {
    if (size_ % kBlockTokens == 0) blocks_.emplace_back(kBlockTokens * width_);
    uint8_t* bytes = &blocks_.back()[size_++ % kBlockTokens * width_];
    for (size_t i = 0; i < width_; ++i) bytes[i] = static_cast<uint8_t>(token >> (8 * i));
    hash_ = HashNext(hash_, static_cast<uint64_t>(token));
  }

  Token operator[](size_t index) const {
    const uint8_t* bytes = &blocks_[index / kBlockTokens][index % kBlockTokens * width_];
    Token token = 0;
    for (size_t i = 0; i < width_; ++i) token |= bytes[i] << (8 * i);
    return token;
  }

  void Copy(size_t begin, std::span<Token> tokens) const {
    for (Token& token : tokens) token = (*this)[begin++];
  }

 private:
  static constexpr size_t kBlockTokens = size_t{1} << 15;

  size_t width_ = 1;
  size_t size_ = 0;
  uint64_t hash_ = 0;
  std::vector<std::vector<uint8_t>> blocks_;
};

// One record, or one of the sequences that are packed into it.
struct Example {
  bool CountsWithin(size_t length) const { return first_target < std::min<size_t>(size, length); }

  size_t begin = 0;
  uint32_t size = 0;
  uint32_t first_target : 31 = 1;  // the first counted position; `size` or more if there is none
  uint32_t has_labels : 1 = 0;     // they follow the tokens, with `vocab_size` for kIgnore
};

struct Corpus {
  struct File {
    std::string name;
    size_t begin;  // its first token of text, or its first example
  };

  Token Label(const Example& example, size_t position) const {
    if (position < example.first_target) return kIgnore;
    if (!example.has_labels) return tokens[example.begin + position];
    const Token label = tokens[example.begin + example.size + position];
    return static_cast<size_t>(label) == vocab_size ? kIgnore : label;
  }

  // `labels` are aligned with `ids`, and have `vocab_size` for kIgnore.
  void AddLabelled(std::span<const Token> ids, std::span<const Token> labels) {
    size_t first = std::min<size_t>(1, ids.size());
    while (first < ids.size() && static_cast<size_t>(labels[first]) == vocab_size) ++first;
    Add(ids, first);
    if (std::ranges::equal(ids.subspan(first), labels.subspan(first))) return;
    examples.back().has_labels = 1;
    for (const Token label : labels) tokens.Append(label);
  }

  void Add(std::span<const Token> ids, size_t first_target) {
    examples.push_back(Store(ids, first_target));
  }

  Example Store(std::span<const Token> ids, size_t first_target) {
    const Example example = {tokens.size(), static_cast<uint32_t>(ids.size()),
                             static_cast<uint32_t>(std::max<size_t>(first_target, 1)) & INT32_MAX,
                             0};
    for (const Token id : ids) tokens.Append(id);
    return example;
  }

  // Whether example `index` gives a loss if its sequences are cut to `length`.
  bool CountsWithin(size_t index, size_t length) const {
    if (has_classes()) return examples[index].size != 0;
    return examples[index].CountsWithin(length) &&
           (!has_pairs() || rejected[index].CountsWithin(length));
  }

  bool has_pairs() const { return !rejected.empty(); }
  bool has_classes() const { return !class_of.empty(); }

  bool is_text() const { return examples.empty(); }
  size_t size() const { return is_text() ? tokens.size() : examples.size(); }

  std::string source;
  size_t vocab_size;
  TokenStore tokens;
  std::deque<Example> examples = {};

  // By example, in the data that has them.
  std::deque<Example> rejected = {};  // or the positives of anchors
  std::vector<Token> class_of = {};
  std::map<size_t, io::Question> questions = {};

  std::vector<std::string> classes = {};
  std::vector<Token> closing = {};  // a sequence that ends in these still does when it is cut
  bool depends_on_clock = false;    // through a template that writes the date

  // For the user.
  std::vector<File> files = {};
  std::set<std::string> containers = {};
  std::set<std::string> forms = {};  // of the examples
  std::vector<std::string> warnings = {};
  size_t texts_without_end = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_CORPUS_H_
