// How training arranges its data: examples share rows, and each epoch visits the rows in a new
// order.

#ifndef CONTRAFLOW_IO_DATASET_PACKING_H_
#define CONTRAFLOW_IO_DATASET_PACKING_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "contraflow/core/random.h"
#include "contraflow/io/dataset/sequences.h"

namespace contraflow::detail {

// Element `index` of a random order of [0, size), in constant time and memory: a Feistel network
// permutes a power of four, and is applied again while the result is too large.
inline uint64_t Permuted(uint64_t index, uint64_t size, Random random) {
  const auto half_bits = static_cast<unsigned>(std::bit_width(size) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  constexpr uint64_t kRounds = 8;
  do {
    uint64_t high = index >> half_bits;
    uint64_t low = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      high = std::exchange(low, high ^ (random.Bits(low * kRounds + round) & mask));
    }
    index = high << half_bits | low;
  } while (index >= size);
  return index;
}

// Rows of at most `capacity` tokens, each a linked list of examples.
struct PackedRows {
  static constexpr size_t kEnd = SIZE_MAX;

  PackedRows() = default;

  // In random order, each example goes to the fullest row that has room for it. Where the loss is a
  // mean over examples, each has a row of its own, so that all batches hold as many.
  PackedRows(const Sequences& sequences, size_t capacity, Random random)
      : next(sequences.examples(), kEnd) {
    std::multimap<size_t, size_t> rows_by_room;
    for (size_t i = 0; i < next.size(); ++i) {
      const auto example = static_cast<size_t>(Permuted(i, next.size(), random));
      const size_t length = sequences.ExampleLength(example);
      size_t room = sequences.counts_examples() ? length : capacity;
      const size_t size = room;
      size_t row = first.size();
      if (const auto best = rows_by_room.lower_bound(length); best != rows_by_room.end()) {
        room = best->first;
        row = best->second;
        rows_by_room.erase(best);
      } else {
        first.push_back(kEnd);
      }
      next[example] = std::exchange(first[row], example);
      room -= length;
      if (room > 1) rows_by_room.emplace(room, row);
      fullest = std::max(fullest, size - room);
    }
  }

  std::vector<size_t> first;  // by row
  std::vector<size_t> next;   // by example
  size_t fullest = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_IO_DATASET_PACKING_H_
