// The sizes of the blocks that products are cut into, and the buffers that hold them. They are
// known outside any SIMD target, so that a memory plan covers whichever kernel runs.

#ifndef CONTRAFLOW_SIMD_ARGS_PRODUCT_BLOCKS_H_
#define CONTRAFLOW_SIMD_ARGS_PRODUCT_BLOCKS_H_

#include <algorithm>
#include <array>
#include <cstddef>

#include "contraflow/core/buffer.h"
#include "contraflow/core/element.h"
#include "contraflow/simd/args/scratch.h"

namespace contraflow::detail {

// Sizes are in words of 32 bits, each of which holds one or more packed elements.
struct BlockSizes {
  // The row of the table is for this packed type, on targets whose vectors are at least this long.
  ElementType packed;
  size_t vector_bytes;

  size_t depth;            // of one block; changing it changes the order of sums, and so the bits
  size_t packed_b;         // half the second-level cache of such a CPU
  size_t max_cols = 1024;  // of one share
  size_t run_rows = 48;    // of A that are packed at once: whole tiles and whole cache lines
  size_t sums = size_t{128} * 1024;  // in f32, for an output of another type
};

// The first row that fits is taken.
inline constexpr std::array<BlockSizes, 4> kBlockSizes = {{
    {.packed = ElementType::kF32, .vector_bytes = 64, .depth = 384, .packed_b = 131072},
    {.packed = ElementType::kF32, .vector_bytes = 0, .depth = 384, .packed_b = 65536},
    {.packed = ElementType::kBF16, .vector_bytes = 64, .depth = 384, .packed_b = 131072},
    {.packed = ElementType::kBF16, .vector_bytes = 0, .depth = 384, .packed_b = 65536},
}};

// A type without a row does not compile.
constexpr BlockSizes BlockSizesFor(ElementType packed, size_t vector_bytes) {
  size_t row = 0;
  while (kBlockSizes[row].packed != packed || kBlockSizes[row].vector_bytes > vector_bytes) ++row;
  return kBlockSizes[row];
}

// One worker's buffers for a product that packs its operands.
struct PackingScratch {
  static constexpr size_t kMostLanes = 64;  // SVE's longest vector
  static constexpr size_t kMostPerWord = 4;
  static constexpr size_t kStripeRows = 16;  // that are expanded or transposed at once

  PackingScratch(ScratchCursor& scratch, const BlockSizes& blocks)
      : b(scratch.Take(blocks.packed_b)),
        a(scratch.Take(OddLineStride(RoundUp(blocks.run_rows, kMostLanes), sizeof(float)) *
                       OddLineStride(blocks.depth, sizeof(float)))),
        transposing(scratch.Take(kStripeRows * blocks.depth)),
        sums(scratch.Take(blocks.sums)),
        row(scratch.Take(blocks.max_cols)),
        expanded(
            scratch.Take(kStripeRows * std::max(blocks.max_cols, kMostPerWord * blocks.depth))) {}

  float *b, *a, *transposing, *sums, *row, *expanded;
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
