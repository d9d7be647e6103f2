// A data set as batches: in the file's order for evaluation, and shuffled and packed for training.

#ifndef CONTRAFLOW_IO_DATASET_BATCHES_H_
#define CONTRAFLOW_IO_DATASET_BATCHES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/core/error.h"
#include "contraflow/core/random.h"
#include "contraflow/io/dataset/loading.h"
#include "contraflow/io/dataset/packing.h"
#include "contraflow/io/dataset/sequences.h"
#include "contraflow/model/batch.h"
#include "contraflow/train/batch_source.h"

namespace contraflow::io {

struct BatchShape {
  size_t sequences = 1;  // or pairs of them
  size_t length = 0;  // text is divided into sequences of this length, and examples are cut to it
};

// What both orders share. Their limits() are those of the data, which may lie well below the shape.
// Data with nothing to count is refused. Fill allocates only to reserve a new batch.
class DatasetBatches : public BatchSource {
 public:
  uint64_t batches_per_epoch() const final { return (rows_ - 1) / rows_per_batch_ + 1; }
  BatchLimits limits() const final { return limits_; }

  // Those that are used; 0 for text.
  size_t examples() const { return sequences_.examples(); }

  // The tokens whose loss counts, in one pass over the data.
  size_t counted_tokens() const {
    return sequences_.is_text() ? counted_text_ : sequences_.CountedTokensOfExamples();
  }

  // Examples that are used, but were longer than the shape allows and lost their end.
  size_t examples_cut() const { return sequences_.examples_cut(); }

  // Examples left out because no token of theirs is counted, perhaps after the cut.
  size_t examples_skipped() const { return sequences_.examples_skipped(); }

 private:
  friend class SequentialBatches;
  friend class ShuffledBatches;

  DatasetBatches(const Dataset& data, BatchShape shape)
      : sequences_(data.part_, shape.length), rows_per_batch_(shape.sequences) {
    detail::Require(shape.sequences > 0, "a batch must hold at least one sequence");
  }

  detail::Sequences sequences_;
  size_t rows_per_batch_;
  size_t rows_ = 0;  // in an epoch
  size_t counted_text_ = 0;
  BatchLimits limits_;
};

// For evaluation: every sequence once an epoch, in the file's order. Each is scored on its own, so
// its first token is not predicted.
class SequentialBatches final : public DatasetBatches {
 public:
  SequentialBatches(const Dataset& data, BatchShape shape) : DatasetBatches(data, shape) {
    const size_t length = sequences_.longest();
    detail::Require(length > 1 || sequences_.has_classes(), sequences_.source(),
                    ": sequences of one token have nothing to count");
    // A lone last token predicts nothing.
    rows_ = data.is_text() ? (data.size() - 2) / length + 1 : sequences_.examples();
    limits_.sequence_length = length;
    size_t tokens = 0;
    for (size_t row = 0; row < rows_; ++row) {
      counted_text_ += Length(row) - 1;
      tokens = (row % rows_per_batch_ == 0 ? 0 : tokens) + Length(row);
      limits_.tokens = std::max(limits_.tokens, tokens);
    }
  }

  void Fill(uint64_t index, Batch& batch) override {
    batch.Clear();
    batch.Reserve(limits_.tokens);
    const size_t first = static_cast<size_t>(index % batches_per_epoch()) * rows_per_batch_;
    for (size_t row = first; row < rows_ && row - first < rows_per_batch_; ++row) {
      if (sequences_.is_text()) {
        sequences_.AddText(row * sequences_.longest(), Length(row), false, batch);
      } else {
        sequences_.AddExample(row, batch);
      }
    }
  }

  uint64_t fingerprint() const override {
    return detail::HashNext(sequences_.fingerprint(), rows_per_batch_);
  }

 private:
  size_t Length(size_t row) const {
    if (!sequences_.is_text()) return sequences_.ExampleLength(row);
    return std::min(sequences_.longest(), sequences_.text_size() - row * sequences_.longest());
  }
};

// For training: an endless stream of rows of up to `shape.length` tokens, in a new order each
// epoch. A row is a window of text, or several short examples kept apart. The stream does not
// depend on `shape.sequences`, so n consecutive batches equal one that is n times as large.
class ShuffledBatches final : public DatasetBatches {
 public:
  ShuffledBatches(const Dataset& data, BatchShape shape, uint64_t seed)
      : DatasetBatches(data, shape), random_(Random(seed).Fork("data")) {
    if (data.is_text()) {
      const size_t length = std::min(sequences_.longest(), data.size() - 1);
      rows_ = (data.size() - 2) / length + 1;
      counted_text_ = data.size() - 1;
      limits_ = {detail::CheckedProduct(shape.sequences, length), length};
    } else {
      packed_ = detail::PackedRows(sequences_, shape.length, random_.Fork("packing"));
      rows_ = packed_.first.size();
      limits_ = {detail::CheckedProduct(shape.sequences, packed_.fullest), sequences_.longest()};
    }
  }

  void Fill(uint64_t index, Batch& batch) override {
    batch.Clear();
    batch.Reserve(limits_.tokens);
    for (size_t i = 0; i < rows_per_batch_; ++i) {
      const uint64_t place = index * rows_per_batch_ + i;
      const Random epoch = random_.Fork(place / rows_);
      const auto row = static_cast<size_t>(detail::Permuted(place % rows_, rows_, epoch));
      if (sequences_.is_text()) {
        AddWindow(row, epoch.Fork("offset"), batch);
      } else {
        AddPackedRow(row, batch);
      }
    }
  }

  uint64_t fingerprint() const override {
    return random_.Bits(detail::HashNext(sequences_.fingerprint(), rows_per_batch_));
  }

 private:
  // Windows tile the text as a ring from a random offset, so every token is a target in each
  // epoch. One that passes the end goes on from the start as a second sequence.
  void AddWindow(size_t row, Random offset, Batch& batch) {
    const size_t ring = sequences_.text_size() - 1;
    const size_t length = limits_.sequence_length;
    const size_t begin = (static_cast<size_t>(offset.Below(0, ring)) + row * length) % ring;
    const size_t before_end = std::min(length, ring - begin);
    sequences_.AddText(begin, before_end, true, batch);
    if (before_end < length) sequences_.AddText(0, length - before_end, true, batch);
  }

  void AddPackedRow(size_t row, Batch& batch) {
    for (size_t i = packed_.first[row]; i != detail::PackedRows::kEnd; i = packed_.next[i]) {
      sequences_.AddExample(i, batch);
    }
  }

  Random random_;
  detail::PackedRows packed_;
};

}  // namespace contraflow::io

#endif  // CONTRAFLOW_IO_DATASET_BATCHES_H_
