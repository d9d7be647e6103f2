// Transposes 32-bit words in registers, for operands whose depth runs the other way than a tile's.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_TRANSPOSE_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_TRANSPOSE_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_TRANSPOSE_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_TRANSPOSE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <utility>

#include "contraflow/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Squares of this many words are transposed in registers.
inline constexpr size_t kSquareSide = HWY_TARGET == HWY_SCALAR ? 1
                                      : HWY_ARCH_X86           ? HWY_MAX_BYTES / 4
                                                               : 4;

// Row kRow of a square after interleaving its upper and lower halves log2(kRounds) times. When
// kRounds is the side, that is the transpose.
template <size_t kRounds, size_t kRow, class D, class LoadRow>
HWY_INLINE hn::Vec<D> Interleaved(D d, const LoadRow& load) {
  if constexpr (kRounds == 1) {
    return load(kRow);
  } else {
    const auto upper = Interleaved<kRounds / 2, kRow / 2>(d, load);
    const auto lower = Interleaved<kRounds / 2, kRow / 2 + kSquareSide / 2>(d, load);
#if HWY_TARGET != HWY_SCALAR
    return kRow % 2 == 0 ? hn::InterleaveWholeLower(d, upper, lower)
                         : hn::InterleaveWholeUpper(d, upper, lower);
#endif
  }
}

// to[col][row] = from[row][col], for `squares` side by side.
template <class D, size_t... kI>
HWY_NOINLINE void TransposeSquares(D d, const float* from, size_t from_stride, size_t squares,
                                   float* to, size_t to_stride,
                                   std::index_sequence<kI...> /*indices*/) {
  for (; squares != 0; --squares, from += kSquareSide, to += kSquareSide * to_stride) {
    const auto load = [=](size_t row) HWY_ATTR { return hn::LoadU(d, from + row * from_stride); };
    // All loads come before all stores, so that the compiler shares the work between columns.
    [=](auto... columns) HWY_ATTR {
      (hn::StoreU(columns, d, to + kI * to_stride), ...);
    }(Interleaved<kSquareSide, kI>(d, load)...);
  }
}

// The same for up to kSquareSide rows of any length. Edges go through a whole square.
template <class D>
HWY_NOINLINE void Transpose(D /*d*/, const float* from, size_t from_stride, size_t rows,
                            size_t cols, float* to, size_t to_stride) {
  const hn::CappedTag<hn::TFromD<D>, kSquareSide> d;
  const auto indices = std::make_index_sequence<kSquareSide>();
  const size_t squares = rows == kSquareSide ? cols / kSquareSide : 0;
  TransposeSquares(d, from, from_stride, squares, to, to_stride, indices);
  for (size_t col = squares * kSquareSide; col < cols; col += kSquareSide) {
    float square[kSquareSide * kSquareSide] = {};
    const size_t width = std::min(kSquareSide, cols - col);
    for (size_t i = 0; i < rows; ++i)
      hn::StoreU(hn::LoadN(d, from + i * from_stride + col, width), d, square + i * kSquareSide);
    TransposeSquares(d, square, kSquareSide, 1, square, kSquareSide, indices);
    for (size_t i = 0; i < width; ++i)
      hn::StoreN(hn::LoadU(d, square + i * kSquareSide), d, to + (col + i) * to_stride, rows);
  }
}

// With a step of 1, lane i is the sum of row i of a square.
template <size_t kStep, class D>
HWY_INLINE hn::Vec<D> SumsOfRows(D d, const float* first) {
  if constexpr (kStep == kSquareSide) {
    return hn::LoadU(d, first);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const auto even = SumsOfRows<2 * kStep>(d, first),
               odd = SumsOfRows<2 * kStep>(d, first + kStep * kSquareSide);
    return hn::Add(hn::InterleaveWholeLower(d, even, odd), hn::InterleaveWholeUpper(d, even, odd));
#endif
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_TRANSPOSE_INL_H_
