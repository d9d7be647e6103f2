// Dot products of a row of f32 with rows of blocks, for decoding. The weights are never expanded: a
// group's levels are multiplied by x, and only their sum by the scale. The zero and the offset
// multiply the sum of the group's x, which all rows share.

#if defined(CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
#undef CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
#else
#define CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/blocks/expand-inl.h"
#include "contraflow/simd/products/lookahead.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// For each group of x, a vector whose lanes add up to its sum: times minus the zero, unless the
// type has offsets instead.
inline void SumGroups(const float* x, size_t depth, const BlockFormat& format, float* sums) {
  const RunTag d;
  const size_t group = format.group;
  const auto factor = hn::Set(d, format.has_offset ? 1.0f : static_cast<float>(-format.zero));
  for (size_t first = 0; first < depth; first += group, sums += hn::Lanes(d)) {
    auto sum = hn::Zero(d);
    for (size_t i = first; i < first + group; i += hn::Lanes(d))
      sum = hn::Add(sum, hn::LoadU(d, x + i));
    hn::StoreU(hn::Mul(sum, factor), d, sums);
  }
}

// `dot` plus the share of the group that begins at element `first`. `x` is that group's.
template <BlockType kType>
HWY_INLINE hn::Vec<RunTag> AddGroupDot(BlockReader<kType> block, size_t first, const float* x,
                                       hn::Vec<RunTag> x_sum, hn::Vec<RunTag> dot) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  const RunTag d;
  auto sum = kFormat.zero == 0 ? hn::Zero(d) : x_sum;
  HWY_UNROLL(8)
  for (size_t i = 0; i < kFormat.group; i += hn::Lanes(d)) {
    const auto levels = block.Levels(first + i / kRunSize * kRunSize, i % kRunSize);
    sum = hn::MulAdd(hn::ConvertTo(d, levels), hn::LoadU(d, x + i), sum);
  }
  if constexpr (kFormat.has_offset) dot = hn::MulAdd(block.Offset(first), x_sum, dot);
  return hn::MulAdd(block.Scale(first), sum, dot);
}

// Two rows at once, which share the loads of x and keep two streams from memory open.
template <BlockType kType>
HWY_NOINLINE void AddDotsOfType(const float* x, const float* x_sums, const StoredMatrix& w,
                                float scale, float* sums) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  constexpr size_t kBytesAhead = 1024;
  const RunTag d;
  const size_t count = w.elements.rows(), half = DivideUp(count, 2), depth = w.elements.cols();
  const size_t skipped = w.first_col / kFormat.size * kFormat.bytes;
  for (size_t j = 0; j < half; ++j) {
    const uint8_t* w0 = RowOfBlocks(w, j) + skipped;
    const uint8_t* w1 = RowOfBlocks(w, std::min(j + half, count - 1)) + skipped;
    const float* x_sum = x_sums;
    auto s0 = hn::Zero(d), s1 = s0;
    for (size_t k = 0; k < depth; k += kFormat.size, w0 += kFormat.bytes, w1 += kFormat.bytes) {
      FetchAhead(w0, kBytesAhead, kFormat.bytes);
      FetchAhead(w1, kBytesAhead, kFormat.bytes);
      HWY_UNROLL(8)
      for (size_t first = 0; first < kFormat.size; first += kFormat.group, x_sum += hn::Lanes(d)) {
        s0 = AddGroupDot<kType>({w0}, first, x + k + first, hn::LoadU(d, x_sum), s0);
        s1 = AddGroupDot<kType>({w1}, first, x + k + first, hn::LoadU(d, x_sum), s1);
      }
    }
    sums[j] += scale * hn::ReduceSum(d, s0);
    if (j + half < count) sums[j + half] += scale * hn::ReduceSum(d, s1);
  }
}

// sums[j] += scale * (x . row j of w), where w is whole blocks. `buffer` is as long as x.
template <class D>
void AddBlockDots(D /*d*/, const float* x, const StoredMatrix& w, float scale, float* buffer,
                  float* sums) {
  SumGroups(x, w.elements.cols(), FormatOf(*w.blocks), buffer);
  VisitBlockType(*w.blocks,
                 [&]<BlockType kType>() { AddDotsOfType<kType>(x, buffer, w, scale, sums); });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
