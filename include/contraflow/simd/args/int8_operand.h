// The int8 form of an operand. Its depth is cut into blocks. Each row of a block is rotated in
// groups of 64 by a Hadamard matrix, which spreads outliers and leaves dot products as they were,
// and is then rounded with a scale of its own. The right operand first loses its mean, which would
// magnify the left one's errors; the mean times the left one's sum is added back in f32.
//
// A row of a block is stored in 32-bit words:
//
//   16 words for each group   word i holds elements i, i + 16, i + 32 and i + 48
//   a trailer                 the words named below, and unused ones

#ifndef CONTRAFLOW_SIMD_ARGS_INT8_OPERAND_H_
#define CONTRAFLOW_SIMD_ARGS_INT8_OPERAND_H_

#include <cstddef>
#include <cstdint>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

inline constexpr size_t kGroupDepth = 64;
inline constexpr size_t kGroupWords = kGroupDepth / 4;

inline constexpr size_t kScaleWord = 0;
inline constexpr size_t kMeanWord = 1;    // of the right operand; of the left one, the sum
inline constexpr size_t kOffsetWord = 2;  // what the int32 sums lack, if one operand is unsigned
inline constexpr size_t kUsedTrailerWords = 3, kTrailerWords = kFloatsPerLine;

// The same on every target, because it decides what shares a scale.
inline constexpr size_t kInt8BlockDepth = 1536;
static_assert(kInt8BlockDepth * 255 * 127 < INT32_MAX, "a block's sum must fit in int32");

constexpr DepthCut Int8Cut(size_t depth) { return {depth, kInt8BlockDepth, kGroupDepth}; }

// Of one row of one block, without its trailer.
constexpr size_t Int8Words(size_t depth) { return DivideUp(depth, kGroupDepth) * kGroupWords; }

// Of one row of all blocks.
constexpr size_t Int8RowWords(size_t depth) {
  return Int8Words(depth) + Int8Cut(depth).count() * kTrailerWords;
}

constexpr size_t Int8Stride(size_t depth) {
  return OddLineStride(Int8RowWords(depth), sizeof(float));
}

// Where a block lies in such a row, with its trailer.
constexpr Range Int8BlockWords(Range depth, size_t block) {
  const size_t first = Int8Words(depth.begin) + block * kTrailerWords;
  return {first, first + Int8Words(depth.size()) + kTrailerWords};
}

// A right operand that is kept lies in strips of columns, so that a share of a product reads long
// runs of memory. A strip holds each block in turn: its words, its scale and its mean, each for all
// columns of the strip. Its bytes are signed on every target.
inline constexpr size_t kKeptStripColumns = 16, kKeptTrailerWords = 2;

constexpr Range KeptBlockWords(Range depth, size_t block) {
  const size_t first = Int8Words(depth.begin) + block * kKeptTrailerWords;
  return {first * kKeptStripColumns,
          (first + Int8Words(depth.size()) + kKeptTrailerWords) * kKeptStripColumns};
}

// A row for each strip.
inline AnyView KeptStrips(void* memory, size_t depth, size_t cols) {
  const size_t words =
      (Int8Words(depth) + Int8Cut(depth).count() * kKeptTrailerWords) * kKeptStripColumns;
  return {memory, ElementType::kF32, DivideUp(cols, kKeptStripColumns), words, words};
}

enum class Side : uint8_t { kLeft, kRight };

// Activations [tokens, width] that are rounded once, before the products that share them.
struct Int8Operand {
  AnyConstView source = {};
  Side side = Side::kLeft;
  bool along_tokens = false;     // only for a weight's gradient; otherwise the depth is the width
  bool spares_outliers = false;  // rows with a massive element are multiplied in f32 instead

  // The kernel fills these in. Along the tokens, the depth leaves out rows without a gradient.
  AnyView words = {};
  size_t depth = 0;
  bool* spared = nullptr;  // for each row

  size_t rows() const { return along_tokens ? source.cols() : source.rows(); }
  size_t full_depth() const { return along_tokens ? source.rows() : source.cols(); }

  // Gives it memory for rows that lie `stride` words apart, and its full depth.
  Int8Operand& Place(float* memory, size_t stride) {
    depth = full_depth();
    words = {memory, ElementType::kF32, rows(), Int8RowWords(depth), stride};
    return *this;
  }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_INT8_OPERAND_H_
