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
#include <utility>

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

// The x for bytes that are multiplied whole, which saves masking their lower halves:
//   a low + b high = a (low + 16 high) + (b - 16 a) high
inline const float* ForBothNibbles(const float* x, size_t depth, float* to) {
  const RunTag d;
  for (size_t first = 0; first < depth; first += 2 * kRunSize) {
    for (size_t i = first; i < first + kRunSize; i += hn::Lanes(d)) {
      const auto a = hn::LoadU(d, x + i), b = hn::LoadU(d, x + i + kRunSize);
      hn::StoreU(a, d, to + i);
      hn::StoreU(hn::NegMulAdd(a, hn::Set(d, 16), b), d, to + i + kRunSize);
    }
  }
  return to;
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
    const auto levels = BlockReader<kType>::kTwoNibbles && i < kRunSize
                            ? block.BothNibbles(i)
                            : block.Levels(first + i / kRunSize * kRunSize, i % kRunSize);
    sum = hn::MulAdd(hn::ConvertTo(d, levels), hn::LoadU(d, x + i), sum);
  }
  if constexpr (kFormat.has_offset) dot = hn::MulAdd(block.Offset(first), x_sum, dot);
  return hn::MulAdd(block.Scale(first), sum, dot);
}

// Of the rows `first_row`, `first_row + step` and so on, one for each of `dots`, as far as w has
// them.
template <BlockType kType, size_t... kRow, class... Dots>
HWY_INLINE void AddDotsOfRows(const float* x, const float* x_sum, const StoredMatrix& w,
                              size_t first_row, size_t step, float scale, float* sums,
                              std::index_sequence<kRow...> /*rows*/, Dots... dots) {
  constexpr BlockFormat kFormat = kFormatOf<kType>;
  constexpr size_t kBytesAhead = 1024;
  const RunTag d;
  const HalfValues& halves = HalfValues::Get();
  const size_t count = w.elements.rows();
  const uint8_t* const rows[] = {RowOfBlocks(w, std::min(first_row + kRow * step, count - 1))...};
  size_t at = w.first_col / kFormat.size * kFormat.bytes;
  for (const float* end = x + w.elements.cols(); x != end; x += kFormat.size, at += kFormat.bytes) {
    (FetchAhead(rows[kRow] + at, kBytesAhead, kFormat.bytes), ...);
    HWY_UNROLL(8)
    for (size_t first = 0; first < kFormat.size; first += kFormat.group, x_sum += hn::Lanes(d)) {
      ((dots = AddGroupDot<kType>({rows[kRow] + at, halves}, first, x + first, hn::LoadU(d, x_sum),
                                  dots)),
       ...);
    }
  }
  const float totals[] = {hn::ReduceSum(d, dots)...};
  for (size_t i = 0; i < sizeof...(dots) && first_row + i * step < count; ++i)
    sums[first_row + i * step] += scale * totals[i];
}

// Several rows at once, which share the loads of x and keep as many streams from memory open.
template <BlockType kType, size_t... kRow>
HWY_NOINLINE void AddDotsOfType(const float* x, const float* x_sums, const StoredMatrix& w,
                                float scale, float* sums, std::index_sequence<kRow...> rows) {
  const size_t step = DivideUp(w.elements.rows(), rows.size());
  for (size_t row = 0; row < step; ++row) {
    AddDotsOfRows<kType>(x, x_sums, w, row, step, scale, sums, rows,
                         (static_cast<void>(kRow), hn::Zero(RunTag()))...);
  }
}

// sums[j] += scale * (x . row j of w), where w is whole blocks. `buffer` is twice as long as x.
template <class D>
void AddBlockDots(D /*d*/, const float* x, const StoredMatrix& w, float scale, float* buffer,
                  float* sums) {
  const size_t depth = w.elements.cols();
  SumGroups(x, depth, FormatOf(*w.blocks), buffer);
  VisitBlockType(*w.blocks, [&]<BlockType kType>() {
    if constexpr (BlockReader<kType>::kTwoNibbles) x = ForBothNibbles(x, depth, buffer + depth);
    // The other types are no faster with four rows.
    constexpr size_t kRows = BlockReader<kType>::kTwoNibbles ? 4 : 2;
    AddDotsOfType<kType>(x, buffer, w, scale, sums, std::make_index_sequence<kRows>());
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_BLOCKS_BLOCK_DOTS_INL_H_
