// Rotates and rounds one block of a depth that runs along the rows of its source.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_ROWS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROWS_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROWS_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_ROWS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "contraflow/simd/products/int8_rounding-inl.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/products/rotation-inl.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

using RowTag = hn::CappedTag<float, kSquareSide>;

// Returns the largest magnitudes of all vectors of the group but the first.
template <class D, class T>
HWY_INLINE auto RotateAndMeasure(D d, const T* group, float* rotated) {
  RotateGroup(d, group, rotated);
  auto largest = LargestMagnitude(d, hn::LoadU(d, rotated + kSquareSide));
  HWY_UNROLL(2)
  for (size_t i = 2 * kSquareSide; i < kGroupDepth; i += kSquareSide)
    largest = hn::Max(largest, LargestMagnitude(d, hn::LoadU(d, rotated + i)));
  return largest;
}

// The same for a group that zeros fill up.
template <class D, class T>
HWY_INLINE auto RotateShortGroup(D d, const T* group, size_t size, float* rotated) {
  float padded[kGroupDepth] = {};
  Convert(d, group, size, padded);
  return RotateAndMeasure(d, padded, rotated);
}

// Rotates and centres one row, and writes its scale and mean. Returns the inverse of its step.
template <class T>
HWY_NOINLINE float RotateRow(const T* from, size_t stride, size_t depth, Side side, float* rotated,
                             float* trailer) {
  const RowTag d;
  auto largest = LeastMagnitude(d);
  size_t at = 0;
  for (; at + kGroupDepth <= depth; at += kGroupDepth) {
    FetchAhead(from + at, stride, kGroupDepth);
    largest = hn::Max(largest, RotateAndMeasure(d, from + at, rotated + at));
  }
  if (at < depth)
    largest = hn::Max(largest, RotateShortGroup(d, from + at, depth - at, rotated + at));
  trailer[kMeanWord] = hn::GetLane(Centre(d, rotated, kGroupDepth, DivideUp(depth, kGroupDepth),
                                          hn::FirstN(d, 1), side, largest));
  const auto bound = hn::BitCast(d, hn::MaxOfLanes(hn::RebindToSigned<RowTag>(), largest));
  trailer[kScaleWord] = hn::GetLane(ScaleFor(d, bound));
  return 127 / hn::GetLane(bound);
}

// Writes `count` words of a rotated row, and its offset.
template <class D>
HWY_INLINE void RoundRow(D d, const float* rotated, size_t count, float inverse, Side side,
                         float* to) {
  const hn::RebindToSigned<D> di;
  auto excess = hn::Zero(di);
  for (float* const end = to + count; to != end; to += kGroupWords, rotated += kGroupDepth) {
    for (size_t word = 0; word < kGroupWords; word += kSquareSide) {
      const auto words = RoundWords(d, rotated + word, kGroupWords, hn::Set(d, inverse), side);
      hn::StoreU(hn::BitCast(d, words), d, to + word);
      if (side == Side::kLeft) excess = AddExcess(di, excess, words);
    }
  }
  const int32_t offset = side == Side::kLeft ? -hn::ReduceSum(di, excess) : 0;
  std::memcpy(to + kOffsetWord, &offset, sizeof offset);
}

// Each row of `source`, to its words and their trailer. A few rows are rotated before any is
// rounded, so that none waits for its scale.
template <class D>
HWY_NOINLINE void RoundRows(D /*d*/, const AnyConstView& source, Side side, float* rotated,
                            float* to, size_t to_stride) {
  constexpr size_t kAtOnce = 4;
  const size_t depth = source.cols(), stride = source.stride(), count = Int8Words(depth);
  for (size_t first = 0; first < source.rows(); first += kAtOnce, to += kAtOnce * to_stride) {
    const size_t rows = std::min(kAtOnce, source.rows() - first);
    float inverses[kAtOnce];
    WithElements(source, first, 0, [=, &inverses](const auto* from) HWY_ATTR {
      for (size_t i = 0; i < rows; ++i) {
        inverses[i] = RotateRow(from + i * stride, stride, depth, side, rotated + 4 * count * i,
                                to + i * to_stride + count);
      }
    });
    for (size_t i = 0; i < rows; ++i)
      RoundRow(RowTag(), rotated + 4 * count * i, count, inverses[i], side, to + i * to_stride);
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_ROWS_INL_H_
