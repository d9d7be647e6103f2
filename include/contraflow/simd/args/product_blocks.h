// The sizes of the blocks that products are cut into, and the buffers that hold them. They are
// known outside any SIMD target, so that a memory plan covers whichever kernel runs.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCT_BLOCKS_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCT_BLOCKS_H_

#include <algorithm>
#include <array>
#include <cstddef>

#include "contraflow/core/buffer.h"
#include "contraflow/core/precision.h"
#include "contraflow/simd/args/int8_operand.h"
#include "contraflow/simd/args/scratch.h"

namespace contraflow::detail {

// Sizes are in words of 32 bits, each of which holds one or more packed elements.
struct BlockSizes {
  // The row of the table is for this format, on targets whose vectors are at least this long.
  Precision format;
  size_t vector_bytes;

  size_t depth;              // of one block; changing it changes the order of sums, and so the bits
  size_t packed_b = 131072;  // the buffer for a block of B
  size_t usual_cache_bytes = 0;    // the second level of such a CPU, if the system does not say
  size_t max_cols = kMostColumns;  // of one share
  size_t run_rows = 48;  // of A that are packed at once: whole tiles and whole cache lines

  // Three eighths of the second-level cache, so that the next block and some of A fit beside it.
  constexpr size_t RoomForB(size_t cache_bytes) const {
    if (format == Precision::kInt8) return packed_b;
    const size_t words = (cache_bytes != 0 ? cache_bytes : usual_cache_bytes) / sizeof(float);
    return std::clamp(words * 3 / 8, packed_b * 3 / 8, packed_b);
  }

  // These hold for every kernel, so that the terms of a product can share its sums.
  static constexpr size_t kMostColumns = 1024;
  static constexpr size_t kSums = size_t{128} * 1024;  // in f32, for an output of another type
};

// Columns that are rounded to int8 together: a cache line of bf16.
inline constexpr size_t kInt8StripColumns = 32;

// The depth is fixed by the format; this has room for it as 16-bit elements, with the trailers.
// Shares are narrow because A costs no packing, and the next one's weights can then be prefetched.
constexpr BlockSizes Int8Blocks() {
  constexpr size_t kWords = kInt8BlockDepth / 2 + 3 * kTrailerWords, kColumns = 128;
  return {.format = Precision::kInt8,
          .vector_bytes = 0,
          .depth = kWords,
          .packed_b = kWords * kColumns,
          .max_cols = kColumns,
          .run_rows = 24};
}

// The first row that fits is taken.
inline constexpr std::array<BlockSizes, 5> kBlockSizes = {{
    {.format = Precision::kF32, .vector_bytes = 64, .depth = 768, .usual_cache_bytes = 1 << 20},
    {.format = Precision::kF32, .vector_bytes = 0, .depth = 384, .usual_cache_bytes = 1 << 19},
    {.format = Precision::kBF16, .vector_bytes = 64, .depth = 768, .usual_cache_bytes = 1 << 20},
    {.format = Precision::kBF16, .vector_bytes = 0, .depth = 384, .usual_cache_bytes = 1 << 19},
    Int8Blocks(),
}};

// A format without a row does not compile.
constexpr BlockSizes BlockSizesFor(Precision format, size_t vector_bytes) {
  size_t row = 0;
  while (kBlockSizes[row].format != format || kBlockSizes[row].vector_bytes > vector_bytes) ++row;
  return kBlockSizes[row];
}

// One worker's buffers for a product that packs its operands.
struct PackingScratch {
  static constexpr size_t kMostLanes = 64;  // SVE's longest vector
  static constexpr size_t kMostPerWord = 2;
  static constexpr size_t kStripeRows = 16;  // that are expanded or transposed at once

  // The first two are at the same place for every kernel, so the terms of a product can share them.
  PackingScratch(ScratchCursor& scratch, const BlockSizes& blocks)
      : sums(scratch.Take(BlockSizes::kSums)),
        row(scratch.Take(BlockSizes::kMostColumns)),
        b(scratch.Take(blocks.packed_b)),
        a(scratch.Take(WordsOfA(blocks))),
        transposing(scratch.Take(kStripeRows * blocks.depth)),
        expanded(
            scratch.Take(kStripeRows * std::max(blocks.max_cols, kMostPerWord * blocks.depth))) {}

  static constexpr size_t WordsOfA(const BlockSizes& blocks) {
    return OddLineStride(RoundUp(blocks.run_rows, kMostLanes), sizeof(float)) *
           OddLineStride(blocks.depth, sizeof(float));
  }

  // Values on their way to int8. No packed A is in use meanwhile.
  float* rotated() const {
    static_assert(kInt8StripColumns * kInt8BlockDepth <= kMostLanes * Int8Blocks().depth);
    return a;
  }

  float *sums, *row, *b, *a, *transposing, *expanded;
};

// One worker's buffers for a product of few rows, which takes dot products.
struct DotScratch {
  static constexpr size_t kDepth = size_t{16} * 1024;
  static constexpr size_t kStripeRows = 4;  // of weights that are expanded at once

  DotScratch(ScratchCursor& scratch, size_t cols)
      : sums(scratch.Take(cols)),
        x(scratch.Take(kDepth)),
        expanded(scratch.Take(kStripeRows * kDepth)) {}

  float *sums, *x, *expanded;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_PRODUCT_BLOCKS_H_
