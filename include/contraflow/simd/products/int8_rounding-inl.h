// Rotates, scales and rounds one block of an operand's depth, into the words that
// args/int8_operand.h describes. The depth may run along the rows of the source or down its
// columns.

#if defined(CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#undef CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#else
#define CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "contraflow/simd/args/int8_operand.h"
#include "contraflow/simd/args/product_blocks.h"
#include "contraflow/simd/products/lookahead.h"
#include "contraflow/simd/products/rotation-inl.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// The dot product of x86 takes one unsigned operand. So 128 is added to the right one, and each
// row of the left one carries the offset that takes it out again.
inline constexpr bool kUnsignedRight = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

// Compares the bits, so that an infinity or a NaN wins and reaches the scale.
template <class D, class... Vectors>
HWY_INLINE auto LargestMagnitude(D d, hn::Vec<D> first, Vectors... rest) {
  const auto bits = hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(first));
  if constexpr (sizeof...(rest) == 0) {
    return bits;
  } else {
    return hn::Max(bits, LargestMagnitude(d, rest...));
  }
}

// 2^-116. From there up, neither a scale nor its inverse leaves the normal numbers.
template <class D>
HWY_INLINE auto LeastMagnitude(D /*d*/) {
  return hn::Set(hn::RebindToSigned<D>(), (127 - 116) << 23);
}

// Each operand's scale undoes one rotation's growth.
template <class D>
HWY_INLINE hn::Vec<D> ScaleFor(D d, hn::Vec<D> largest) {
  return hn::Mul(largest, hn::Set(d, 1.0f / (127 * 8)));
}

// The first element of a rotated group is the group's sum. This takes the mean of those out of a
// right operand, in the lanes of `sums`, and returns the trailer's word. It also counts the groups'
// first vectors into `largest`, which nothing before it could.
template <class D, class Bits>
HWY_INLINE hn::Vec<D> Centre(D d, float* first, size_t step, size_t groups, hn::Mask<D> sums,
                             Side side, Bits& largest) {
  auto total = hn::Zero(d);
  for (size_t i = 0; i < groups; ++i) total = hn::Add(total, hn::LoadU(d, first + i * step));
  const float share = side == Side::kRight ? 1 / static_cast<float>(groups) : 0;
  const auto mean = hn::IfThenElseZero(sums, hn::Mul(total, hn::Set(d, share)));
  for (size_t i = 0; i < groups; ++i) {
    const auto centred = hn::Sub(hn::LoadU(d, first + i * step), mean);
    hn::StoreU(centred, d, first + i * step);
    largest = hn::Max(largest, LargestMagnitude(d, centred));
  }
  return hn::Mul(side == Side::kRight ? mean : total, hn::Set(d, 1.0f / 8));
}

// Words of the four vectors that lie `step` apart, times `inverse` and rounded to the nearest.
template <class D>
HWY_INLINE auto RoundWords(D d, const float* first, size_t step, hn::Vec<D> inverse, Side side) {
  const hn::RebindToSigned<D> di;
  // Each sum's lowest byte is the rounded product plus 128, and its highest is always 0x4B.
  const auto bias = hn::Set(d, 0x1p23f + 128);
  const auto b0 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first), inverse, bias));
  const auto b1 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + step), inverse, bias));
  const auto b2 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + 2 * step), inverse, bias));
  const auto b3 = hn::BitCast(di, hn::MulAdd(hn::LoadU(d, first + 3 * step), inverse, bias));
  const uint32_t to_signed = kUnsignedRight && side == Side::kRight ? 0 : 0x80808080;
  return hn::Xor3(hn::Xor3(b0, hn::ShiftLeft<8>(b1), hn::ShiftLeft<16>(b2)), hn::ShiftLeft<24>(b3),
                  hn::Set(di, static_cast<int32_t>(0x4B000000 ^ to_signed)));
}

// Adds 128 times each signed byte of `words`, where the offset is needed.
template <class DI>
HWY_INLINE hn::Vec<DI> AddExcess([[maybe_unused]] DI di, hn::Vec<DI> sums,
                                 [[maybe_unused]] hn::Vec<DI> words) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  sums = hn::SumOfMulQuadAccumulate(di, hn::Set(hn::Repartition<uint8_t, DI>(), 128),
                                    hn::BitCast(hn::Repartition<int8_t, DI>(), words), sums);
#endif
  return sums;
}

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

// Rounds a strip of columns, whose rows arrive a group at a time.
template <class D>
class ColumnRounder {
 public:
  // `rotated` holds a block's depth of such strips.
  ColumnRounder(size_t cols, float* rotated) : cols_(cols), rotated_(rotated) {
    for (size_t col = 0; col < cols; col += hn::Lanes(Tag()))
      hn::StoreU(LeastMagnitude(Tag()), Signed(), largest_ + col);
  }

  // `rows` of the strip `source`, or with `picked`, the rows that it names at those places.
  HWY_NOINLINE void AddGroup(const AnyConstView& source, Range rows, const size_t* picked) {
    float* group = rotated_ + depth_ * kWidth;
    depth_ += kGroupDepth;
    WithElements(source, 0, 0, [&](const auto* from) HWY_ATTR {
      RotateNeighbours(from, source.stride(), rows, picked, cols_, group);
    });
    const Tag d;
    for (size_t col = 0, cols = cols_; col < cols; col += hn::Lanes(d)) {
      auto largest = hn::LoadU(Signed(), largest_ + col);
      for (size_t row = 0; row < 8; ++row) {
        constexpr size_t kStep = 8 * kWidth;
        float* at = group + row * kWidth + col;
        auto v0 = hn::LoadU(d, at), v1 = hn::LoadU(d, at + kStep);
        auto v2 = hn::LoadU(d, at + 2 * kStep), v3 = hn::LoadU(d, at + 3 * kStep);
        auto v4 = hn::LoadU(d, at + 4 * kStep), v5 = hn::LoadU(d, at + 5 * kStep);
        auto v6 = hn::LoadU(d, at + 6 * kStep), v7 = hn::LoadU(d, at + 7 * kStep);
        Butterfly(v0, v1, v2, v3, v4, v5, v6, v7);
        StoreEach(d, at, kStep, v0, v1, v2, v3, v4, v5, v6, v7);
        if (row == 0) v0 = v1;  // the group's sum counts once it is centred
        largest = hn::Max(largest, LargestMagnitude(d, v0, v1, v2, v3, v4, v5, v6, v7));
      }
      hn::StoreU(largest, Signed(), largest_ + col);
    }
  }

  // Writes whole vectors of words, and then of the trailer, each `step` after the last.
  HWY_NOINLINE void Round(Side side, float* to, size_t step) const {
    const Tag d;
    const size_t groups = depth_ / kGroupDepth;
    for (size_t col = 0; col < cols_; col += hn::Lanes(d)) {
      float *rotated = rotated_ + col, *out = to + col;
      auto largest = hn::LoadU(Signed(), largest_ + col);
      const auto mean =
          Centre(d, rotated, kGroupDepth * kWidth, groups, hn::FirstN(d, kWidth), side, largest);
      const auto inverse = hn::Div(hn::Set(d, 127), hn::BitCast(d, largest));
      auto excess = hn::Zero(Signed());
      for (size_t group = 0; group < groups; ++group, rotated += kGroupDepth * kWidth) {
        for (size_t word = 0; word < kGroupWords; ++word, out += step) {
          const auto words =
              RoundWords(d, rotated + word * kWidth, kGroupWords * kWidth, inverse, side);
          hn::StoreU(hn::BitCast(d, words), d, out);
          if (side == Side::kLeft) excess = AddExcess(Signed(), excess, words);
        }
      }
      hn::StoreU(ScaleFor(d, hn::BitCast(d, largest)), d, out + kScaleWord * step);
      hn::StoreU(mean, d, out + kMeanWord * step);
      hn::StoreU(hn::BitCast(d, hn::Neg(excess)), d, out + kOffsetWord * step);
    }
  }

 private:
  static constexpr size_t kWidth = kInt8StripColumns;
  using Tag = hn::CappedTag<float, kWidth>;
  using Signed = hn::RebindToSigned<Tag>;

  template <class T>
  static HWY_NOINLINE void RotateNeighbours(const T* from, size_t stride, Range rows,
                                            const size_t* picked, size_t cols, float* to) {
    static constexpr T kZeros[kWidth] = {};
    constexpr size_t kRowsAhead = 16;  // no hardware prefetcher follows a column
    const size_t lanes = hn::Lanes(Tag());
    for (size_t first = rows.begin; first < rows.begin + kGroupDepth;
         first += 8, to += 8 * kWidth) {
      const T* eight[8];
      HWY_UNROLL(8)
      for (size_t i = 0; i < 8; ++i) {
        const size_t row = first + i;
        eight[i] = row >= rows.end ? kZeros : from + (picked ? picked[row] : row) * stride;
        FetchAhead(eight[i], kRowsAhead * stride, kWidth);
      }
      size_t col = 0;
      for (; col + lanes <= cols; col += lanes) RotateEight(WholeLanes<Tag>{col}, eight, to);
      if (col < cols) RotateEight(Lanes<Tag, true>{col, cols - col}, eight, to);
    }
  }

  template <bool kTail, class T>
  static HWY_INLINE void RotateEight(Lanes<Tag, kTail> lanes, const T* const* rows, float* to) {
    auto v0 = lanes.Load(rows[0]), v1 = lanes.Load(rows[1]), v2 = lanes.Load(rows[2]);
    auto v3 = lanes.Load(rows[3]), v4 = lanes.Load(rows[4]), v5 = lanes.Load(rows[5]);
    auto v6 = lanes.Load(rows[6]), v7 = lanes.Load(rows[7]);
    Butterfly(v0, v1, v2, v3, v4, v5, v6, v7);
    StoreEach(Tag(), to + lanes.at, kWidth, v0, v1, v2, v3, v4, v5, v6, v7);
  }

  size_t cols_, depth_ = 0;
  float* rotated_;
  int32_t largest_[kWidth];
};

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_PRODUCTS_INT8_ROUNDING_INL_H_
