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

// For each group of x, a vector whose lanes add up to its sum.
inline void SumGroups(const float* x, size_t depth, size_t group, float* sums) {
  const RunTag d;
  for (size_t first = 0; first < depth; first += group, sums += hn::Lanes(d)) {
    auto sum = hn::Zero(d);
    for (size_t i = first; i < first + group; i += hn::Lanes(d))
      sum = hn::Add(sum, hn::LoadU(d, x + i));
    hn::StoreU(sum, d, sums);
  }
}

// `dot` plus the share of the group that begins at element `first`. `x` is that group's.
template <BlockType kType>
HWY_INLINE hn::Vec<RunTag> AddGroupDot(BlockReader<kType> block, size_t first, const float* x,
                                       hn::Vec<RunTag> x_sum, hn::Vec<RunTag> dot) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  const RunTag d;
  auto sum = kFormat.zero == 0 ? hn::Zero(d) : hn::Mul(x_sum, hn::Set(d, -kFormat.zero));
  HWY_UNROLL(8)
  for (size_t i = 0; i < kFormat.group; i += hn::Lanes(d)) {
    const auto levels = block.Levels(first + i / kRunSize * kRunSize, i % kRunSize);
    sum = hn::MulAdd(hn::ConvertTo(d, levels), hn::LoadU(d, x + i), sum);
  }
  if constexpr (kFormat.has_offset) dot = hn::MulAdd(block.Offset(first), x_sum, dot);
  return hn::MulAdd(block.Scale(first), sum, dot);
}

template <BlockType kType>
HWY_NOINLINE void AddDotsOfType(const float* x, const float* x_sums, const StoredMatrix& w,
                                float scale, float* sums) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  const RunTag d;
  const size_t count = w.elements.rows(), half = DivideUp(count, 2);
  const size_t groups = w.elements.cols() / kFormat.group;
  constexpr size_t kGroups = kFormat.size / kFormat.group;
  for (size_t j = 0; j < half; ++j) {
    const size_t skipped = w.first_col / kFormat.size * kFormat.bytes;
    const uint8_t* w0 = RowOfBlocks(w, j) + skipped;
    const uint8_t* w1 = RowOfBlocks(w, std::min(j + half, count - 1)) + skipped;
    auto s0 = hn::Zero(d), s1 = s0;
    for (size_t group = 0; group < groups; ++group) {
      const size_t block = group / kGroups * kFormat.bytes, first = group % kGroups * kFormat.group;
      const auto x_sum = hn::LoadU(d, x_sums + group * hn::Lanes(d));
      FetchAhead(w0 + group * kFormat.bytes / kGroups, 1024, 1);
      FetchAhead(w1 + group * kFormat.bytes / kGroups, 1024, 1);
      s0 = AddGroupDot<kType>({w0 + block}, first, x + group * kFormat.group, x_sum, s0);
      s1 = AddGroupDot<kType>({w1 + block}, first, x + group * kFormat.group, x_sum, s1);
    }
    sums[j] += scale * hn::ReduceSum(d, s0);
    if (j + half < count) sums[j + half] += scale * hn::ReduceSum(d, s1);
  }
}

// sums[j] += scale * (x . row j of w), where w is whole blocks. `buffer` is as long as x.
template <class D>
void AddBlockDots(D /*d*/, const float* x, const StoredMatrix& w, float scale, float* buffer,
                  float* sums) {
  SumGroups(x, w.elements.cols(), FormatOf(*w.blocks).group, buffer);
  VisitBlockType(*w.blocks,
                 [&]<BlockType kType>() { AddDotsOfType<kType>(x, buffer, w, scale, sums); });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
