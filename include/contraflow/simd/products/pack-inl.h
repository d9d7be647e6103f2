// Turns matrices of any element type into the words that the tile reads. Widening, rounding to bf16
// and transposing all happen here, and nowhere else in a product.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "contraflow/simd/products/tile-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// `source` as a left operand, with the depth along its rows. It is used where it lies if it can be,
// and else converted into `buffer`.
template <class Format, class D>
HWY_NOINLINE Broadcasts AlongRows(D d, const AnyConstView& source, float* buffer,
                                  size_t buffer_stride) {
  constexpr size_t kPerWord = Format::kPerWord;
  using Packed = std::conditional_t<kPerWord == 1, float, bf16>;
  const size_t cols = source.cols();
  if (source.type() == kElementType<Packed> && cols % kPerWord == 0 &&
      source.stride() % kPerWord == 0 &&
      reinterpret_cast<uintptr_t>(source.data()) % sizeof(float) == 0) {
    return {reinterpret_cast<const float*>(source.data()), source.stride() / kPerWord, 1};
  }
  WithElements(source, 0, 0, [&](const auto* from) HWY_ATTR {
    for (size_t row = 0, stride = source.stride(); row < source.rows(); ++row) {
      auto* to = reinterpret_cast<Packed*>(buffer + row * buffer_stride);
      Convert(d, from + row * stride, cols, to);
      if (cols % kPerWord != 0) std::memset(static_cast<void*>(to + cols), 0, sizeof(Packed));
    }
  });
  return {buffer, buffer_stride, 1};
}

// Rounded to bf16, in the low half of each lane.
template <class D, bool kTail, class T>
HWY_INLINE auto LoadHalves(Lanes<D, kTail> lanes, const T* row) {
  const hn::Rebind<uint16_t, D> du16;
  const hn::RebindToUnsigned<D> du;
  if constexpr (std::is_same_v<T, bf16>) {
    const auto* bits = reinterpret_cast<const uint16_t*>(row + lanes.at);
    return hn::PromoteTo(du, kTail ? hn::LoadN(du16, bits, lanes.count) : hn::LoadU(du16, bits));
  } else {
    return hn::PromoteTo(
        du, hn::BitCast(du16, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, D>(), lanes.Load(row))));
  }
}

// `source` as a right operand, with the depth down its columns. Writes whole vectors.
template <class Format, class D>
HWY_NOINLINE void DownColumns(D d, const AnyConstView& source, Panels to) {
  const size_t rows = source.rows(), cols = source.cols(), stride = source.stride();
  WithElements(source, 0, 0, [=](const auto* from) HWY_ATTR {
    for (size_t row = 0; row < rows; row += Format::kPerWord) {
      const auto* first = from + row * stride;
      const size_t offset = row / Format::kPerWord * to.depth_step;
      ForLanes(d, cols, [=](auto lanes) HWY_ATTR {
        if constexpr (Format::kPerWord == 1) {
          hn::StoreU(lanes.Load(first), d, to.At(d, lanes.at) + offset);
        } else {
          auto words = LoadHalves(lanes, first);
          if (row + 1 < rows)
            words = hn::Or(words, hn::ShiftLeft<16>(LoadHalves(lanes, first + stride)));
          hn::StoreU(hn::BitCast(d, words), d, to.At(d, lanes.at) + offset);
        }
      });
    }
  });
}

// The transpose of `source` as a left operand. It is used where it lies, unless its rows are so far
// apart that a column falls into a few cache sets.
template <class Format, class D>
Broadcasts DownColumnsAsRows(D d, const AnyConstView& source, float* buffer) {
  if (Format::kPerWord == 1 && source.type() == ElementType::kF32 && source.stride() % 256 != 0) {
    return {reinterpret_cast<const float*>(source.data()), 1, source.stride()};
  }
  const size_t step =
      std::max(RoundUp(source.cols(), 16) | 16, RoundUp(source.cols(), hn::Lanes(d)));
  DownColumns<Format>(d, source, {buffer, step, PanelWidth(d)});
  return {buffer, 1, step};
}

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

// The transpose of `source` as a right operand. `buffer` holds kSquareSide of its rows, padded
// to whole cache lines.
template <class Format, class D>
HWY_NOINLINE void AlongRowsAsColumns(D d, const AnyConstView& source, Panels to, float* buffer) {
  const size_t words = DivideUp(source.cols(), Format::kPerWord);
  for (size_t row = 0; row < source.rows(); row += kSquareSide) {
    const Range rows = {row, std::min(row + kSquareSide, source.rows())};
    const Broadcasts from =
        AlongRows<Format>(d, Part(source, rows, {0, source.cols()}), buffer, RoundUp(words, 16));
    Transpose(d, from.data, from.row_step, rows.size(), words, to.At(d, row), to.depth_step);
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_PACK_INL_H_
