// The unrolled tiles of small f32 products, which read their operands where they lie.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_SMALL_TILE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_SMALL_TILE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_SMALL_TILE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_SMALL_TILE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <utility>

#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// out = start + a b
struct SmallProduct {
  Broadcasts a;
  const float* b;
  size_t b_stride;
  const float* start;  // may be null, or `out`
  size_t start_stride;
  float* out;
  size_t out_stride;
  size_t rows, depth;
};

template <size_t kVectors, class D, bool kTail, size_t... kI, class... Sums>
HWY_INLINE void RunSmallTile(const SmallProduct& p, size_t row, Lanes<D, kTail> lanes,
                             std::index_sequence<kI...> /*indices*/, Sums... sums) {
  const size_t n = hn::Lanes(D()), row_step = p.a.row_step, a_step = p.a.depth_step;
  const size_t b_step = p.b_stride, start_step = p.start_stride, out_step = p.out_stride;
  if (p.start != nullptr) {
    const float* start = p.start + row * start_step;
    ((sums = lanes.Load(start + kI / kVectors * start_step + kI % kVectors * n)), ...);
  }
  const float *a = p.a.data + row * row_step, *b = p.b;
  for (size_t left = p.depth; left != 0; --left, a += a_step, b += b_step)
    ((sums = hn::MulAdd(hn::Set(D(), a[kI / kVectors * row_step]),
                        lanes.Load(b + kI % kVectors * n), sums)),
     ...);
  float* out = p.out + row * out_step;
  (lanes.Store(sums, out + kI / kVectors * out_step + kI % kVectors * n), ...);
}

template <size_t kVectors, class D, bool kTail, size_t... kI>
HWY_INLINE void SmallTile(const SmallProduct& p, size_t row, Lanes<D, kTail> lanes,
                          std::index_sequence<kI...> indices) {
  RunSmallTile<kVectors>(p, row, lanes, indices, (static_cast<void>(kI), hn::Zero(D()))...);
}

// All rows of some vectors of columns.
template <size_t kVectors, class D, bool kTail>
HWY_NOINLINE void SmallStrip(const SmallProduct& p, Lanes<D, kTail> lanes) {
  constexpr size_t kRows = std::min<size_t>(4 * kVectorsInSixRows / kVectors, 8);
  size_t row = 0;
  for (; row + kRows <= p.rows; row += kRows)
    SmallTile<kVectors>(p, row, lanes, std::make_index_sequence<kRows * kVectors>());
  if constexpr (kRows == 8) {
    if (row + 4 <= p.rows)
      SmallTile<kVectors>(p, std::exchange(row, row + 4), lanes,
                          std::make_index_sequence<4 * kVectors>());
  }
  for (; row < p.rows; ++row)
    SmallTile<kVectors>(p, row, lanes, std::make_index_sequence<kVectors>());
}

template <class D>
HWY_INLINE void MultiplySmall(D d, const SmallProduct& p, size_t cols) {
  const size_t n = hn::Lanes(d);
  size_t col = 0;
  for (; col + kVectorsInSixRows * n <= cols; col += kVectorsInSixRows * n)
    SmallStrip<kVectorsInSixRows>(p, WholeLanes<D>{col});
  if (col + 2 * n <= cols) SmallStrip<2>(p, WholeLanes<D>{std::exchange(col, col + 2 * n)});
  if (col + n <= cols) SmallStrip<1>(p, WholeLanes<D>{std::exchange(col, col + n)});
  if (col < cols) SmallStrip<1>(p, Lanes<D, true>{col, cols - col});
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_SMALL_TILE_INL_H_
