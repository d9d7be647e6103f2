// What a program sees of a corpus.

#ifndef CONTRAFLOW_IO_DATASET_DATASET_H_
#define CONTRAFLOW_IO_DATASET_DATASET_H_

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "contraflow/io/dataset/sequences.h"

namespace contraflow {
namespace detail {
struct DatasetAccess;
}  // namespace detail

namespace io {

// The tokens of files, or of a part of them. Immutable and cheap to copy.
class Dataset {
 public:
  // One run of text, as opposed to separate examples.
  bool is_text() const { return part_.corpus->is_text(); }

  // The number of tokens of text, or of examples. A pair of answers is one example.
  size_t size() const { return part_.size(); }

  // For a person: "plain text", or such as "JSON Lines of prompt and completion".
  std::string format() const {
    if (is_text()) return "plain text";
    return Joined(part_.corpus->containers) + " of " + Joined(part_.corpus->forms);
  }

  // A sentence for each thing in the files, or in the tokenizer's, that may not be read as meant.
  std::span<const std::string> warnings() const { return part_.corpus->warnings; }

  // The names of the classes, by number. Empty unless it was read for a classifier.
  const std::vector<std::string>& classes() const { return part_.corpus->classes; }

  // Of the examples that have a prompt and an answer. It needs DataOptions::keeps_questions.
  std::vector<Question> Questions() const {
    std::vector<Question> questions;
    for (size_t i = part_.begin; i < part_.end && !is_text(); ++i) {
      const auto found = part_.corpus->questions.find(part_.example(i));
      if (found != part_.corpus->questions.end() && found->second.answer)
        questions.push_back(found->second);
    }
    return questions;
  }

 private:
  friend detail::DatasetAccess;
  friend class DatasetBatches;

  explicit Dataset(detail::CorpusPart part) : part_(std::move(part)) {}

  static std::string Joined(const std::set<std::string>& names) {
    std::string text;
    for (const std::string& name : names) detail::AppendListed(text, name);
    return text;
  }

  detail::CorpusPart part_;
};

}  // namespace io

namespace detail {

struct DatasetAccess {
  static io::Dataset Make(CorpusPart part) { return io::Dataset(std::move(part)); }
  static const CorpusPart& PartOf(const io::Dataset& data) { return data.part_; }
};

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_IO_DATASET_DATASET_H_
